"""A folder of synthetic steps opens as one run, in parts, whatever becomes of its files."""

import os
import subprocess
import sys

import numpy as np
import pytest

import tokenwin as tw
from tests.builders import rollout, run
from tests.cli.in_process import run_command
from tests.inputs.step_logs import log_step, step_run, take_back, texts
from tokenwin.errors import InputError, TokenwinWarning
from tokenwin.inputs.load import load_each
from tokenwin.run.step_files import StepFile
from tokenwin.run.stored import StoredRollout

pytestmark = pytest.mark.filterwarnings("error::tokenwin.errors.TokenwinWarning")


def numbers(run):
    return [(entry.step, entry.problem, entry.sample) for entry in run.contents.index]


def test_rollouts_are_numbered_by_step_rank_and_row_and_problems_across_them(tmp_path, in_parts):
    log_step(tmp_path, 10, "ca", rank=10, mark="r10")
    log_step(tmp_path, 10, "abab", rank=2, mark="r2")
    log_step(tmp_path, 9, "b")
    take_back(log_step(tmp_path, 11))
    (tmp_path / f".{StepFile(12, 0, 1).name}.tmp").write_bytes(b"PAR1")
    step_run(3).save(tmp_path / "all.parquet")
    loaded = tw.load(tmp_path)
    rank_2 = ["r2s10 a 0", "r2s10 b 1", "r2s10 a 2", "r2s10 b 3"]
    assert texts(loaded) == dict(enumerate(["s9 b 0", *rank_2, "r10s10 c 0", "r10s10 a 1"]))
    assert numbers(loaded) == [
        (9, 0, 0),
        (10, 1, 0),
        (10, 0, 0),
        (10, 1, 1),
        (10, 0, 1),
        (10, 2, 0),
        (10, 1, 2),
    ]
    assert all(isinstance(entry, StoredRollout) for entry in loaded.contents.index)


def test_a_problem_is_known_by_its_name_else_its_messages_and_row_numbers_stay(tmp_path):
    log_step(tmp_path, 0, [7, 0])
    log_step(tmp_path, 1, [7, "x"])
    for step in (2, 3):
        log_step(tmp_path, step, metadata="{}")  # asks "Question 0?" and "Question 1?"
    for step in (4, 5):
        log_step(tmp_path, step, "aab", metadata="{}", messages="[]")
    problems = [entry.problem for entry in tw.load(tmp_path).contents.index]
    assert problems == [7, 0, 7, 1, 2, 3, 2, 3, 4, 4, 5, 6, 6, 8]


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_runs_that_a_user_saved_open_in_the_order_of_their_steps(tmp_path, suffix):
    for name, step in (("last", 100), ("first", 5), ("middle-rank0", 20), ("middle-rank1", 20)):
        step_run(step, "a", name).save(tmp_path / f"{name}.{suffix}")
    loaded = tw.load(tmp_path)
    assert [text.split()[0] for text in texts(loaded).values()] == [
        *("firsts5", "middle-rank0s20", "middle-rank1s20", "lasts100")
    ]
    assert numbers(loaded) == [(5, 0, 0), (20, 0, 0), (20, 0, 1), (100, 0, 0)]
    assert list(load_each(tmp_path, None)) == [tmp_path]


def test_whole_histories_side_by_side_stay_separate_runs(tmp_path):
    for name in ("a", "b"):
        for step in (0, 1):
            log_step(tmp_path / "logs" / name, step)
        take_back(log_step(tmp_path / "logs" / name, 2))
        tw.load(tmp_path / "logs" / name).save(tmp_path / "files" / f"{name}.parquet")
        step_run(5).save(tmp_path / "rivals" / f"{name}.parquet")
    for folder, size in (("logs", 4), ("files", 4), ("rivals", 2)):
        found = load_each(tmp_path / folder, None)
        assert {path.stem: len(run) for path, run in found.items()} == {"a": size, "b": size}
    assert list(load_each(tmp_path / "logs" / "a", None)) == [tmp_path / "logs" / "a"]
    with pytest.raises(InputError, match="not shards of one run"):
        tw.load(tmp_path / "files")


def test_a_file_that_grows_or_is_taken_back_still_gives_its_rollouts(tmp_path, in_parts):
    first, _ = log_step(tmp_path, 0), log_step(tmp_path, 1, "abcd")
    loaded = tw.load(tmp_path)
    before = texts(loaded)
    take_back(log_step(tmp_path, 1, "abcdefgh"))
    take_back(first)
    log_step(tmp_path, 0, started=2, mark="again")
    assert texts(loaded) == before


