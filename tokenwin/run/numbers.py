"""Check and convert the numbers that a record holds, whatever their source."""

from typing import Any

import numpy as np

from tokenwin.text.arrays import Floats, Ints

ZERO_AT = -9999.0  # how servers write probability zero: this, or float32's lowest value


def logprobs(values: Any) -> Floats:
    """float32, with NaN for unscored and -inf for probability zero."""
    with np.errstate(over="ignore"):
        array: Floats = flat(np.asarray(values, np.float32))
    zero, impossible = array <= ZERO_AT, array == np.inf
    if zero.any() or impossible.any():
        array = np.where(zero, np.float32(-np.inf), np.where(impossible, np.float32(np.nan), array))
    return array


def integers(name: str, values: Any, dtype: type, highest: int | None = None) -> Ints:
    array = flat(np.asarray(values))
    highest = np.iinfo(dtype).max if highest is None else highest
    if len(array) and (array.dtype.kind not in "iu" or array.min() < 0 or array.max() > highest):
        raise ValueError(f"{name} must hold whole numbers from 0 to {highest}")
    converted: Ints = array.astype(dtype, copy=False)
    return converted


def finite_or_none(value: float | None) -> float | None:
    return float(value) if value is not None and np.isfinite(value) else None


def finite_or_nan(values: Floats) -> Floats:
    infinite = np.isinf(values)
    return np.where(infinite, np.float32(np.nan), values) if infinite.any() else values


def flat(array: Any) -> Any:
    if array.ndim != 1:
        raise ValueError("Expected a flat list, with one value per token")
    return array
