"""Runs with little or nothing in them give tables, with no warning and no unexplained NaN."""

import numpy as np
import pytest

import tokenwin as tw
from tests.builders import PAIR, rollout, run

pytestmark = pytest.mark.filterwarnings("error")


def six(**fields):
    return run(*(rollout(i, **fields) for i in range(6)))


def with_empty_tops():
    record = rollout()
    for score in record.scores:
        score.top_ids, score.top_logprob = np.zeros(0, np.int32), np.zeros(0, np.float32)
    return run(record)


# Each run, and how many of its tokens count.
RUNS = {
    "no rollouts": (run(), 0),
    "none selected": (six().where("rollout < 0"), 0),
    "no teacher": (six(teachers={}), 0),
    "no scores": (six(teachers={PAIR: None}), 0),
    "nulls": (six(student=[None, -1, -1], teachers={PAIR: [-1, None, -2]}), 6),
    "probability zero": (six(student=[-np.inf, -1, -np.inf], teachers={PAIR: [-1, -np.inf, -np.inf]}), 0),
    "huge deltas": (six(student=[-9000, 0], teachers={PAIR: [0, -9000]}), 12),
    "no signal": (six(teachers={PAIR: [-1, -1]}), 12),
    "all empty": (six(pieces=[]), 0),
    "some empty": (run(rollout(0, []), rollout(1), rollout(2, [])).last(2), 2),
    "one token": (run(rollout(0, ["a"], finish="stop")), 1),
    "no texts": (six(ids=None, byte_len=None), 18),
    "broken bytes": (six(pieces=[b"\xff", b"\x00", b"\xe2"]), 18),
    "all misaligned": (six(misaligned=True), 0),
    "all right": (six(reward=1), 18),
    "all wrong": (six(reward=0), 18),
    "odd rewards": (run(*(rollout(i, reward=r) for i, r in enumerate([-2, 0.3, 7, np.nan]))), 12),
    "empty tops": (with_empty_tops(), 3),
}


@pytest.mark.parametrize(("edge", "n_tokens"), RUNS.values(), ids=RUNS)
def test_every_table_is_sensible(edge, n_tokens):
    metrics = tw.metrics(edge)
    assert metrics.note[metrics.value.isna() | metrics.low.isna()].notna().all()
    assert not np.isinf(metrics[["value", "low", "high"]].to_numpy(float)).any()
    assert tw.summary(edge).n_tokens.sum() == n_tokens
    assert tw.breakdown(edge).n_tokens.sum() == n_tokens
    assert tw.breakdown(edge, "class").n_tokens.sum() <= n_tokens
    assert tw.pushed_tokens(edge, min_count=1)["count"].sum() <= n_tokens
    for align in ("relative", "start", "end"):
        profile = tw.profile(edge, 1, align=align)
        assert profile.n_tokens.sum() == n_tokens
        assert profile.notna().all(axis=None)
    if len(tw.summary(edge)):
        weights = tw.advantage_weights(edge).weight
        assert len(weights) == n_tokens
        assert weights.between(0.8, 1.2).all()


def test_what_is_absent_is_named():
    with pytest.raises(tw.InputError, match="No teacher"):
        tw.advantage_weights(six(teachers={}))
    with pytest.raises(tw.InputError, match="top_logprobs="):
        tw.breakdown(six(), "entropy")
    assert tw.breakdown(six().where("rollout < 0"), "entropy").empty
