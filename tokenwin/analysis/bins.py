"""Rollouts by binned position. static/bins.js mirrors this, and a browser test holds the two together."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenwin.analysis.values import Measure
from tokenwin.errors import InputError
from tokenwin.run.records import STUDENT_PAIR, Pair, Rollout
from tokenwin.run.run import Run
from tokenwin.run.signal import PLAIN, Signal
from tokenwin.text.arrays import Floats, Ints
from tokenwin.text.segments import SEGMENTS, TOOL

ALIGNS = ("relative", "start", "end")
WHOLE = 1_000_000  # a relative axis counts in millionths, so that its edges are exact in any language
MAX_BINS = 2048


@dataclass(frozen=True)
class Axis:
    """Positions `lo` up to `hi` in at most `bins` columns: from the start, from the end, or of WHOLE."""

    align: str
    lo: int
    hi: int
    bins: int

    @property
    def width(self) -> int:
        """Tokens per column, where the axis is not relative."""
        return -(-(self.hi - self.lo) // self.bins)

    @property
    def columns(self) -> int:
        return self.bins if self.align == "relative" else -(-(self.hi - self.lo) // self.width)

    @property
    def origin(self) -> int:
        """Where the first column starts. Columns count back from the end, so that the last is full."""
        return self.hi - self.columns * self.width if self.align == "end" else self.lo

    def centres(self) -> Floats:
        """Each column's middle: a position or, on a relative axis, a percentage."""
        steps = np.arange(self.columns)
        if self.align == "relative":
            return np.round((self.lo + (self.hi - self.lo) * (steps + 0.5) / self.bins) * 100 / WHOLE, 6)
        return self.origin + self.width * steps + ((self.width - 1) / 2 if self.width > 1 else 0)

    def ranges(self, n_tokens: int, span: slice) -> tuple[Ints, Ints]:
        """Each column's first position and the one after its last."""
        steps = np.arange(self.columns + 1, dtype=np.int64)
        if self.align == "relative":
            size = span.stop - span.start
            edges = span.start + (self.lo * self.bins + (self.hi - self.lo) * steps) * size // (
                self.bins * WHOLE
            )
            # With fewer tokens than columns, a token stretches over several.
            return edges[:-1], np.minimum(np.maximum(edges[1:], edges[:-1] + 1), span.stop)
        edges = np.clip(self.origin + self.width * steps, self.lo, self.hi)
        edges = np.clip(edges + (n_tokens if self.align == "end" else 0), span.start, span.stop)
        return edges[:-1], edges[1:]


@dataclass(frozen=True)
class Grid:
    """Each array is rollouts by columns."""

    mean: Floats  # of the finite values; if there are none, as `extreme`
    extreme: Floats  # the value furthest from 0; NaN if none is known
    finite: Ints
    total: Ints


def axis_of(run: Run, n_bins: int, align: str | None) -> Axis:
    """All of `run`. A window of `first` or `last` aligns at that end, with one token a column."""
    if not 1 <= n_bins <= MAX_BINS:
        raise InputError(f"The number of bins must be from 1 to {MAX_BINS}, not {n_bins}.")
    if align not in (None, *ALIGNS):
        raise InputError(f"The alignment must be one of {', '.join(ALIGNS)}, not {align!r}.")
    if align is None:
        align = (
            "relative"
            if not run.contents.windows
            else "start"
            if run.contents.windows[0].start is None
            else "end"
        )
    if align == "relative":
        return Axis(align, 0, WHOLE, n_bins)
    spans = [
        (run.contents.span(r), r.n_tokens if align == "end" else 0) for r in run.contents.index if r.n_tokens
    ]
    lo = min((span.start - shift for span, shift in spans), default=-1 if align == "end" else 0)
    hi = max((span.stop - shift for span, shift in spans), default=lo + 1)
    return Axis(align, lo, hi, hi - lo if run.contents.windows and hi - lo <= MAX_BINS else n_bins)


def bin_values(
    spans: Iterable[tuple[Rollout, slice]],
    axis: Axis,
    metric: str,
    pair: Pair,
    tie: float,
    baseline: Pair = STUDENT_PAIR,
    segment: str | None = None,
    signal: Signal = PLAIN,
) -> Grid:
    """Bins the tokens that the model wrote, or those of one segment."""
    return bin_measure(spans, axis, Measure(metric, pair, tie, baseline, signal), segment)


def bin_measure(
    spans: Iterable[tuple[Rollout, slice]], axis: Axis, measure: Measure, segment: str | None
) -> Grid:
    rows: list[tuple[Floats, Floats, Ints, Ints]] = []
    for record, span in spans:
        (mean, extreme), (finite, total) = (
            np.full((2, axis.columns), np.nan, np.float32),
            np.zeros((2, axis.columns), np.int32),
        )
        rows.append((mean, extreme, finite, total))
        starts, ends = axis.ranges(record.n_tokens, span)
        filled = np.flatnonzero(starts < ends)
        if not len(filled):
            continue
        part = slice(starts[filled[0]], ends[filled[-1]])
        at, codes = starts[filled] - part.start, record.segment[part]
        kept = codes != TOOL if segment is None else codes == SEGMENTS.index(segment)
        values = np.where(kept, measure.values(record)[part], np.float32(np.nan))
        if (joined := measure.joined_tokens(record)) is not None:
            kept &= ~joined[part] | np.isnan(values)
        usable = np.isfinite(values) & kept
        total[filled] = np.add.reduceat(kept, at, dtype=np.int32)
        finite[filled] = counts = np.add.reduceat(usable, at, dtype=np.int32)
        highest, lowest = np.fmax.reduceat(values, at), np.fmin.reduceat(values, at)
        extreme[filled] = furthest = np.where(highest > -lowest, highest, lowest)
        sums = np.add.reduceat(np.where(usable, values, 0), at, dtype=np.float64)
        mean[filled] = np.where(counts > 0, sums / np.maximum(counts, 1), furthest)
    types = (np.float32, np.float32, np.int32, np.int32)
    arrays: list[Any] = [np.array([row[i] for row in rows], dtype) for i, dtype in enumerate(types)]
    return Grid(*(array.reshape(-1, axis.columns) for array in arrays))
