"""`--shard`: the parts of a job array are together the whole run, and load as one."""

import shutil

import pytest

import tokenwin as tw
from tokenwin.run.journal import Journal

pytestmark = [pytest.mark.usefixtures("no_probes"), pytest.mark.filterwarnings("ignore:.*length limit")]

OPTIONS = {"dataset": [f"What is {n}?" for n in range(7)], "n_samples_per_prompt": 2, "max_new_tokens": 6}


@pytest.fixture
def folder(score, student, tmp_path):
    student.engine.script, folder = (), tmp_path / "qwen3-0.6b"  # a dot, but no file's suffix
    for index in range(3):
        score(shard=f"{index}/3", output=folder, **OPTIONS)
    return folder


def test_the_shards_equal_the_whole_run(score, student, folder):
    assert len(student.sampling_requests) == 14
    joined, whole = tw.load(folder), score(**OPTIONS)
    assert joined.tokens().equals(whole.tokens())
    assert joined.rollouts().equals(whole.rollouts())
    assert joined.provenance["settings"] == whole.provenance["settings"]


def test_each_shard_that_is_absent_or_only_begun_is_warned_of(folder):
    for index in (0, 2):
        (folder / f"shard-{index}-of-3.parquet").unlink()
    with Journal(folder / "shard-2-of-3.parquet.journal") as begun:
        begun.start("{}")
    with pytest.warns(tw.TokenwinWarning) as warned:
        assert tw.load(folder).rollouts().rollout.tolist() == [2, 3, 8, 9]
    assert [str(warning.message)[:19] for warning in warned] == ["Shard 0/3 is absent", "Shard 2/3 is absent"]


@pytest.mark.parametrize(
    ("change", "named"), [({"shard": "1/3", "seed": 1}, "seed"), ({"shard": "1/2"}, "their number of shards")]
)
def test_shards_of_two_runs_are_refused(score, folder, change, named):
    score(output=folder, overwrite=True, **OPTIONS | change)
    with pytest.raises(tw.InputError, match=f"not shards of one run: they differ in {named}"):
        tw.load(folder)


def test_a_shard_twice_is_refused(folder):
    shutil.copy(folder / "shard-0-of-3.parquet", folder / "copy.parquet")
    with pytest.raises(tw.InputError, match="hold the same rollouts"):
        tw.load(folder)


@pytest.mark.slow
def test_a_teacher_is_added_to_a_folder_or_to_each_shard(folder, serve, tmp_path):
    teachers = [serve(salt=1).url]
    whole = tw.score(rollouts=folder, teachers=teachers).tokens()
    assert whole.groupby("teacher").rollout.nunique().tolist() == [14, 14]
    for index in range(2):
        tw.score(rollouts=folder, teachers=teachers, shard=f"{index}/2", output=tmp_path / "again")
    assert tw.load(tmp_path / "again").tokens().equals(whole)
    for shard in sorted(folder.iterdir()):
        tw.score(rollouts=shard, output=shard, teachers=teachers)
    assert tw.load(folder).tokens().equals(whole)


def test_a_shard_is_not_split_again(folder, serve):
    with pytest.raises(tw.InputError, match="already the shard 0/3"):
        tw.score(rollouts=folder / "shard-0-of-3.parquet", teachers=[serve().url], shard="0/2")
