"""Figures over the steps of training. Each is a ratio of two sums, whose unit of sampling is the problem."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pandas as pd
from scipy import special

from tokenwin.analysis.bootstrap import UNKNOWN, Estimate
from tokenwin.errors import InputError
from tokenwin.run.contents import Contents
from tokenwin.run.records import STUDENT_PAIR, Entry, Pair
from tokenwin.run.rollout_sums import PairSums, StudentSums, Sums, sums_of
from tokenwin.run.run import Run, check_run
from tokenwin.run.stored import StoredRollout
from tokenwin.text.arrays import Floats, Ints

MIN_PROBLEMS_A_STEP = 3  # Student's t needs fewer than resampling does, and a logged step has few


class Curve(NamedTuple):
    name: str
    label: str
    unit: str
    of_pair: bool


CURVES: Sequence[Curve] = (
    Curve("reward", "Reward", "reward", False),
    Curve("length", "Length", "tokens", False),
    Curve("kl", "KL to the teacher", "nats", True),
    Curve("entropy", "Entropy", "nats", False),
    Curve("stop_push", "Push on the stop token", "nats", True),
    Curve("reward_slope", "Reward slope", "reward", True),
    Curve("signal", "Size of the signal", "nats", True),
    Curve("repetition", "Repetition", "share", False),
    Curve("cut_share", "Cut off", "share", False),
    Curve("sampler_gap", "Gap between sampler and trainer", "nats", False),
)
CURVE_NAMED = {curve.name: curve for curve in CURVES}
_NEVER_NEGATIVE = ("length", "entropy", "signal", "repetition", "cut_share", "sampler_gap")


class Point(msgspec.Struct):
    """`low` and `high` bound a 95% interval. None is unknown."""

    step: int
    curve: str
    teacher: str | None
    context: str | None
    value: float | None
    low: float | None
    high: float | None


class Span(NamedTuple):
    """Training steps, both included."""

    first: int
    last: int

    def __str__(self) -> str:
        return f"step {self.first}" if self.first == self.last else f"steps {self.first} to {self.last}"


class StepFigures(NamedTuple):
    step: Ints
    value: Floats
    variance: Floats  # of the value, from the differences between the step's problems. 0 with one problem
    n_problems: Ints


@dataclass(frozen=True)
class Series:
    """One curve's two sums for each problem of each step, in the order of the steps."""

    curve: str
    pair: Pair
    step: Ints
    top: Floats
    bottom: Floats  # above 0

    @cached_property
    def by_step(self) -> StepFigures:
        steps, at, n = np.unique(self.step, return_inverse=True, return_counts=True)
        bottom = np.bincount(at, self.bottom)
        value = np.bincount(at, self.top) / bottom
        squares = np.bincount(at, (self.top - value[at] * self.bottom) ** 2)
        return StepFigures(steps, value, squares * n / np.maximum(n - 1, 1) / bottom**2, n)

    def pooled(self, span: Span) -> Estimate:
        """Over those steps together."""
        rows = slice(*np.searchsorted(self.step, [span.first, span.last + 1]))
        if not (n := len(self.step[rows])):
            return UNKNOWN
        (point,) = Series(
            self.curve, self.pair, 0 * self.step[rows], self.top[rows], self.bottom[rows]
        ).points()
        value, low, high = np.array([point.value, point.low, point.high], np.float64).tolist()
        return Estimate(value, low, high, np.nan, n)

    def points(self) -> Iterator[Point]:
        steps, value, variance, n = self.by_step
        margin = np.sqrt(variance) * special.stdtrit(np.maximum(n - 1, 1), 0.975)
        # Problems that all agree show no doubt, which does not mean that there is none.
        enough = (n >= MIN_PROBLEMS_A_STEP) & (margin > 1e-12)
        if self.curve == "reward_slope":
            enough &= np.bincount(np.searchsorted(steps, self.step), self.top != 0) >= MIN_PROBLEMS_A_STEP
        low = np.maximum(value - margin, 0 if self.curve in _NEVER_NEGATIVE else -np.inf)
        high = np.minimum(value + margin, 1 if CURVE_NAMED[self.curve].unit == "share" else np.inf)
        columns = (column.tolist() for column in (steps, value, low, high, enough))
        for step, figure, below, above, has_interval in zip(*columns, strict=True):
            yield Point(
                step, self.curve, *self.pair, figure, *((below, above) if has_interval else (None, None))
            )


def curves(run: Run) -> pd.DataFrame:
    """Follow the reward, length, entropy, KL and other figures over the steps of training.

    Args:
        run: A run with training steps, such as the folder of a `tw.Logger`.

    Returns:
        A row for each step, curve, teacher and context, with the 95% interval in `low` and `high`. Rows with
        no teacher describe the student's rollouts. If a step lacks a figure, there is no row for it.

    Example:
        >>> table = tw.curves(tw.sample("training"))
        >>> kl = table.query("curve == 'kl'").set_index("step")["value"]
        >>> len(kl)
        20
    """
    check_run(run)
    if not run.contents.by_step:
        raise InputError(
            "This run has no training steps. Load the folder that a tw.Logger or a trainer has written."
        )
    return curves_table(StepSums.of(run.contents).series())


def curves_table(series: Sequence[Series]) -> pd.DataFrame:
    rows = [msgspec.structs.astuple(point) for one in series for point in one.points()]
    table = pd.DataFrame(rows, columns=list(Point.__struct_fields__))
    return table.astype(dict.fromkeys(["value", "low", "high"], float))


