"""Find sequences of tokens that a rollout repeats."""

from typing import Any

import numpy as np

from tokenwin.text.arrays import Ints, Mask

REPEAT_TOKENS = 16  # a power of two, for `hashed_runs`


def repeated(ids: Ints) -> tuple[Mask, int]:
    """The tokens of any run of REPEAT_TOKENS that came before, and where the commonest run comes again."""
    grams = hashed_runs(ids, REPEAT_TOKENS)
    if not np.any(np.diff(np.sort(grams)) == 0):
        return np.zeros(len(ids), bool), 0
    _, first, which, counts = np.unique(grams, return_index=True, return_inverse=True, return_counts=True)
    again = np.flatnonzero(first[which] != np.arange(len(grams)))
    return covered(again, again + REPEAT_TOKENS, len(ids)), int(again[counts[which[again]].argmax()])


def hashed_runs(ids: Ints, n: int) -> Any:
    """A 64-bit hash of each run of n ids, built by doubling."""
    hashes, length = ids.astype(np.uint64), 1
    while length < n:
        hashes = hashes * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
        hashes, length = hashes[:-length] * np.uint64(0xBF58476D1CE4E5B9) + hashes[length:], 2 * length
    return hashes


def covered(starts: Any, stops: Any, size: int) -> Mask:
    opened, closed = (np.bincount(at.astype(np.int64), minlength=size + 1) for at in (starts, stops))
    return np.cumsum(opened - closed)[:size] > 0
