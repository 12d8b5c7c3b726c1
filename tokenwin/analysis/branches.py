"""What a run's continuations say: the student's chance of success along a rollout, and where it turns."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from tokenwin.run.contents import Contents
from tokenwin.run.records import STUDENT_PAIR, Branch, Detail, Entry, Pair
from tokenwin.run.run import Run, check_run
from tokenwin.run.verdicts import Verdicts
from tokenwin.text.pieces import token_texts

_ERROR_RATE = 0.025  # of any false pivot in a rollout, which keeps 100 rollouts under 5 with room to spare
_LEAST_ALIKE = 7
_COLUMNS = ["rollout", "position", "before", "after", "low", "high", "text", "n_continuations"]


class Success(NamedTuple):
    """How many of some continuations were right."""

    right: int
    n: int

    @property
    def share(self) -> float:
        return self.right / self.n

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, at 95%."""
        z = special.ndtri(0.975)
        spread = z * np.sqrt(self.right * (1 - self.share) + z * z / 4)
        low, high = ((self.right + z * z / 2 + side * spread) / (self.n + z * z) for side in (-1, 1))
        return max(float(low), 0), min(float(high), 1)


@dataclass(frozen=True)
class Pivot:
    """A turning point: a token that changes the student's chance of success."""

    rollout: int
    position: int
    before: Success
    after: Success

    @property
    def change(self) -> float:
        return self.after.share - self.before.share

    @property
    def interval(self) -> tuple[float, float]:
        """Of the change: Newcombe's, at 95%."""
        (a, (a_low, a_high)), (b, (b_low, b_high)) = (
            (s.share, s.interval) for s in (self.after, self.before)
        )
        return self.change - np.hypot(a - a_low, b_high - b), self.change + np.hypot(a_high - a, b - b_low)


@dataclass(frozen=True)
class Agreement:
    """How often a teacher pushes a turning point the right way: down at a fall, and up at a rise."""

    right_way: int
    n: int
    by_chance: float  # how many of the n, going by its pushes on equally likely tokens of those rollouts
    p_value: float  # of at least as many by that chance


def success_curve(entry: Entry, verdicts: Verdicts) -> dict[int, Success]:
    """The student's success, by the number of the rollout's own tokens that its continuations kept."""
    if not entry.branches:
        return {}
    ids, outcomes = entry.read(Detail.LOGPROBS).ids, defaultdict[int, list[bool]](list)
    for branch, right in _graded(entry, verdicts):
        if branch.forced_id is None or (ids is not None and branch.forced_id == ids[branch.position]):
            outcomes[branch.position + (branch.forced_id is not None)].append(right)
    return {kept: Success(sum(outcomes[kept]), len(outcomes[kept])) for kept in sorted(outcomes)}


def pivots_of(entry: Entry, verdicts: Verdicts) -> list[Pivot]:
    """The confirmed turning points. Only fresh continuations count, as the search's overstate the change."""
    sides = defaultdict[int, tuple[list[bool], list[bool]]](lambda: ([], []))
    for branch, right in _graded(entry, verdicts):
        if branch.purpose == "confirm":
            sides[branch.position][branch.forced_id is not None].append(right)
    tried = [
        Pivot(entry.rollout, position, *(Success(sum(side), len(side)) for side in sides[position]))
        for position in sorted(sides)
    ]
    return [pivot for pivot in tried if _p_value(pivot.before, pivot.after) * len(tried) <= _ERROR_RATE]


def all_pivots(contents: Contents) -> list[Pivot]:
    return [
        pivot
        for entry in contents.index
        for pivot in pivots_of(entry, contents.verdicts)
        if pivot.position in range(entry.n_tokens)[contents.span(entry)]
    ]


def pivots(run: Run) -> pd.DataFrame:
    """List the turning points: tokens that are confirmed to change the student's chance of success.

    They are found by `session.branch` or `tokenwin branch`, which sample continuations of a rollout.

    Args:
        run: A run to which continuations have been added.

    Returns:
        A row for each turning point. `before` and `after` are the student's chance of success without and
        with the token at `position`, and `low` and `high` bound the 95% interval of their difference. A
        column for each teacher and context gives its delta on that token or, under a loss, its push.

    Example:
        >>> table = tw.pivots(tw.sample().where("rollout == 84"))
        >>> table[["text", "before", "after"]].round(2).values.tolist()
        [[' five', 0.58, 0.0]]
    """
    check_run(run)
    contents, rows = run.contents, []
    for pivot in all_pivots(contents):
        record = contents.entry(pivot.rollout).read(Detail.LOGPROBS)
        text = None if record.byte_len is None else token_texts(record.data, record.byte_len)[pivot.position]
        values = (contents.signal.values(record, pair)[pivot.position] for pair in contents.pairs)
        rows.append(
            [
                *(pivot.rollout, pivot.position, pivot.before.share, pivot.after.share, *pivot.interval),
                *(text and text.as_py(), pivot.before.n + pivot.after.n),
                *(np.nan if record.misaligned else float(value) for value in values),
            ]
        )
    return pd.DataFrame(rows, columns=[*_COLUMNS, *map(str, contents.pairs)])


def agreement(contents: Contents, found: list[Pivot], pair: Pair, tie: float) -> Agreement:
    """Chance is not a half. Only an unlikely token can matter, and teachers lower most unlikely tokens."""
    right_way, chances = 0, []
    for pivot in found:
        record = contents.entry(pivot.rollout).read(Detail.LOGPROBS)
        values = contents.signal.values(record, pair) * np.sign(pivot.change)
        if not (record.misaligned or np.isnan(values[pivot.position])):
            agrees = values > tie * contents.signal.scale
            right_way += bool(agrees[pivot.position])
            known, own = np.flatnonzero(~np.isnan(values)), record.logprob(STUDENT_PAIR)
            alike = known[np.argsort(np.abs(own[known] - own[pivot.position]), kind="stable")]
            others = alike[alike != pivot.position][: max(len(known) // 10, _LEAST_ALIKE)]
            chances.append(agrees[[pivot.position, *others]].mean())
    counts = np.ones(1)
    for chance in chances:
        counts = np.convolve(counts, [1 - chance, chance])
    return Agreement(right_way, len(chances), float(np.sum(chances)), float(counts[right_way:].sum()))


def _graded(entry: Entry, verdicts: Verdicts) -> Iterator[tuple[Branch, bool]]:
    for branch in entry.branches:
        if branch.pair.is_student and (right := verdicts.of_branch(branch)) is not None:
            yield branch, right


def _p_value(one: Success, other: Success) -> float:
    if not (one.n and other.n):
        return 1
    from scipy.stats import fisher_exact  # slow to import

    return float(fisher_exact([[s.right, s.n - s.right] for s in (one, other)])[1])
