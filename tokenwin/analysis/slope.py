"""The reward slope: how expected reward changes with a small step, from the rollouts of each problem.

It is the covariance, within a problem, of a rollout's reward with its summed centred direction.
run/directions.py gives those.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from tokenwin.analysis.bootstrap import MIN_PROBLEMS, Estimate, Totals, ratio
from tokenwin.analysis.outcome import Draws
from tokenwin.text.arrays import Floats, Mask

STEP = 0.1  # the size of step that sentences speak of
_POWER = 0.8
_ROUNDING = 1e-12


class _Moments(NamedTuple):
    """A value per problem."""

    usable: Mask  # it has two rollouts with a reward and a direction
    covariance: Floats
    of_rewards: Floats  # their variance
    of_scores: Floats

    @property
    def n_mixed(self) -> int:
        return int(np.count_nonzero(self.of_rewards))


def estimate(totals: Totals, scores: Floats) -> Estimate:
    """A problem whose rewards are all equal counts, as 0. But an interval needs some where they differ."""
    moments = _moments(totals, scores)
    found = Estimate.of_mean(moments.covariance[moments.usable])
    if moments.n_mixed >= MIN_PROBLEMS:
        return found
    return Estimate(found.value if moments.n_mixed else np.nan, np.nan, np.nan, np.nan, moments.n_mixed)


def per_problem(totals: Totals, scores: Floats) -> Floats:
    """NaN for a problem without two rollouts that count."""
    moments = _moments(totals, scores)
    return np.where(moments.usable, moments.covariance, np.nan)


def draws(totals: Totals, scores: Floats) -> Draws:
    moments = _moments(totals, scores)
    means = ratio(totals.resampled(moments.covariance), totals.resampled(moments.usable.astype(np.float64)))
    return means if moments.n_mixed else means + np.nan, moments.n_mixed


def alignment(totals: Totals, scores: Floats) -> Draws:
    """The correlation within problems, which is the cosine of this step with the best one for reward."""
    moments = _moments(totals, scores)
    covariance, of_rewards, of_scores = map(totals.resampled, moments[1:])
    return ratio(covariance, np.sqrt(of_rewards * of_scores)), moments.n_mixed


def spread_of_rewards(totals: Totals) -> float:
    """The rewards' standard deviation within a problem, which is all that a step can work with."""
    moments = _moments(totals, totals.table["step"])
    return float(np.sqrt(moments.of_rewards[moments.usable].mean()))


def per_step(found: Estimate, digits: int | None = None) -> str:
    """The change in reward from one STEP, with its 95% margin."""
    change, margin = STEP * found.value, STEP * (found.high - found.value)
    if np.isnan(change):
        return "-"
    digits = digits_for(found) if digits is None else digits
    text = f"{round(change, digits) + 0:+.{digits}f}"
    return text if np.isnan(margin) else f"{text} \u00b1 {margin:.{digits}f}"


def digits_for(*found: Estimate) -> int:
    """The decimals for two significant digits of the widest margin or, with none, of the largest figure."""
    for sizes in ([e.high - e.value for e in found], [abs(e.value) for e in found]):
        if (size := STEP * np.nan_to_num(sizes).max(initial=0)) > _ROUNDING:
            return max(1 - int(np.floor(np.log10(size))), 0)
    return 3


def times_more_needed(found: Estimate, tests: int) -> float:
    """How many times as many problems would show a slope of the measured size, four times out of five."""
    errors = special.ndtri(1 - 0.025 / tests) + special.ndtri(_POWER)
    return float((errors * found.error / found.value) ** 2) if found.value else np.inf


def _moments(totals: Totals, scores: Floats) -> _Moments:
    """Only rollouts of one training step are siblings. A problem that several steps have gets their mean."""
    rows = np.flatnonzero(np.isfinite(scores) & np.asarray(totals.table["rewarded"], bool))
    _, first, group, sizes = np.unique(
        totals.table["group"][rows], return_index=True, return_inverse=True, return_counts=True
    )

    def centred(values: Floats) -> Floats:
        values = values - values[first][group]  # so that equal values give exactly 0
        return values - (np.bincount(group, values, len(sizes)) / sizes)[group]

    rewards, own = centred(np.asarray(totals.table["reward"], np.float64)[rows]), centred(scores[rows])
    problem = totals.problem_of_row[rows[first]]
    n_groups = np.bincount(problem, sizes > 1, totals.n_problems)
    each = (
        np.bincount(
            problem, np.bincount(group, a * b, len(sizes)) / np.maximum(sizes - 1, 1), totals.n_problems
        )
        for a, b in ((rewards, own), (rewards, rewards), (own, own))
    )
    return _Moments(n_groups > 0, *(sums / np.maximum(n_groups, 1) for sums in each))
