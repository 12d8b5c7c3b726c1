"""Curves over training steps agree with `metrics`, whether they come from the index or from tokens."""

import msgspec
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tokenwin as tw
from tokenwin.analysis.curves import CURVES, points_of_step
from tokenwin.run.stored import StoredRollout

from ..builders import PAIR, rollout, run, score
from .training_runs import training_run

METRICS = {
    "reward": "mean_reward",
    "length": "length",
    "cut_share": "cut_share",
    "kl": "k1",
    "signal": "mean_abs_delta",
    "stop_push": "stop_delta",
    "reward_slope": "reward_slope",
    "repetition": "repeat_share",
}


@pytest.fixture(scope="module")
def stepped():
    """The bundled sample, as if its first problems were two steps."""
    whole = tw.sample().where("problem < 12")
    kept = [("self", "answer_only"), ("self", "wrong_answer")]
    whole = tw.Run(whole.contents.without([pair for pair in whole.contents.pairs if pair not in kept]))
    return tw.Run(msgspec.structs.replace(r, step=10 * (r.problem % 2)) for r in whole._records)


def saved(run, path):
    run.save(path / "run.parquet")
    return tw.load(path / "run.parquet")


@pytest.mark.parametrize(
    "view",
    [
        lambda run: run,
        lambda run: run.last(5),
        lambda run: run.minus("wrong_answer"),
        lambda run: run.with_loss("trl-gkd"),
    ],
)
def test_each_curve_is_the_metric_of_that_step(stepped, view, tmp_path, monkeypatch):
    monkeypatch.setattr("tokenwin.run.stored.SMALL_BYTES", 0)  # so that it has an index
    ours = (
        tw.curves(view(saved(stepped, tmp_path))).query("step == 10").fillna({"teacher": "", "context": ""})
    )
    viewed = view(stepped).where("step == 10")
    theirs, compared = tw.metrics(viewed).fillna({"teacher": "", "context": ""}), set()
    for row in ours[ours["curve"].isin(METRICS)].itertuples():
        same = theirs[theirs["metric"] == viewed.contents.signal.named(METRICS[row.curve])]
        if row.teacher:
            same = same[(same["teacher"] == row.teacher) & (same["context"] == row.context)]
        assert row.value == pytest.approx(same["value"].iloc[0], rel=1e-5, abs=1e-9), row
        if row.curve == "reward_slope" and same["low"].notna().all():
            assert row.low == pytest.approx(same["low"].iloc[0], rel=1e-5)
        compared.add(row.curve)
    assert compared == set(METRICS) - ({"kl"} if viewed.contents.signal.control else set())


def test_entropy_repetition_and_the_gap_are_means_over_tokens():
    looping = training_run("loop", 0, range(1, 2))
    values, records = tw.curves(looping).set_index("curve")["value"], looping.contents.index
    gaps = np.concatenate([r.sampler_logprob - r.scores[0].logprob for r in records])
    assert values["sampler_gap"] == pytest.approx(np.abs(gaps).mean(), rel=1e-5)
    assert values["entropy"] == pytest.approx(looping.tokens()["student_entropy"].mean(), rel=1e-5)
    assert (
        0.3
        < values["repetition"]
        == pytest.approx(tw.metrics(looping).set_index("metric")["value"]["repeat_share"])
    )


def test_the_interval_is_over_problems():
    sizes = [3, 9, 4, 14]
    rollouts = [rollout(4 * p + i, "x" * n, problem=p, step=0) for p, n in enumerate(sizes) for i in range(4)]
    table = tw.curves(run(*rollouts)).set_index("curve")
    expected = stats.t.interval(0.95, 3, np.mean(sizes), stats.sem(sizes))
    assert table.loc["length", ["low", "high"]].tolist() == pytest.approx([max(expected[0], 0), expected[1]])
    assert table.loc["entropy", "value"] == 1  # minus the log-prob, as no entropy is stored
    assert tw.curves(run(*rollouts[:8]))["low"].isna().all()


@pytest.mark.parametrize("settings", [{}, {"temperature": 0.7}])
def test_plain_curves_read_no_token(stepped, settings, tmp_path, monkeypatch):
    monkeypatch.setattr("tokenwin.run.stored.SMALL_BYTES", 0)
    text = stepped.contents.provenance.updated(settings=settings).text
    stepped = tw.Run(msgspec.structs.replace(r, provenance=text) for r in stepped._records)
    loaded, expected = saved(stepped, tmp_path), tw.curves(stepped)
    monkeypatch.delattr(StoredRollout, "read")
    pd.testing.assert_frame_equal(tw.curves(loaded), expected)
    assert "reward_slope" in set(expected["curve"])
    assert "answer_only" not in set(tw.curves(loaded.without(context="answer_only"))["context"])


def test_stored_sums_follow_new_scores(tmp_path, in_parts):
    (record,) = saved(run(rollout(step=1)), tmp_path)._records
    rescored = msgspec.structs.replace(record, scores=[record.scores[0], score(PAIR, [-3.0] * 3)])
    for again in (run(rescored), saved(run(rescored), tmp_path)):
        assert tw.curves(again).set_index("curve")["value"]["kl"] == 2


def test_a_misaligned_rollout_counts_only_once_it_is_trusted(tmp_path, in_parts):
    loaded = saved(run(rollout(step=1, misaligned=True)), tmp_path)
    assert set(tw.curves(loaded)["curve"]) == {"length"}
    trusted = tw.Run(loaded.contents.trusting_misaligned(True))
    assert tw.curves(trusted).set_index("curve")["value"]["kl"] == -0.5


def test_a_step_has_a_point_for_every_curve():
    contents = run(rollout(step=7)).contents
    points = points_of_step(contents, 7, contents.index)
    assert [point.curve for point in points] == [curve.name for curve in CURVES]
    assert {point.curve: point.value for point in points[:3]} == {"reward": None, "length": 3, "kl": -0.5}


def test_the_chart_draws_the_table_and_bad_input_is_explained(stepped):
    figure = tw.curves_chart(stepped, "length")
    assert list(figure.data[1].y) == tw.curves(stepped).query("curve == 'length'")["value"].tolist()
    with pytest.raises(tw.InputError, match="Choose from: reward, length"):
        tw.curves_chart(stepped, "loss")
    with pytest.raises(tw.InputError, match="no training steps"):
        tw.curves(run(rollout()))
