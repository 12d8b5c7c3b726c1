"""`convert --to eval-jsonl` writes what the research scripts read, and reads back."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.builders import PAIR, rollout, run
from tests.cli.in_process import run_command
from tests.inputs.eval_rows import row, write
from tokenwin.inputs.foreign import eval_export
from tokenwin.inputs.load import load

pytestmark = pytest.mark.filterwarnings("ignore::tokenwin.errors.TokenwinWarning")


@pytest.fixture
def original():
    pieces = ["<think>", b"\xc3", b"\xa9", "</think>", "\\boxed{", "null", "}", "<eos>"]
    teachers = {PAIR: [np.nan, -np.inf, *[-1 / 3] * 6], ("big", "hint"): None}
    return run(
        rollout(0, pieces, teachers=teachers, finish="stop", answer="025", reward=1),
        rollout(1, misaligned=True, misaligned_reason="from about position 1", finish="length"),
        rollout(2, ids=None, byte_len=None, teachers={}),
    )


def test_pythons_json_reads_the_fields_of_the_scripts(original, tmp_path):
    eval_export.write(original._records, path := tmp_path / "eval.jsonl")
    first = json.loads(path.read_bytes().splitlines()[0])
    stats = first["token_stats"]
    assert first["student_response"] == "<think>é</think>\\boxed{null}"
    assert (first["index"], first["label"], first["student_reward"]) == (0, "025", 1)
    assert first["metadata"] == {"question": "Question 0?"}
    assert str(stats["teacher_logprobs"][:2]) == "[nan, -inf]"
    assert [(t["model"], t["mode"]) for t in stats["teachers"]] == [PAIR, ("big", "hint")]
    assert (stats["thinking_token_start"], stats["thinking_token_end"], stats["answer_token_start"]) == (
        1,
        4,
        6,
    )


def test_it_reads_back_with_no_tokenizer(original, tmp_path):
    eval_export.write(original._records, path := tmp_path / "eval.jsonl")
    back = load(path)
    pd.testing.assert_frame_equal(back.tokens(), original.tokens())
    pd.testing.assert_frame_equal(*(r.rollouts().drop(columns="metadata") for r in (back, original)))
    assert back._records[1].misaligned_reason == "from about position 1"


def test_the_command_converts_both_ways(tmp_path, tiny_tokenizer, capsys):
    source, there, back = write(tmp_path, row()), tmp_path / "run.parquet", tmp_path / "back.jsonl"
    assert run_command(capsys, "convert", source, there, "--tokenizer", tiny_tokenizer).code == 0
    for _ in range(2):  # the second replaces the first
        assert run_command(capsys, "convert", there, back, "--to", "eval-jsonl").code == 0
    assert json.loads(back.read_text())["token_stats"]["student_token_texts"] == ["x", " ", "y"]


@pytest.mark.parametrize(
    ("name", "message"), [("eval.jsonl", "exists"), ("new.parquet", "must end in .jsonl")]
)
def test_the_command_harms_no_file_of_the_scripts(original, tmp_path, capsys, name, message):
    before = write(tmp_path, row()).read_bytes()
    original.save(source := tmp_path / "run.parquet")
    result = run_command(capsys, "convert", source, tmp_path / name, "--to", "eval-jsonl")
    assert (result.code, message in result.stderr) == (2, True)
    assert (tmp_path / "eval.jsonl").read_bytes() == before


def test_a_spans_sum_is_not_written_as_the_value_of_one_token(tmp_path):
    record = rollout(0, ["a", "4", "2", "b"], teachers={PAIR: [-1, np.nan, -5, -2]})
    record.score(PAIR).span_ends = np.array([1, 3, 4])
    with pytest.warns(UserWarning, match="a span of several tokens"):
        eval_export.write([record], path := tmp_path / "eval.jsonl")
    written = json.loads(path.read_text())["token_stats"]["teacher_logprobs"]
    np.testing.assert_array_equal(written, [-1, np.nan, np.nan, -2])
