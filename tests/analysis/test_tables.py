"""Every column of the breakdown, profile, pushed tokens and advantage weights, against plain loops."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tokenwin as tw
from tests.analysis.test_metrics import interval_of_mean
from tests.analysis.varied import HINT, SCRIPT, VIEWS, view
from tests.builders import PAIR, rollout, run
from tokenwin.analysis import batch

pytestmark = pytest.mark.filterwarnings("error")
each_view = pytest.mark.parametrize("name", VIEWS)
OF_HINT = {"teacher": HINT[0], "context": HINT[1]}


@pytest.fixture(autouse=True)
def several_batches(monkeypatch):
    monkeypatch.setattr(batch, "_TOKENS", 400)


def rows(table):
    return table[table.context == HINT[1]].to_dict("records")


def approx(expected):
    """A dict compares equal only with the same keys, so a column without a check fails."""
    return {
        column: value if isinstance(value, str) else pytest.approx(value, rel=1e-5, abs=1e-6, nan_ok=True)
        for column, value in expected.items()
    }


def groups(t, by):
    box, thinking = t.mark == "box", t.segment == "think"
    if by == "answer":
        return {
            "final answer": t.segment == "answer",
            "any box": box,
            "box in thinking": box & thinking,
            "box outside thinking": box & ~thinking,
        }
    if by == "landmark":
        marked = {mark: t.mark == mark for mark in ("hesitation", "repeated", "leaked")}
        ends = {"end of thinking": t.mark == "think_end", "stop": t.segment == "stop"}
        return {"first token": t.position == 0, **marked, **ends}
    names = ["below 0.1", "0.1 to 0.5", "0.5 to 1", "1 to 2", "above 2"]
    entropy = pd.cut(t.p_entropy, [0, 0.1, 0.5, 1, 2, np.inf], right=False, labels=names)
    labels = {"segment": t.segment, "class": t.kind, "entropy": entropy}[by]
    return {label: labels == label for label in labels.unique()}


@each_view
@pytest.mark.parametrize("by", ["segment", "class", "entropy", "answer", "landmark"])
def test_breakdown(name, by):
    narrowed, _, t = view(name)
    found = {row.pop("group"): row for row in rows(tw.breakdown(narrowed, by))}
    parts = {group: t[inside] for group, inside in groups(t, by).items() if inside.any()}
    assert found.keys() == parts.keys()
    for group, part in parts.items():
        ends = [found[group].pop(end) for end in ("low", "high")]
        if name == "whole" and by == "segment":
            low, high = interval_of_mean(part)
            assert ends == pytest.approx([low, high], abs=(high - low) / 4)
        expected = {
            "n_tokens": len(part),
            "token_share": len(part) / len(t),
            "signal_share": part.d.abs().sum() / t.d.abs().sum(),
            "mean_delta": part.d.mean(),
            "mean_delta_right": part.d[part.reward > 0].mean(),
            "mean_delta_wrong": part.d[part.reward <= 0].mean(),
            "mean_of_rollouts": part.groupby("rollout").d.mean().mean(),
        }
        assert found[group] == approx(OF_HINT | expected)


def test_part_of_a_character_has_the_class_of_the_whole_but_not_of_the_next_rollout():
    records = rollout(0, [b"\xc3", b"\xa9", ""], finish="stop"), rollout(1, ["7"])
    table = tw.breakdown(run(*records), "class")
    assert dict(zip(table.group, table.n_tokens, strict=True)) == {"special": 1, "digits": 1, "words": 2}


@pytest.mark.parametrize(
    ("name", "align", "n_bins", "place"),
    [
        ("whole", "start", 9, lambda t: t.position // 6 * 6 + 2.5),
        ("where", "end", 9, lambda t: (t.position - t.length) // 6 * 6 + 2.5),
        ("whole", None, 2, lambda t: np.where(t.position < t.length // 2, 25, 75)),
        ("first", None, 5, lambda t: t.position),
        ("last", None, 5, lambda t: t.position - t.length),
    ],
)
def test_profile(name, align, n_bins, place):
    narrowed, _, t = view(name)
    expected = []
    for position, part in t.assign(so_far=t.groupby("rollout").d.cumsum(), bin=place(t)).groupby("bin"):
        w = np.exp(part.groupby("rollout").so_far.last())
        row = {"position": position, "n_tokens": len(part), "n_rollouts": len(w), "mean_delta": part.d.mean()}
        row |= {"p10": part.d.quantile(0.1), "median": part.d.median(), "p90": part.d.quantile(0.9)}
        expected.append(approx(OF_HINT | row | {"ess_fraction": w.sum() ** 2 / len(w) / (w**2).sum()}))
    assert rows(tw.profile(narrowed, n_bins, align=align)) == expected


@each_view
def test_pushed_tokens(name):
    narrowed, _, t = view(name)
    totals, expected = t.groupby("text").d.agg(["sum", "count"]).query("count >= 8"), []
    for direction, sign in (("raised", 1), ("lowered", -1)):
        for text in (sign * totals["sum"]).loc[lambda sums: sums > 0].sort_values().index[::-1][:3]:
            d = t.d[t.text == text]
            most = t.loc[(sign * d).idxmax()]
            texts, at = [token[0] for token in SCRIPT[: most.length]], most.position
            example = f"{''.join(texts[:at][-8:])}\u27e6{text}\u27e7{''.join(texts[at + 1 :][:8])}"
            row = {"direction": direction, "text": text, "count": len(d), "sum_delta": d.sum()}
            row |= {"mean_delta": d.mean(), "rollout": most.rollout, "position": at, "example": example}
            expected.append(approx(OF_HINT | row))
    assert expected
    assert rows(tw.pushed_tokens(narrowed, 3, min_count=8)) == expected


def test_pushed_tokens_add_up_over_very_many_batches(monkeypatch):
    monkeypatch.setattr(batch, "_TOKENS", 1)
    records = [rollout(i, ["a"], [-3], {PAIR: [-1 if i == 4 else -2]}) for i in range(40)]
    table = tw.pushed_tokens(run(*records))
    assert table[["text", "count", "sum_delta", "rollout"]].to_numpy().tolist() == [["a", 40, 41, 4]]


@each_view
@pytest.mark.parametrize("plain", [False, True])
def test_advantage_weights(name, plain):
    narrowed, _, t = view(name)
    options = {"shape": "sigmoid", "clip": 0.5, "robust": False, "negate_wrong": True} if plain else {}
    parts = []
    for _, part in t.groupby("rollout"):
        means = part.d.rolling(4, center=True, min_periods=1).mean()
        if plain:
            z = stats.zscore(means.to_numpy()) * (-1 if part.reward.iloc[0] <= 0 else 1)
            weight = np.clip(2 / (1 + np.exp(-z)), 0.5, 1.5)
        else:
            z = (means - means.median()) / stats.median_abs_deviation(means, scale="normal")
            weight = np.exp(z).clip(0.8, 1.2)
        parts.append(part[["rollout", "position"]].assign(z=z, weight=weight))
    found = tw.advantage_weights(narrowed, 4, context=HINT[1], **options)
    pd.testing.assert_frame_equal(found, pd.concat(parts, ignore_index=True), rtol=1e-4)


def test_a_lone_spike_is_weighted_although_the_mad_is_zero():
    table = tw.advantage_weights(run(rollout(teachers={PAIR: [-1, -1, -1, -1, -6]})), 1)
    assert table.z.tolist() == [0, 0, 0, 0, -2.5]
