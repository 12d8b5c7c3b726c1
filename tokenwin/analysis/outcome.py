"""Does a score of rollouts put the right ones above the wrong ones? AUROC, with ties counting half."""

from typing import Any

import numpy as np

from tokenwin.analysis.bootstrap import Totals, ratio
from tokenwin.text.arrays import Floats

Draws = tuple[Floats, int]
"""A statistic on the sample and on each resample, and the number of problems that it rests on."""


def mean_deltas(totals: Totals) -> Floats:
    return ratio(np.asarray(totals.table["all.sum"]), np.asarray(totals.table["all.n"]))


def lengths(totals: Totals) -> Floats:
    """Of the rollouts that have a mean delta, so that the two AUROCs rank the same ones."""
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


def _outcomes(totals: Totals, scores: Floats) -> tuple[Any, Any]:
    known = np.isfinite(scores) & (np.asarray(totals.table["graded"]) > 0)
    right = np.asarray(totals.table["right"]) > 0
    return known & right, known & ~right
