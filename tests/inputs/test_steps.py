"""A folder with a file for each step."""

import pytest

from tests.inputs.foreign import jsonl, opened, slime_file, slime_sample, trl_file, verl_row
from tokenwin.errors import InputError


def test_steps_come_in_numeric_order_and_share_problems(tmp_path):
    for step, questions in {10: "BC", 2: "AB"}.items():
        rows = (verl_row(q, step=step, uid=f"{step}{q}_0_0") for q in questions)
        jsonl(tmp_path / f"{step}.jsonl", *rows)
    (tmp_path / "11.jsonl").touch()
    records, said = opened(tmp_path)
    assert [(r.rollout, r.step, r.problem) for r in records] == [(0, 2, 0), (1, 2, 1), (2, 10, 1), (3, 10, 2)]
    assert said.count("tokenizer=") == said.count("Empty files") == 1


def test_slimes_evaluations_are_told_from_its_training(tmp_path):
    (dumps := tmp_path / "rollout_data").mkdir()
    for name, step in (("eval_1", 1), ("1", 1), ("0", 0)):
        slime_file(dumps / f"{name}.pt", slime_sample(), step=step)
    assert [(r.step, r.source) for r in opened(tmp_path)[0]] == [(0, "train"), (1, "train"), (1, "eval")]


def test_a_batch_that_trl_logged_twice_is_reported(tmp_path):
    for step in (1, 2):
        trl_file(tmp_path / f"completions_{step:05}.parquet", step)
    records, said = opened(tmp_path)
    assert len(records) == 4
    assert said.count("repeat its rows") == said.count("accuracy_reward") == 1


def test_rows_without_a_step_take_their_files(tmp_path):
    for name in ("step_20", "step_3"):
        jsonl(tmp_path / f"{name}.jsonl", {"prompt": "Why?", "response": name})
    assert [(r.step, r.response) for r in opened(tmp_path)[0]] == [(3, "step_3"), (20, "step_20")]


def test_files_that_are_no_steps_are_not_joined(tmp_path):
    for name in ("qwen3", "llama"):
        jsonl(tmp_path / f"{name}.jsonl", {"prompt": "Why?", "response": name})
    with pytest.raises(InputError, match="tokenwin compare"):
        opened(tmp_path)