def points_of_step(contents: Contents, step: int, entries: Sequence[Entry]) -> list[Point]:
    """One for each curve and pair. The cost depends on that step alone."""
    known = {
        (one.curve, one.pair): point
        for one in StepSums(contents, {step: entries}).series()
        for point in one.points()
    }
    return [
        known.get((curve.name, pair)) or Point(step, curve.name, *pair, None, None, None)
        for curve in CURVES
        for pair in (contents.pairs if curve.of_pair else [STUDENT_PAIR])
    ]


class StepSums:
    """The sums of each rollout that has a step: from the index where it holds them, else from the tokens."""

    def __init__(self, contents: Contents, by_step: Mapping[int, Sequence[Entry]]) -> None:
        self.contents = contents
        entries = [entry for step in by_step.values() for entry in step]
        steps = [step for step, its in by_step.items() for _ in its]
        keys = np.array([steps, [entry.problem for entry in entries]], np.int64).T
        groups, group = np.unique(keys, axis=0, return_inverse=True)
        self._step, self._group = groups[:, 0], group.ravel()
        self._reward = np.array([entry.reward for entry in entries], np.float64)
        self._cut = np.array(
            [None if e.finish is None else e.finish == "length" for e in entries], np.float64
        )
        self._length = np.array([_length(entry) for entry in entries], np.float64)
        sums = [_sums(entry, contents) for entry in entries]
        self._own = _columns([own for own, _ in sums], StudentSums)
        self._of_pairs = {
            pair: _columns([its.get(pair, PairSums()) for _, its in sums], PairSums)
            for pair in contents.pairs
        }

    @classmethod
    def of(cls, contents: Contents) -> "StepSums":
        return cls(contents, contents.by_step)

    def series(self) -> list[Series]:
        """In the order of CURVES, without those that no step has."""
        own = self._own
        # Minus the log-prob of a sampled token estimates the entropy. One curve never mixes the two.
        has_entropy = np.all((own["n_entropy"] > 0) | (own["n_logprob"] == 0))
        entropy = (own["entropy"], own["n_entropy"]) if has_entropy else (-own["logprob"], own["n_logprob"])
        found = [
            self._mean("reward", self._reward),
            self._mean("length", self._length),
            self._mean("cut_share", self._cut),
            self._ratio("entropy", STUDENT_PAIR, *entropy),
            self._ratio("repetition", STUDENT_PAIR, own["repeated"], own["n_identified"]),
            self._ratio("sampler_gap", STUDENT_PAIR, own["gap"], own["n_gap"]),
        ]
        for pair, sums in self._of_pairs.items():
            if self.contents.signal.control is None:  # from a control, it is no KL
                found.append(self._ratio("kl", pair, -sums["delta"], sums["n"]))
            found.append(self._ratio("signal", pair, sums["size"], sums["n"]))
            found.append(self._ratio("stop_push", pair, sums["stop"], sums["n_stop"]))
            found.append(self._slope(pair, sums["direction"]))
        return [one for curve in CURVES for one in found if one.curve == curve.name and len(one.step)]

    def _mean(self, curve: str, values: Floats) -> Series:
        return self._ratio(curve, STUDENT_PAIR, np.nan_to_num(values), ~np.isnan(values))

    def _ratio(self, curve: str, pair: Pair, top: Any, bottom: Any) -> Series:
        top, bottom = self._per_problem(top), self._per_problem(bottom)
        return Series(curve, pair, self._step[bottom > 0], top[bottom > 0], bottom[bottom > 0])

    def _slope(self, pair: Pair, directions: Floats) -> Series:
        """As in slope.py: a problem whose rewards are all equal counts as 0, if its step has any other."""
        known = ~np.isnan(directions + self._reward)
        n = self._per_problem(known)
        lowest = np.full(len(n), np.inf)
        np.minimum.at(lowest, self._group[known], self._reward[known])
        rewards = np.where(known, self._reward - lowest[self._group], 0)  # equal ones give exactly 0
        directions = np.where(known, directions, 0)
        products = self._per_problem(rewards * directions)
        products -= self._per_problem(rewards) * self._per_problem(directions) / np.maximum(n, 1)
        kept = (n > 1) & np.isin(self._step, self._step[self._per_problem(rewards) > 0])
        return Series(
            "reward_slope", pair, self._step[kept], products[kept] / (n[kept] - 1), np.ones(kept.sum())
        )

    def _per_problem(self, values: Any) -> Floats:
        return np.bincount(self._group, values, len(self._step)).astype(np.float64)


def _length(entry: Entry) -> int | None:
    """Unknown for a response that is only text."""
    outline = entry.outline
    is_known = outline.n_tokens or outline.has_ids or outline.has_texts
    return outline.n_written if is_known else None


def _sums(entry: Entry, contents: Contents) -> Sums:
    if entry.misaligned or not entry.n_tokens:
        return StudentSums(), {}
    if isinstance(entry, StoredRollout) and entry.sums and contents.signal.is_plain and not contents.windows:
        return entry.sums, {score.pair: score.sums for score in entry.scores if score.sums}
    return sums_of(entry, contents.only([entry]))


def _columns(rows: Sequence[msgspec.Struct], kind: type[msgspec.Struct]) -> dict[str, Floats]:
    names = kind.__struct_fields__
    table = np.array(list(map(msgspec.structs.astuple, rows)), np.float64).reshape(len(rows), len(names))
    return dict(zip(names, table.T, strict=True))
