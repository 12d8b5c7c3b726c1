"""One run in a comparison, and what in the first run it is compared with."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenwin.analysis.bootstrap import Totals
from tokenwin.analysis.sums import RunSums
from tokenwin.run.records import Pair

ALL = "all"


@dataclass(eq=False)
class Side:
    """One of the runs that are compared, with its sums."""

    name: str
    step: int | None
    sums: RunSums
    problems: Any  # for each rollout: a number for its problem, the same in every run
    sources: Any

    def totals(self, pair: Pair | None, rows: Any, seed: int = 0) -> Totals:
        table = self.sums.rollouts if pair is None else self.sums.tables[pair]
        return Totals({name: column[rows] for name, column in table.items()}, self.problems[rows], seed)

    def rows_of(self, source: str) -> Any:
        return (self.sources == source) | (source == ALL)

    def problems_of(self, pair: Pair | None, rows: Any) -> Any:
        """For a teacher, only those of which it has scored a token."""
        return self.problems[rows if pair is None else rows & (self.sums.tables[pair]["all.n"] > 0)]


def n_paired(side: Side, base: Side) -> int:
    """How many problems to pair by. It is 0 for training steps that only share a few by chance."""
    ours, theirs = np.unique(side.problems), np.unique(base.problems)
    n = len(np.intersect1d(ours, theirs))
    are_steps = any(one.sums.run.contents.by_step for one in (side, base))
    return 0 if are_steps and 2 * n < min(len(ours), len(theirs)) else n


def counterpart(pair: Pair, side: Side, base: Side) -> Pair | None:
    """The first run's teacher and context to compare with: the one of that name, or an unambiguous match."""
    theirs = base.sums.run.contents.pairs
    if pair in theirs:
        return pair
    alike = [other for other in theirs if other[1] == pair[1]]
    if len(alike) == 1:
        return alike[0]
    return theirs[0] if len(theirs) == 1 == len(side.sums.run.contents.pairs) else None
