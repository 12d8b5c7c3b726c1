"""Does a score of rollouts put the right ones above the wrong ones, or follow their rewards?

AUROC answers the first, with ties counting half, and Spearman's rank correlation the second.
"""

from typing import Any

import numpy as np
import pandas as pd

from tokenwin.analysis.bootstrap import Totals, ratio
from tokenwin.run.loss import Loss
from tokenwin.text.arrays import Floats, Ints

Draws = tuple[Floats, int]
"""A statistic on the sample and on each resample, and the number of problems that it rests on."""


def means(totals: Totals) -> Floats:
    """Each rollout's mean delta or push. Unknown if all tokens are ties, as they would rank by rounding."""
    found = ratio(np.asarray(totals.table["all.sum"]), np.asarray(totals.table["all.n"]))
    return found if has_signal(totals) else found + np.nan


def has_signal(totals: Totals) -> bool:
    return bool(np.any(totals.table["beyond noise.n"]))


def confidences(totals: Totals) -> Floats:
    """The student's own mean log-prob, which costs no teacher."""
    return ratio(np.asarray(totals.table["student.sum"]), np.asarray(totals.table["all.n"]))


def mean_loss(totals: Totals, loss: Loss) -> Draws:
    """The mean loss, averaged as the trainer would report it."""
    table, n_problems = totals.table, totals.problems_with(totals.table["all.n"])
    if loss.mean == "token":
        return ratio(totals["loss.sum"], totals["all.n"]), n_problems
    each = table["loss.sum"] / (1 if loss.mean == "sum" else np.maximum(table["all.n"], 1))
    sums, counts = (totals.resampled(totals.per_problem(values)) for values in (each, table["all.n"] > 0))
    return ratio(sums, counts), n_problems


def lengths(totals: Totals) -> Floats:
    """The lengths of the rollouts that have a mean delta, so that both scores rank the same ones."""
    return np.where(np.asarray(totals.table["all.n"]) > 0, totals.table["length"], np.nan)


def auroc(totals: Totals, scores: Floats) -> Draws:
    """scipy's Mann-Whitney takes no weights, and a thousand calls would take seconds."""
    right, wrong = _outcomes(totals, scores)
    order = np.flatnonzero(right | wrong)
    order = order[np.argsort(scores[order], kind="stable")]
    ties = np.flatnonzero(np.diff(scores[order], prepend=-np.inf) > 0)
    draws = []
    for counts in totals.blocks(len(order)):
        weights = counts[:, totals.problem_of_row[order]].astype(np.float64)
        rights, wrongs = (np.add.reduceat(weights * side[order], ties, axis=1) for side in (right, wrong))
        wins = (rights * (wrongs.cumsum(1) - wrongs / 2)).sum(1)
        draws.append(ratio(wins, rights.sum(1) * wrongs.sum(1)))
    return np.concatenate(draws), min(totals.problems_with(right), totals.problems_with(wrong))


def auroc_within(totals: Totals, scores: Floats) -> Draws:
    """The mean over the problems that have both outcomes. A problem's difficulty cannot enter it."""
    right, wrong = _outcomes(totals, scores)
    mixed = (totals.per_problem(right) > 0) & (totals.per_problem(wrong) > 0)
    by_problem = np.argsort(totals.problem_of_row, kind="stable")
    edges = np.searchsorted(totals.problem_of_row[by_problem], np.arange(totals.n_problems + 1))
    each = np.zeros(totals.n_problems)
    for problem in np.flatnonzero(mixed):
        rows = by_problem[edges[problem] : edges[problem + 1]]
        ours, theirs = scores[rows[right[rows]]], np.sort(scores[rows[wrong[rows]]])
        beaten = np.searchsorted(theirs, ours, "left") + np.searchsorted(theirs, ours, "right")
        each[problem] = beaten.mean() / 2 / len(theirs)
    return ratio(totals.resampled(each), totals.resampled(mixed.astype(np.float64))), int(mixed.sum())


def rank_correlation(totals: Totals, scores: Floats) -> Draws:
    """Spearman's, with the reward. Each resample is ranked anew, by weights, which scipy's does not take."""
    rows, rewards = _rewarded(totals, scores)
    problems, by_score, by_reward = totals.problem_of_row[rows], _Order(scores[rows]), _Order(rewards)
    draws = []
    for counts in totals.blocks(len(rows)):
        weights = counts[:, problems].astype(np.float64)
        x, y = by_score.ranks(weights), by_reward.ranks(weights)
        xy, xx, yy = (np.einsum("ij,ij,ij->i", weights, a, b) for a, b in ((x, y), (x, x), (y, y)))
        draws.append(ratio(xy, np.sqrt(xx * yy)))
    # Where most rewards are one value, all rests on the problems that have another.
    sizes = np.bincount(by_reward.level, minlength=1)
    telling = problems[by_reward.level != sizes.argmax()] if 2 * sizes.max() > len(rows) else problems
    return np.concatenate(draws), len(np.unique(telling))


def rank_correlation_within(totals: Totals, scores: Floats) -> Draws:
    """The mean over the problems whose rewards differ. Where their scores do not, it counts as 0."""
    rows, rewards = _rewarded(totals, scores)
    problems = totals.problem_of_row[rows]
    x, y = (
        by_problem.rank().to_numpy() - (by_problem.transform("size").to_numpy() + 1) / 2
        for by_problem in (pd.Series(values).groupby(problems) for values in (scores[rows], rewards))
    )
    xy, xx, yy = (np.bincount(problems, a * b, totals.n_problems) for a, b in ((x, y), (x, x), (y, y)))
    each, mixed = np.nan_to_num(ratio(xy, np.sqrt(xx * yy))), yy > 0
    return ratio(totals.resampled(each), totals.resampled(mixed.astype(np.float64))), int(mixed.sum())


class _Order:
    """Values sorted once, to be ranked under many weightings."""

    def __init__(self, values: Floats) -> None:
        self._order = np.argsort(values, kind="stable")
        distinct, self._starts = np.unique(values[self._order], return_index=True)
        self.level = np.searchsorted(distinct, values)

    def ranks(self, weights: Floats) -> Floats:
        """A row for each row of weights, centred on 0. Equal values share a rank."""
        sizes = np.add.reduceat(weights[:, self._order], self._starts, axis=1)
        ranks: Floats = sizes.cumsum(1) - (sizes + sizes.sum(1, keepdims=True)) / 2
        return ranks[:, self.level]


def _rewarded(totals: Totals, scores: Floats) -> tuple[Ints, Floats]:
    rows = np.flatnonzero(np.isfinite(scores) & totals.table["ranked"])
    return rows, np.asarray(totals.table["reward"], np.float64)[rows]


def _outcomes(totals: Totals, scores: Floats) -> tuple[Any, Any]:
    known = np.isfinite(scores) & (np.asarray(totals.table["graded"]) > 0)
    right = np.asarray(totals.table["right"]) > 0
    return known & right, known & ~right
