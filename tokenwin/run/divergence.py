"""Entropy and divergences at each position from top-k lists.

All other tokens share one bucket. That can only hide differences, so each result is a lower bound.
Arrays are positions by k, in log-probs.
"""

import numpy as np

from tokenwin.text.arrays import Floats, Ints, Mask

_LEAST_REST = 1e-6  # in float32 a smaller remainder is mostly rounding


def entropy(top: Floats) -> Floats:
    p = _with_rest(top)
    return _bounded(-_weighted(p, _log(p)).sum(1))


def kl(top: Floats, other_at_same_ids: Floats) -> Floats:
    """KL(first || other) over the first model's top tokens."""
    # Dividing by a remainder that was rounded to nothing would overstate it without limit.
    return _bounded(_kl(_with_rest(top), _with_rest(other_at_same_ids, at_least=_LEAST_REST)))


def jsd(p_ids: Ints, p_top: Floats, q_at_p: Floats, q_ids: Ints, q_top: Floats, p_at_q: Floats) -> Floats:
    """Over the union of the two models' top tokens."""
    repeated = np.zeros(q_ids.shape, bool)
    for column in p_ids.T:  # all at once would take k times the memory
        repeated |= q_ids == column[:, None]
    return jsd_of_union(p_top, q_at_p, q_top, p_at_q, ~repeated)


def jsd_of_union(p_top: Floats, q_at_p: Floats, q_top: Floats, p_at_q: Floats, only_q: Mask) -> Floats:
    p = _with_rest(np.hstack([p_top, np.where(only_q, p_at_q, -np.inf)]))
    q = _with_rest(np.hstack([q_at_p, np.where(only_q, q_top, -np.inf)]))
    middle = (p + q) / 2
    return _bounded((_kl(p, middle) + _kl(q, middle)) / 2)


def _with_rest(logprobs: Floats, at_least: float = 0) -> Floats:
    p = np.exp(logprobs.astype(np.float64))
    return np.hstack([p, np.maximum(1 - p.sum(1, keepdims=True), at_least)])


def _kl(p: Floats, q: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        total: Floats = _weighted(p, _log(p) - _log(q)).sum(1)
    return total


def _log(p: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(p)


def _weighted(p: Floats, values: Floats) -> Floats:
    """0 log 0 is 0."""
    return p * np.where(p == 0, 0, values)


def _bounded(values: Floats) -> Floats:
    """Rounding can give a little below 0. An infinite value cannot be stored, and becomes unknown."""
    return np.where(np.isfinite(values), np.maximum(values, 0), np.nan).astype(np.float32)