@pytest.mark.parametrize("step", [0, 1])
def test_a_file_with_other_rollouts_of_the_same_sizes_is_an_error(tmp_path, in_parts, step):
    paths = [log_step(tmp_path, 0), log_step(tmp_path, 1)]
    loaded = tw.load(tmp_path)
    log_step(tmp_path, step, mark="other")
    with pytest.raises(InputError, match=f"{paths[step].name} was replaced after it was opened"):
        texts(loaded)
    paths[step].unlink()
    with pytest.raises(InputError, match=r"was removed .* Load the folder again"):
        texts(loaded)


def test_a_restart_that_left_the_old_steps_in_place_does_not_mix_the_two(tmp_path):
    for step in range(4):
        log_step(tmp_path, step, "a", mark="old")
    log_step(tmp_path, 2, "a", started=2, mark="new")
    with pytest.warns(TokenwinWarning, match="after a restart, .* 2 files"):
        assert list(texts(tw.load(tmp_path)).values()) == ["olds0 a 0", "olds1 a 0", "news2 a 0"]


@pytest.mark.parametrize("name", [StepFile(0, 0, 1).name, "step0.parquet", "step0.jsonl"])
def test_a_damaged_file_is_named_and_left_out(tmp_path, name):
    for step in range(3):
        step_run(step).save(tmp_path / name.replace("0.", f"{step}.", 1))
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:300])
    with pytest.warns(TokenwinWarning, match=f"{name}.* other steps are read without it"):
        assert list(tw.load(tmp_path).contents.by_step) == [1, 2]


def test_a_folder_without_a_readable_step_says_what_to_do(tmp_path):
    path = take_back(log_step(tmp_path, 0))
    with pytest.raises(InputError, match=r"no step has been written.* plot --follow"):
        tw.load(tmp_path)
    (tmp_path / path.name).write_bytes(b"")
    with pytest.raises(InputError, match=f"No step in .* can be read.*{path.name}"):
        tw.load(tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs ulimit")
def test_there_may_be_more_files_than_a_process_can_hold_open(tmp_path):
    first = log_step(tmp_path, 0, "a")
    for rank in range(1, 60):
        os.link(first, tmp_path / StepFile(0, rank, 1).name)
    program = (
        "import resource, sys, tokenwin; resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32));"
        "print(len(tokenwin.load(sys.argv[1]).tokens()))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True) == "180\n"


def test_ids_get_their_text_as_they_are_read(tmp_path, tiny_tokenizer):
    bare = {"byte_len": None, "response": "", "ids": [70, 71, 72]}
    step_run(0, **bare).save(tmp_path / "one.parquet")
    for step in (0, 1):
        log_step(tmp_path / "log", step, **bare)
    loaded = tw.load(tmp_path / "log", tiny_tokenizer)
    (expected,) = set(texts(tw.load(tmp_path / "one.parquet", tiny_tokenizer)).values())
    assert expected
    assert list(texts(loaded).values()) == [expected] * 4
    assert all(isinstance(entry, StoredRollout) for entry in loaded.contents.index)


def test_the_commands_take_the_folder(tmp_path, capsys):
    for name in ("a", "b"):
        for step in (0, 10):
            log_step(tmp_path / name, step, "aabb")
    log = tmp_path / "a"
    assert "s10 a 1" in run_command(capsys, "show", log, "--rollout", 5).stdout
    assert run_command(capsys, "convert", log, tmp_path / "all.jsonl").code == 0
    assert texts(tw.load(tmp_path / "all.jsonl")) == texts(tw.load(log))
    assert numbers(tw.load(tmp_path / "all.jsonl")) == numbers(tw.load(log))
    assert "8 rollouts" in run_command(capsys, "plot", log, "--output", tmp_path / "a.html").stdout
    for command in (["report", log], ["compare", log], ["compare", log, tmp_path / "b"]):
        assert run_command(capsys, *command).code == 0


def test_tokens_has_the_step_and_the_trainers_values():
    names = ["advantage", "loss", "trainer_loss"]
    first = rollout(0, step=4, value_names=names, values=np.arange(9))
    table = run(first, rollout(1, step=5)).last(2).tokens()
    assert table["step"].tolist() == [4, 4, 5, 5]
    columns = table[["advantage", "trainer_trainer_loss", "trainer_loss"]].to_numpy()
    np.testing.assert_array_equal(columns, [[1, 4, 7], [2, 5, 8], [np.nan] * 3, [np.nan] * 3])
    assert "step" not in run(rollout()).tokens()


def test_no_value_takes_the_place_of_one_of_tokens_own_columns():
    own = run(rollout(step=0)).with_loss("slime").tokens()
    given = rollout(step=0, value_names=list(own), values=np.full(3 * own.shape[1], 99))
    table = run(given).with_loss("slime").tokens()
    assert table[list(own)].equals(own)
    assert list(table)[own.shape[1] :] == [f"trainer_{name}" for name in own]
