"""How metrics come from a run's sums. Each gives its value on the real sample, then in each resample."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tokenwin.analysis import outcome, slope
from tokenwin.analysis.bootstrap import Totals, ratio
from tokenwin.analysis.outcome import Draws
from tokenwin.analysis.sums import LIKE_PROBABILITY
from tokenwin.text.arrays import Floats

Formula = Callable[[Totals], Draws]
Ranking = Callable[[Totals, Floats], Draws]


def per(top: str, bottom: str, factor: float = 1) -> Formula:
    return lambda t: (factor * ratio(t[top], t[bottom]), t.problems_with(t.table[bottom]))


def mean(group: str) -> Formula:
    return per(f"{group}.sum", f"{group}.n")


def mean_outside(group: str) -> Formula:
    def draws(t: Totals) -> Draws:
        rest = t.table["all.n"] - t.table[f"{group}.n"]
        return ratio(t["all.sum"] - t[f"{group}.sum"], t["all.n"] - t[f"{group}.n"]), t.problems_with(rest)

    return draws


def less(first: Formula, second: Formula) -> Formula:
    def draws(t: Totals) -> Draws:
        (a, a_problems), (b, b_problems) = first(t), second(t)
        return a - b, min(a_problems, b_problems)

    return draws


def excess_of(group: str) -> Formula:
    return less(mean(group), mean_outside(group))


def signal_of(group: str) -> Formula:
    return per(f"{group}.abs", "all.abs")


def call_signal(t: Totals) -> Draws:
    """Unknown, and not 0, if no call was found: it may be in a syntax that is not known."""
    share, n_problems = signal_of("tool call")(t)
    return share + (0 if t.table["tool call.n"].any() else np.nan), n_problems


def top_percent(t: Totals) -> Draws:
    """The largest 1% of deltas' share of the signal. Ties at the edge fill it, so equal deltas give 1%."""
    edge = ratio(t["top_percent_edge"], t["all.n"])
    signal = t["above top percent.abs"] + edge * (t["all.n"] / 100 - t["above top percent.n"])
    return np.minimum(ratio(signal, t["all.abs"]), 1), t.problems_with(t.table["all.abs"])


def hesitation(t: Totals) -> Draws:
    """The excess on hesitation words, by bins of probability, as unlikely tokens have larger deltas."""
    excess: Any = 0
    n: Any = 0
    for i in range(len(LIKE_PROBABILITY) + 1):
        matched = np.where(t[f"plain {i}.n"] > 0, t[f"hesitant {i}.n"], 0)
        gap = mean(f"hesitant {i}")(t)[0] - mean(f"plain {i}")(t)[0]
        excess, n = excess + matched * np.nan_to_num(gap), n + matched
    return ratio(excess, n), t.problems_with(t.table["hesitation.n"])


def accuracy_gain(t: Totals) -> Draws:
    """The teacher's accuracy minus the student's, on the problems where both have been graded."""
    teachers, students = (
        ratio(*(t.per_problem(t.table[f"{who}{c}"]) for c in ("right", "graded"))) for who in ("own.", "")
    )
    both = ~np.isnan(teachers - students)
    gains = t.resampled(np.nan_to_num(teachers - students))
    return ratio(gains, t.resampled(both.astype(np.float64))), int(both.sum())


def finished(t: Totals) -> Floats:
    """Each rollout's mean, without those that were cut."""
    return np.where(t.table["cut"], np.nan, outcome.means(t))


def net_means(t: Totals, group: str) -> Floats:
    """Each rollout's mean contrast. Unknown if the contrasts are only rounding."""
    means = ratio(t.table[f"{group}.sum"], t.table[f"{group}.n"])
    return means if np.any(t.table[f"{group}.moved"]) else means + np.nan


def over_free(measure: Ranking, chance: float) -> Formula:
    """A ranking's gain over the better baseline: the student's own log-prob, or length either way."""

    def draws(t: Totals) -> Draws:
        (own, n), (student, _), (length, _) = (
            measure(t, scores(t)) for scores in (outcome.means, outcome.confidences, outcome.lengths)
        )
        length = length if length[0] >= chance else 2 * chance - length
        free = max((student, length), key=lambda draws: np.nan_to_num(draws[0], nan=-np.inf))
        return own - np.fmax(free, chance), n

    return draws


def step_in(*parts: str) -> Callable[[Totals], Floats]:
    """Each rollout's step over those segments. Unknown if no rollout has any of them."""

    def scores(t: Totals) -> Floats:
        steps: Floats = np.sum([t.table[f"step {part}"] for part in parts], axis=0)
        return steps if any(np.any(t.table[f"segment {part}.n"]) for part in parts) else steps + np.nan

    return scores


def alignment(t: Totals) -> Draws:
    """The alignment with reward. It is unknown if all tokens are ties, as rounding would decide it."""
    return slope.alignment(t, t.table["step"] + (0 if outcome.has_signal(t) else np.nan))


def effective_sample(t: Totals) -> Draws:
    return ratio(t["weight"] ** 2, t["all.n"] * t["weight_square"]), t.problems_with(t.table["all.n"])


def pass_at(totals: Totals, k: int) -> Draws:
    """The chance that k of a problem's rollouts, drawn without replacement, hold a right one."""
    graded, right = (
        totals.per_problem(totals.table[name]).astype(int).tolist() for name in ("graded", "right")
    )
    each = [
        1 - math.comb(n - c, k) / math.comb(n, k) if n >= k else 0 for n, c in zip(graded, right, strict=True)
    ]
    enough = np.array(graded) >= k
    return ratio(
        totals.resampled(np.array(each, np.float64)), totals.resampled(enough.astype(np.float64))
    ), int(enough.sum())
