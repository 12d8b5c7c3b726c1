"""When a change began: ramps of every start and length are fitted, and weighed by how well they fit."""

from typing import Any, NamedTuple

import numpy as np

from tokenwin.text.arrays import Floats, Ints

_MOST_STARTS, _LENGTHS = 160, 16
_DOUBT = 1.5  # neighbouring steps are not independent, so each counts as less than one


class Onset(NamedTuple):
    """Training steps, which need not have been logged. The bounds hold nine tenths of the weight."""

    step: int
    earliest: int
    latest: int


def onset_of(steps: Ints, y: Floats, seen_at: int, log_sign: int) -> Onset:
    """`y` rises. `log_sign` is 1 if it is the log of a figure, -1 if it is minus that, and else 0."""
    first, last = int(steps[0]) + 1, int(seen_at)
    for _ in range(2):  # again, more finely, where the first fit has put it
        starts = np.unique(np.linspace(first, last, _MOST_STARTS).round())
        weights = _weights(steps, y, starts, log_sign).cumsum()
        spacing = int(np.diff(starts).max(initial=1))
        if spacing == 1:
            break
        low, high = starts[np.searchsorted(weights, [0.001, 0.999])]
        first, last = max(int(low) - spacing, first), min(int(high) + spacing, last)
    return Onset(*starts[np.searchsorted(weights, [0.5, 0.05, 0.95])].astype(int).tolist())


def _weights(steps: Ints, y: Floats, starts: Any, log_sign: int) -> Floats:
    lengths = np.unique(np.geomspace(1, steps[-1] - steps[0] + 1, _LENGTHS).round())
    t, y = steps - steps.mean(), y - y.mean()
    factor = np.exp(np.clip(log_sign * (y[-3:].mean() - np.median(y[: len(y) // 2 + 1])), -5, 5))
    fits = []
    for length in lengths:
        ramps = np.clip((steps - starts[:, None] + 1) / length, 0, 1)
        # A figure may move by equal amounts, or by equal factors.
        curved = np.log1p((factor - 1) * ramps) / np.log(factor) if abs(factor - 1) > 0.01 else ramps
        for shapes in (ramps, curved):
            fits.append(_log_likelihoods(shapes, t, y) - np.log(length) / 2)  # a shorter ramp is likelier
    weights: Floats = np.exp(np.array(fits) - np.max(fits)).sum((0, 1))
    weights /= weights.sum()
    return weights


def _log_likelihoods(shapes: Any, t: Any, y: Floats) -> Any:
    """Of each shape: on a level curve, and on one that drifts throughout, which pays for its slope."""
    n, fits = len(y), []
    shapes = shapes - shapes.mean(1, keepdims=True)
    for drifts in (False, True) if n > 8 else (False,):
        if drifts:
            shapes, y = shapes - np.outer(shapes @ t / (t @ t), t), y - y @ t / (t @ t) * t
        explained = np.maximum(shapes @ y, 0) ** 2 / np.maximum((shapes**2).sum(1), 1e-12)
        rest = np.maximum(y @ y - explained, 1e-6 * n)
        fits.append(-n / 2 / _DOUBT * np.log(rest) - drifts * np.log(n) / 2)
    return np.array(fits)
