"""A run's images are stored once, and come back from every kind of file. The PNGs here are synthetic."""

import gc
import json
import pickle
import struct
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import tokenwin as tw
from tokenwin.errors import TokenwinWarning
from tokenwin.run import parquet, store, stored
from tokenwin.run.journal import Journal
from tokenwin.run.records import Detail, Prompt, Rollout, Score
from tokenwin.text.pictures import BadImage, Picture

SIZE = 200_000


def png(seed: int) -> bytes:
    head = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 30 + seed, 20)
    return head + np.random.default_rng(seed).bytes(SIZE)


def records(step: int | None = None, first: int = 0) -> list[Rollout]:
    """Problem p has image p and crop 10 + p, and a teacher saw image 20."""
    return [
        Rollout(
            rollout=i,
            problem=i // 3,
            sample=i % 3,
            step=step,
            messages='[{"role":"user","content":"<image>What is it?"}]',
            images=[Picture.of(png(first + i // 3))],
            image_columns={"crop": [Picture.of(png(10 + i // 3))]},
            segment=np.ones(2, np.int8),
            scores=[
                Score(logprob=np.array([-1.0, -2.0])),
                Score(
                    teacher="t",
                    context="c",
                    logprob=np.array([-1.0, -1.0]),
                    prompts=[Prompt(images=[Picture.of(png(20))])],
                ),
            ],
        )
        for i in range(6)
    ]


def check(run: tw.Run) -> None:
    assert len(run)
    for entry in run.contents.index:
        problem = entry.as_problem()
        assert [(p.png(), p.width, p.height) for p in problem.images] == [
            (png(entry.problem), 30 + entry.problem, 20)
        ]
        assert [p.png() for p in problem.image_columns["crop"]] == [png(10 + entry.problem)]
        assert [p.png() for p in entry.read(Detail.LOGPROBS).scores[1].prompts[0].images] == [png(20)]


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(("suffix", "growth"), [(".parquet", 1), (".jsonl", 4 / 3)])
def test_each_image_is_stored_once_and_survives_selection_and_pickling(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, suffix: str, growth: float, is_large: bool
) -> None:
    if is_large:
        monkeypatch.setattr(stored, "SMALL_BYTES", 0)
        monkeypatch.setattr(store, "LARGE_JSONL_BYTES", 0)
        monkeypatch.setattr(parquet, "_ROWS_PER_GROUP", 2)
    tw.Run(records()).save(path := tmp_path / f"run{suffix}")
    assert 5 * SIZE < path.stat().st_size / growth < 6 * SIZE
    check(run := tw.load(path))
    run.where("rollout == 4").save(path)  # whose images lay in other rows of the file that is replaced
    assert path.stat().st_size / growth < 4 * SIZE
    check(run)
    pickled = pickle.dumps(run)
    assert len(pickled) < 6 * SIZE
    del run
    gc.collect()
    check(tw.load(path))
    check(pickle.loads(pickled))


def test_a_large_file_reads_no_image_until_asked(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    tw.Run(records()).save(path := tmp_path / "run.parquet")
    monkeypatch.setattr(stored, "SMALL_BYTES", 0)
    asked, read = list[str](), pq.ParquetFile.read_row_groups
    monkeypatch.setattr(
        pq.ParquetFile,
        "read_row_groups",
        lambda f, g, columns, **k: asked.extend(columns) or read(f, g, columns, **k),  # type: ignore[func-returns-value]
    )
    run = tw.load(path)
    list(run.contents.records(Detail.TOP_TOKENS))
    assert not any(column.endswith(".png") for column in asked)
    check(run)
    assert any(column.endswith(".png") for column in asked)


def test_a_journal_holds_each_once_also_after_it_is_resumed(tmp_path: Path) -> None:
    path, all_records = tmp_path / "run.parquet.journal", records()
    for part in (all_records[:2], all_records[2:]):
        with Journal(path) as journal:
            journal.resume() if path.exists() else journal.start("{}")
            for record in part:
                score = record.scores.pop()
                journal.add(record.rollout, record)
                journal.add(record.rollout, score)
    assert path.stat().st_size < 6 * SIZE
    with pytest.warns(TokenwinWarning, match="not finished"):
        run = tw.load(path)
    path.unlink()
    gc.collect()
    check(run)


def test_a_file_that_was_cut_by_hand_opens_and_says_what_it_lacks(tmp_path: Path) -> None:
    tw.Run(records(first=40)).save(path := tmp_path / "run.jsonl")
    path.write_text(json.dumps(json.loads(path.read_text().splitlines()[1]) | {"rollouts_in_file": 1}))
    run = tw.load(path)
    with pytest.raises(BadImage, match=r"is not in .*run\.jsonl"):
        run.contents.index[0].images[0].png()
    with pytest.warns(TokenwinWarning, match="saved without it"):
        run.save(tmp_path / "again.parquet")


def test_steps_tell_problems_apart_by_their_images(tmp_path: Path) -> None:
    for step in (1, 2):
        tw.Run(records(step, first=step)).save(tmp_path / f"step_{step:06}.parquet")
    index = tw.load(tmp_path).contents.index
    assert {(e.problem, e.images[0].png()) for e in index} == {(p, png(p + 1)) for p in range(3)}
