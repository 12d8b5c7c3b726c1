"""Intervals from a seeded bootstrap over problems. Never over tokens, which are not independent."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from tokenwin.text.arrays import Floats, Ints

RESAMPLES = 1000
MIN_PROBLEMS = 5
_CELLS_PER_BLOCK = 1 << 21

Bounds = tuple[float, float]
SHARE: Bounds = (0, 1)
CHANGE_OF_SHARE: Bounds = (-1, 1)
CORRELATION: Bounds = (-1, 1)


@dataclass(frozen=True)
class Estimate:
    """`low` and `high` bound a 95% interval. They and `error` are NaN with too few problems."""

    value: float
    low: float
    high: float
    error: float
    n_problems: int
    bounds: Bounds | None = None  # only where the interval rests on them: see `within`

    @classmethod
    def of(cls, draws: Floats, n_problems: int) -> "Estimate":
        """From a statistic on the real sample, followed by its value in each resample."""
        value = float(draws[0]) if np.isfinite(draws[0]) else np.nan
        others = draws[1:][np.isfinite(draws[1:])]
        if np.isnan(value) or n_problems < MIN_PROBLEMS or len(others) < RESAMPLES / 2:
            return cls(value, np.nan, np.nan, np.nan, n_problems)
        # Plain percentiles are too narrow for few problems: widen them as Student's t does the normal.
        widening = np.sqrt(n_problems / (n_problems - 1))
        tail = special.ndtr(widening * special.stdtrit(n_problems - 1, 0.025))
        low, high = np.quantile(others, [tail, 1 - tail])
        return cls(value, float(low), float(high), float(others.std() * widening), n_problems)

    @classmethod
    def of_mean(cls, values: Floats) -> "Estimate":
        """Of one value per problem, by Student's t."""
        n, value = len(values), float(values.mean()) if len(values) else np.nan
        if n < MIN_PROBLEMS:
            return cls(value, np.nan, np.nan, np.nan, n)
        error = float(values.std(ddof=1) / np.sqrt(n))
        margin = error * special.stdtrit(n - 1, 0.975)
        return cls(value, value - margin, value + margin, error, n)

    def within(self, bounds: Bounds | None) -> "Estimate":
        """Where all problems agree, resampling shows no doubt. Allow for those that may have been missed."""
        if bounds is None or not self.high - self.low < 1e-9:
            return self
        low, high = (self.value + self._unseen_share(1) * (bound - self.value) for bound in bounds)
        return replace(self, low=low, high=high, bounds=bounds)

    def differs_from(self, null: float, tests: int) -> bool:
        """Is `null` outside an interval that holds with 95% over `tests` such intervals at once?"""
        if self.bounds:
            margin = self._unseen_share(tests) * abs(self.bounds[null > self.value] - self.value)
        else:
            margin = self.error * special.stdtrit(max(self.n_problems - 1, 1), 1 - 0.025 / tests)
        return bool(abs(self.value - null) > margin)

    def _unseen_share(self, tests: int) -> float:
        """Clopper and Pearson's upper limit for a share of which the sample holds no case."""
        return float(1 - (0.025 / tests) ** (1 / self.n_problems))


UNKNOWN = Estimate(np.nan, np.nan, np.nan, np.nan, 0)


class Totals:
    """`totals[column]` is a column's sum over the real sample, then over each resample of its problems.

    Tables with the same problems and seed are resampled alike, which pairs them.
    """

    def __init__(self, table: Mapping[str, Any], problems: Any, seed: int = 0) -> None:
        names, self.problem_of_row = np.unique(np.asarray(problems), return_inverse=True)
        self.table, self.n_problems, self._seed = table, len(names), seed
        self._sums: dict[str, Floats] = {}

    def __getitem__(self, column: str) -> Floats:
        if column not in self._sums:
            self._sums[column] = self.resampled(self.per_problem(self.table[column]))
        return self._sums[column]

    def __contains__(self, column: str) -> bool:
        return column in self.table

    def per_problem(self, values: Any) -> Floats:
        return np.bincount(self.problem_of_row, np.asarray(values, np.float64), self.n_problems).astype(
            np.float64
        )

    def resampled(self, per_problem: Floats) -> Floats:
        return np.concatenate([block @ per_problem for block in self.blocks(self.n_problems)])

    def problems_with(self, values: Any) -> int:
        return int(np.count_nonzero(self.per_problem(np.asarray(values) != 0)))

    def blocks(self, width: int) -> Iterator[Ints]:
        """How often each problem is drawn, a few resamples at a time if each is to become `width` numbers."""
        counts, step = _counts(self.n_problems, self._seed), max(_CELLS_PER_BLOCK // max(width, 1), 1)
        return (counts[start : start + step] for start in range(0, len(counts), step))


def ratio(top: Any, bottom: Any) -> Floats:
    """NaN where there is nothing to divide by."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(bottom != 0, np.divide(top, bottom), np.nan)


@lru_cache(maxsize=4)
def _counts(n_problems: int, seed: int) -> Ints:
    random, counts = np.random.default_rng(seed), np.ones((1 + RESAMPLES, n_problems), np.uint8)
    for row in counts[1:] if n_problems else ():
        row[:] = np.bincount(random.integers(n_problems, size=n_problems), minlength=n_problems)
    return counts
