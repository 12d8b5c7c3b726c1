"""Delta by position, over all rollouts."""

import numpy as np
import pandas as pd
from scipy import special

from tokenwin.analysis.batch import Batch
from tokenwin.analysis.bins import Axis, axis_of
from tokenwin.analysis.bootstrap import Estimate, Totals, ratio
from tokenwin.run.records import Detail, Pair
from tokenwin.run.run import Run, check_run
from tokenwin.text.arrays import Floats, Ints, Mask

_COLUMNS = [
    "teacher",
    "context",
    "position",
    "n_tokens",
    "n_rollouts",
    "mean_delta",
    "p10",
    "median",
    "p90",
    "ess_fraction",
]


def profile(run: Run, n_bins: int = 100, *, align: str | None = None) -> pd.DataFrame:
    """Show how the delta changes from the start of a response to its end, pooled over all rollouts.

    Args:
        run: The run to describe.
        n_bins: The number of bins that positions are divided into.
        align: "start" or "end" counts positions from that end of each rollout. "relative" gives `position`
            as a percentage of its length. The default is "relative", or the end kept by `first` or `last`.

    Returns:
        A row for each teacher, context and bin that has a scored token, with the mean and percentiles of
        the delta. `ess_fraction` is the effective share of rollouts, if each is weighted by the exponential
        of its summed delta up to that bin. `profile_chart` draws the mean with its 95% interval.

    Example:
        >>> table = tw.profile(tw.sample().last(3))
        >>> table["position"].unique().tolist()
        [-3, -2, -1]
    """
    check_run(run)
    return _table(run, axis_of(run, n_bins, align), with_intervals=False)


def profile_with_intervals(run: Run, n_bins: int, align: str | None) -> pd.DataFrame:
    """`low` and `high` bound the 95% interval of each mean, which the chart draws."""
    return _table(run, axis_of(run, n_bins, align), with_intervals=True)


def _table(run: Run, axis: Axis, with_intervals: bool) -> pd.DataFrame:
    rows = [row for pair in run.contents.pairs for row in _rows(run, pair, axis, with_intervals)]
    columns = [*_COLUMNS, "low", "high"] if with_intervals else _COLUMNS
    return pd.DataFrame(rows, columns=list(map(run.contents.signal.named, columns)))


def _rows(run: Run, pair: Pair, axis: Axis, with_intervals: bool) -> list[list[object]]:
    values: list[list[Floats]] = [[] for _ in range(axis.columns)]
    so_far = np.full((len(run), axis.columns), np.nan)
    for row, record in enumerate(run.contents.records(Detail.LOGPROBS)):
        batch = Batch(run, [record])
        known = ~np.isnan(signal := batch.values(pair))
        deltas = np.nan_to_num(batch.deltas(pair)) if batch.signal.loss else signal
        finite, before = signal[known], np.concatenate([[0], np.cumsum(known)])
        starts, ends = (before[edges] for edges in axis.ranges(record.n_tokens, run.contents.span(record)))
        filled = np.flatnonzero(starts < ends)
        so_far[row, filled] = np.cumsum(deltas[known], dtype=np.float64)[ends[filled] - 1]
        for column, start, end in zip(
            filled.tolist(), starts[filled].tolist(), ends[filled].tolist(), strict=True
        ):
            values[column].append(finite[start:end])
    rows: list[list[object]] = []
    problems = np.array([entry.problem for entry in run.contents.index])
    for position, parts, sums in zip(axis.centres().tolist(), values, so_far.T, strict=True):
        if parts:
            reached = ~np.isnan(sums)  # the rollouts that the parts are from
            pooled, sums = np.concatenate(parts), sums[reached]
            ess = np.exp(2 * special.logsumexp(sums) - special.logsumexp(2 * sums)) / len(sums)
            spread = np.quantile(pooled, [0.1, 0.5, 0.9]).tolist()
            row_of_bin = [
                *pair,
                position,
                len(pooled),
                len(sums),
                pooled.mean(dtype=np.float64),
                *spread,
                ess,
            ]
            if with_intervals:
                mean = _resampled_mean(pooled, np.array(list(map(len, parts))), reached, problems)
                row_of_bin += [mean.low, mean.high]
            rows.append(row_of_bin)
    return rows


def _resampled_mean(pooled: Floats, sizes: Ints, reached: Mask, problems: Ints) -> Estimate:
    """`pooled` holds that many values of each rollout that reached the bin."""
    n, total = np.zeros((2, len(problems)))
    n[reached], total[reached] = sizes, np.add.reduceat(pooled, np.cumsum(sizes) - sizes, dtype=np.float64)
    totals = Totals({"n": n, "sum": total}, problems)
    return Estimate.of(ratio(totals["sum"], totals["n"]), totals.problems_with(n))
