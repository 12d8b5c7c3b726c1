"""Entropy and divergences at each position from top-k lists.

All other tokens share one bucket. That can only hide differences, so each result is a lower bound.
Arrays are positions by k, in log-probs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tokenwin.text.arrays import Floats, Mask

_LEAST_REST = 1e-6  # in float32 a smaller remainder is mostly rounding
_LOWEST = -700.0  # a lower log-prob counts as probability 0. In float64, exp would be slow from here on
_VALUES_PER_BLOCK = 1 << 14  # these stay in the processor's cache


def entropy(top: Floats) -> Floats:
    return _by_blocks(lambda block: _Shares.of(block).entropy(), top)


def kl(top: Floats, other_at_same_ids: Floats) -> Floats:
    """KL(first || other) over the first model's top tokens."""
    return _by_blocks(_kl, top, other_at_same_ids)


def jsd(p_top: Floats, q_at_p: Floats, q_top: Floats, p_at_q: Floats, only_q: Mask) -> Floats:
    """Over the union of the two models' top tokens. `only_q` marks those of q's that p does not list."""
    return _by_blocks(_jsd, p_top, q_at_p, q_top, p_at_q, only_q)


class _Shares(NamedTuple):
    """In float64, as the rest is a small difference of large sums."""

    log: Floats
    listed: Floats
    rest: Floats

    @classmethod
    def of(cls, logprobs: Floats) -> "_Shares":
        log = np.maximum(logprobs, _LOWEST).astype(np.float64)
        listed = np.exp(log)
        return cls(log, listed, np.maximum(1 - np.einsum("ij->i", listed), np.exp(_LOWEST)))

    def entropy(self) -> Floats:
        return -_dot(self.listed, self.log) - self.rest * np.log(self.rest)


def _kl(top: Floats, other: Floats) -> Floats:
    p, q = _Shares.of(top), _Shares.of(other)
    # Dividing by a remainder that was rounded to nothing would overstate it without limit.
    total = _dot(p.listed, p.log - q.log) + p.rest * np.log(p.rest / np.maximum(q.rest, _LEAST_REST))
    if (is_zero := other <= _LOWEST).any():
        total[(is_zero & (top > _LOWEST)).any(1)] = np.inf
    return total


def _jsd(p_top: Floats, q_at_p: Floats, q_top: Floats, p_at_q: Floats, only_q: Mask) -> Floats:
    p = _Shares.of(np.hstack([p_top, np.where(only_q, p_at_q, _LOWEST)]))
    q = _Shares.of(np.hstack([q_at_p, np.where(only_q, q_top, _LOWEST)]))
    listed = (p.listed + q.listed) / 2
    middle = _Shares(np.log(listed), listed, (p.rest + q.rest) / 2)
    return middle.entropy() - (p.entropy() + q.entropy()) / 2


def _dot(one: Floats, other: Floats) -> Floats:
    products: Floats = np.einsum("ij,ij->i", one, other)
    return products


def _by_blocks(measure: Callable[..., Floats], *tables: Any) -> Floats:
    """Rounding can give a little below 0. An infinite value cannot be stored, and becomes unknown."""
    length, k = tables[0].shape
    values, step = np.empty(length, np.float32), max(_VALUES_PER_BLOCK // max(k, 1), 1)
    with np.errstate(invalid="ignore", over="ignore"):
        for start in range(0, length, step):
            values[start : start + step] = measure(*(table[start : start + step] for table in tables))
    return np.where(np.isfinite(values), np.maximum(values, 0), np.nan).astype(np.float32)
