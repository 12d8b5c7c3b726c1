"""A run that is read in parts gives what it gives in memory, and reads no more than it needs."""

import copy
import gc
import os
import pickle
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenwin as tw
from tests.builders import rollout, run
from tests.run.examples import content
from tests.run.test_top_tokens import scored
from tokenwin.analysis.report import cautions
from tokenwin.run.journal import Journal
from tokenwin.run.stored import StoredRollout
from tokenwin.views.explorer.page import foreseen_bytes
from tokenwin.views.explorer.viewer import Explorer

OLDER = Path(__file__).with_name("version_1")
SAMPLE = tw.sample().where("problem < 3")
WHOLE = {"sample": SAMPLE, "older": tw.load(OLDER / "run.parquet")}  # opened before any limit is lowered


def explorer_answers(opened):
    explorer = Explorer(opened, title="", n_bins=20, align=None, tie=0.05, notes=[])
    grid = {"type": "grid", "pair": 0, "baseline": -1, "tie": 0.05, "segment": None}
    grid |= {"align": "start", "lo": 0, "hi": 50, "bins": 10}
    questions = [
        *(grid | {"metric": metric} for metric in ("delta", "student_entropy", "jsd")),
        *({"type": "rollout", "row": 0, "part": part} for part in ("tokens", "details")),
        {"type": "search", "text": "the"},
    ]
    return [explorer.opening(), *map(explorer.answer, questions)]


WITHOUT_LISTS = {
    "rollouts": lambda r: r.rollouts(),
    "tokens": lambda r: r.where("rollout != 1").last(9).tokens(),
    "summary": lambda r: tw.summary(r, include_misaligned=True),
    "profile": tw.profile,
    "pushed": tw.pushed_tokens,
    "weights": tw.advantage_weights,
    "heatmap": lambda r: tw.heatmap(r.first(8)).to_json(),
    "deltas": lambda r: tw.delta_chart(r).to_json(),
    "prompt": lambda r: r.prompt_ids(0),
    "explorer": explorer_answers,
    "outline": lambda r: [repr(r), r._repr_html_(), list(cautions(r)), foreseen_bytes(r)],
}
WITH_OVERLAP = {"metrics": tw.metrics, "findings": tw.findings, "breakdown": tw.breakdown}
EVERYTHING = (
    WITHOUT_LISTS | WITH_OVERLAP | {"top": lambda r: r.top_tokens(), "all": lambda r: content(r._records)}
)


def assert_same(ours, theirs):
    if isinstance(ours, pd.DataFrame):
        pd.testing.assert_frame_equal(ours, theirs)
    else:
        assert ours == theirs


def stored_as(kind, whole, folder):
    path = folder / f"run.{'jsonl' if kind == 'jsonl' else 'parquet'}"
    if kind == "journal":
        with Journal(path := folder / "run.parquet.journal") as journal:
            journal.start(whole.contents.provenance.text)
            for record in whole._records:
                journal.add(record.rollout, record)
        return path
    whole.save(path)
    if kind == "no index":
        pq.write_table(pq.read_table(path).drop_columns(["sizes"]), path, row_group_size=2)
    return path


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*not finished")
@pytest.mark.parametrize("kind", ["parquet", "jsonl", "journal", "no index"])
@pytest.mark.parametrize("name", WHOLE)
def test_every_table_and_view_is_the_same(in_parts, tmp_path, name, kind):
    opened = tw.load(stored_as(kind, WHOLE[name], tmp_path))
    assert {type(entry) for entry in opened.contents.index} == {StoredRollout}
    for ask in EVERYTHING.values() if kind != "jsonl" else [EVERYTHING["all"]]:
        assert_same(ask(opened), ask(WHOLE[name]))


@pytest.mark.parametrize("name", ["run.parquet", "run.jsonl"])
def test_the_first_releases_files_open_in_parts(in_parts, name):
    for ask in EVERYTHING.values():
        assert_same(ask(tw.load(OLDER / name)), ask(WHOLE["older"]))


@pytest.fixture
def columns_read(monkeypatch):
    names, read = set(), pq.ParquetFile.read_row_groups

    def noting(file, groups, columns, **options):
        paths = [column.split(".") for column in columns]
        names.update(part for path in paths if "sums" not in path for part in path)  # a sum is no token
        return read(file, groups, columns, **options)

    monkeypatch.setattr(pq.ParquetFile, "read_row_groups", noting)
    return names


def test_opening_reads_no_token_and_only_top_tokens_reads_the_lists(in_parts, tmp_path, columns_read):
    run(scored()).save(tmp_path / "run.parquet")
    opened = tw.load(tmp_path / "run.parquet")
    assert "reward" in columns_read and not columns_read & {"ids", "segment", "logprob", "response"}
    for ask in (WITHOUT_LISTS | WITH_OVERLAP).values():
        ask(opened)
    assert "jsd" in columns_read and not columns_read & {"top_ids", "top_logprob", "piece_texts"}
    opened.top_tokens()
    assert "top_ids" in columns_read


@pytest.fixture
def path(in_parts, tmp_path):
    SAMPLE.save(tmp_path / "run.parquet")
    return tmp_path / "run.parquet"


def test_an_open_run_outlives_its_file(path):
    opened = tw.load(path)
    opened.where("rollout < 2").save(path)
    assert len(tw.load(path)) == 2
    path.unlink()
    assert content(opened._records) == content(SAMPLE._records)


def test_a_file_that_is_written_over_in_place_is_not_read_as_the_old_one(path):
    opened = tw.load(path)
    run(rollout()).save(other := path.with_name("other.parquet"))
    path.write_bytes(other.read_bytes())
    with pytest.raises(tw.InputError, match="changed in place"):
        opened.tokens()


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda r: pickle.loads(pickle.dumps(r))])
def test_a_copy_or_a_pickle_keeps_the_view(path, duplicate):
    assert_same(duplicate(tw.load(path).last(3)).tokens(), SAMPLE.last(3).tokens())


@pytest.mark.filterwarnings("ignore:.*is not used")
def test_a_threshold_is_saved_with_a_run_that_was_never_in_memory(path):
    tw.load(path).right_above(0.5).save(path)
    assert tw.load(path).provenance["right_above"] == 0.5


@pytest.mark.slow
@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts open files through /proc")
def test_the_file_closes_with_the_last_view_of_it(path):
    def is_open():
        gc.collect()
        return any(os.path.realpath(link) == str(path) for link in Path("/proc/self/fd").iterdir())

    view = tw.load(path).first(2)
    view.tokens()
    assert is_open()
    del view
    assert not is_open()


@pytest.mark.parametrize(
    "error",
    [
        pa.ArrowMemoryError("malloc of size 4096 failed"),
        OSError("ZSTD decompression failed: Allocation error : not enough memory"),
        MemoryError(),
    ],
)
def test_running_out_of_memory_is_not_called_damage(path, monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(pq.ParquetFile, "read_row_groups", fail)
    with pytest.raises(tw.TokenwinError, match="out of memory") as caught:
        tw.load(path)
    assert "damaged" not in str(caught.value)


def test_a_jsonl_that_is_cut_at_the_end_of_a_line_is_warned_of(tmp_path, recwarn):
    run(*map(rollout, range(4))).save(path := tmp_path / "run.jsonl")
    assert len(tw.load(path)) == 4 and not recwarn
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:2]))
    with pytest.warns(tw.TokenwinWarning, match="holds 2 of the 4 rollouts"):
        assert len(tw.load(path)) == 2
