"""Reduce one response's logits to what a run stores: the sampled token's log-prob and the top k."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenwin.run.top_tokens import Top, fields_against
from tokenwin.text.arrays import Floats, Ints, Mask

_VALUES_PER_BLOCK = 1 << 22  # a response's logits may be gigabytes, so they are never copied whole


@dataclass(frozen=True)
class Logits:
    """A row per token, and a column per token of the vocabulary. Log-probs are logits too."""

    rows: Any  # an array, or a tensor on any device
    written: Mask  # the other rows may hold anything

    def block(self, rows: slice) -> Floats:
        block = self.rows[rows]
        if hasattr(block, "detach"):
            block = block.detach().cpu().double().numpy()
        values: Floats = np.where(self.written[rows, None], block, 0).astype(np.float64, copy=False)
        return values

    def blocks(self) -> list[slice]:
        step = max(_VALUES_PER_BLOCK // self.rows.shape[1], 1)
        return [slice(start, start + step) for start in range(0, len(self.written), step)]


@dataclass(frozen=True)
class Reduced:
    logits: Logits
    normaliser: Floats
    top: Top
    entropy: Floats

    @classmethod
    def of(cls, logits: Logits, k: int) -> "Reduced":
        n, k = len(logits.written), min(k, logits.rows.shape[1])
        normaliser, entropy = np.empty((2, n))
        top = Top(np.empty((n, k), np.int32), np.empty((n, k), np.float32))
        for rows in logits.blocks():
            values = logits.block(rows)
            highest = values.max(1, keepdims=True)
            if len(unusable := np.flatnonzero(~np.isfinite(highest))):
                raise ValueError(f"holds NaN, +inf or only -inf at position {rows.start + unusable[0]}")
            values -= highest
            weights = np.exp(values)
            sums = weights.sum(1, keepdims=True)
            values -= np.log(sums)
            normaliser[rows] = (highest + np.log(sums))[:, 0]
            entropy[rows] = -np.einsum("ij,ij->i", weights / sums, np.maximum(values, -1e4))
            if k:
                ids = np.argpartition(values, -k, axis=1)[:, -k:]
                best = np.take_along_axis(values, ids, 1)
                order = np.lexsort((ids, -best))
                top.ids[rows], top.logprob[rows] = (np.take_along_axis(a, order, 1) for a in (ids, best))
        top.logprob[~logits.written] = entropy[~logits.written] = np.nan
        return cls(logits, normaliser, top, entropy)

    def at(self, ids: Ints) -> Floats:
        """The log-probs of those ids, a row of them per position. Another model's may be past the end."""
        size, found = self.logits.rows.shape[1], np.empty(ids.shape, np.float32)
        for rows in self.logits.blocks():
            values = np.take_along_axis(self.logits.block(rows), np.clip(ids[rows], 0, size - 1), 1)
            found[rows] = values - self.normaliser[rows, None]
        found[(ids >= size) | ~self.logits.written[:, None]] = np.nan
        return found


def score_fields(own: Reduced, student: Reduced | None, ids: Ints) -> Mapping[str, Any]:
    """Those of a `Score`. `student` is the one to set a teacher against."""
    fields: dict[str, Any] = {"logprob": own.at(ids[:, None])[:, 0]}
    if own.top.ids.size:
        fields |= {"top_ids": own.top.ids.ravel(), "top_logprob": own.top.logprob.ravel()}
        fields |= {"entropy": own.entropy, "entropy_exact": True}
        if student:
            fields |= fields_against(student.top, own.top, own.at(student.top.ids), student.at(own.top.ids))
    return fields
