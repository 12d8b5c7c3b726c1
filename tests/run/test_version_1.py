"""The synthetic runs in version_1/ use every field of that format. They must always open, unchanged."""

import json
from pathlib import Path

import numpy as np
import pytest

import tokenwin as tw

FOLDER = Path(__file__).with_name("version_1")
NAN = np.nan
each_type = pytest.mark.parametrize("name", ["run.parquet", "run.jsonl"])


@each_type
def test_it_opens_with_the_values_that_it_was_written_from(name):
    run = tw.load(FOLDER / name)
    rollouts = run.rollouts()
    assert rollouts.rollout.tolist() == [0, 1, 4, 5, 6]
    assert rollouts.loc[0, ["answer", "reward", "metadata"]].tolist() == ["025", 0.1, {"level": 3}]
    first = run.tokens().query("rollout == 0 and teacher == 'teacher'")
    assert first.text.tolist() == ["<think>", "é\u2028\x00", "</think>", r"\boxed{025}", "<eos>"]
    np.testing.assert_array_equal(first.teacher_logprob, [NAN, -np.inf, -np.inf, NAN, -2])

    agent = run.where("step == 40").tokens().set_index("teacher")
    assert agent.turn["teacher"].tolist() == [0, 0, 0, 1, 1]
    np.testing.assert_array_equal(agent.delta["teacher"], [-0.5, 0, NAN, 0.25, 0])
    np.testing.assert_array_equal(agent.delta["other"], [NAN, -1.25, NAN, -0.5, -0.375])
    assert (run.prompt_ids(6, turn=1), run.prompt_ids(6, "other", turn=1)) == ([1, 2, 5, 8], [30, 40, 31])


@each_type
def test_nothing_in_it_is_lost_when_it_is_saved_again(name, tmp_path):
    def assert_holds(now, then):
        """Later releases may add fields."""
        if isinstance(then, dict):
            for key in then.keys() - {"format"}:
                assert_holds(now[key], then[key])
        elif isinstance(then, list):
            for pair in zip(now, then, strict=True):
                assert_holds(*pair)
        else:
            assert now == then

    tw.load(FOLDER / name).save(tmp_path / "run.jsonl")
    assert_holds(
        *([*map(json.loads, (f / "run.jsonl").read_bytes().splitlines())] for f in (tmp_path, FOLDER))
    )
