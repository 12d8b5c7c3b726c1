"""Reduce one response's logits to what a run stores: the sampled token's log-prob and the top k."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tokenwin.run.top_tokens import Top, fields_against, students_fields
from tokenwin.text.arrays import Floats, Ints, Mask

_VALUES_PER_BLOCK = 1 << 20  # a response's logits may be gigabytes, so they are never copied whole
_VALUES_PER_CPU_BLOCK = 1 << 19  # torch's two copies of it stay in the processor's cache
_VALUES_PER_GPU_BLOCK = 1 << 24
_STRETCH = 128  # tokens of the vocabulary
_NEGLIGIBLE = -60  # nats below the best token. Lower, float32's exp is denormal and slow


@dataclass(frozen=True)
class Logits:
    """A row per token, and a column per token of the vocabulary. Log-probs are logits too."""

    rows: Any  # an array, or a tensor on any device
    written: Mask  # the other rows may hold anything

    def at(self, ids: Ints) -> Floats:
        """Gathered where they lie, so that only these leave the device."""
        if _is_tensor(self.rows):
            import torch

            columns = torch.as_tensor(ids.astype(np.int64), device=self.rows.device)
            return _from_device(self.rows.detach().gather(1, columns))
        return np.array(self.rows[np.arange(len(ids))[:, None], ids.astype(np.int64)], np.float64)

    def blocks(self, n_values: int) -> list[slice]:
        step = max(n_values // self.rows.shape[1], 1)
        return [slice(start, start + step) for start in range(0, len(self.written), step)]


class _Sums(NamedTuple):
    """For each position. `shifted` stands for the logits less the highest of them."""

    top_ids: Ints
    top_logits: Floats
    total: Floats  # of exp(shifted)
    weighted: Floats  # of exp(shifted) * shifted


def _is_tensor(values: Any) -> bool:
    return hasattr(values, "detach")


def _from_device(values: Any) -> Floats:
    return np.array(values.cpu().double().numpy())


def _top(rows: Any, k: int) -> Any:
    """As `topk`, which is slow on long rows. The best k lie in the k stretches with the highest maxima."""
    import torch

    n_stretches = rows.shape[1] // _STRETCH
    if n_stretches < 8 * k:
        return rows.topk(k)
    end = n_stretches * _STRETCH
    stretches = rows[:, :end].unflatten(1, (n_stretches, _STRETCH)).amax(2).topk(k).indices
    inside = stretches[:, :, None] * _STRETCH + torch.arange(_STRETCH, device=rows.device)
    beyond = torch.arange(end, rows.shape[1], device=rows.device).expand(len(rows), -1)
    candidates = torch.cat([inside.flatten(1), beyond], 1)
    best, places = rows.gather(1, candidates).topk(k)
    return best, candidates.gather(1, places)


def _summed_by_torch(logits: Logits, k: int) -> _Sums:
    """On the logits' device, which is waited for only at the end."""
    import torch

    rows, blocks = logits.rows.detach(), []
    precision = torch.promote_types(rows.dtype, torch.float32)
    for block in logits.blocks(_VALUES_PER_CPU_BLOCK if rows.device.type == "cpu" else _VALUES_PER_GPU_BLOCK):
        shifted = rows[block].to(precision, copy=True)
        best, ids = _top(shifted, k)
        weights = shifted.sub_(best[:, :1]).clamp_(min=_NEGLIGIBLE).softmax(1)  # quicker than exp
        blocks.append(
            (ids, best, weights.gather(1, ids[:, :1])[:, 0], weights.sum(1), shifted.mul_(weights).sum(1))
        )
    ids, *values = map(torch.cat, zip(*blocks, strict=True))
    best, highest, total, weighted = map(_from_device, values)
    return _Sums(ids.cpu().numpy(), best, total / highest, weighted / highest)


@np.errstate(over="ignore", invalid="ignore")  # a mask may be the lowest float64, and padding anything
def _summed_by_numpy(logits: Logits, k: int) -> _Sums:
    blocks = []
    for block in logits.blocks(_VALUES_PER_BLOCK):
        shifted = np.array(logits.rows[block], np.float64)
        ids = np.argpartition(shifted, -k, axis=1)[:, -k:].copy()
        best = np.take_along_axis(shifted, ids, 1)
        shifted -= best.max(1, keepdims=True)
        weights = np.exp(np.maximum(shifted, _NEGLIGIBLE, out=shifted))
        blocks.append((ids, best, weights.sum(1), np.einsum("ij,ij->i", weights, shifted)))
    return _Sums(*map(np.concatenate, zip(*blocks, strict=True)))


@dataclass(frozen=True)
class Reduced:
    logits: Logits
    normaliser: Floats
    top: Top
    entropy: Floats

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, logits: Logits, k: int) -> "Reduced":
        k = min(k, logits.rows.shape[1])
        sums = (_summed_by_torch if _is_tensor(logits.rows) else _summed_by_numpy)(logits, max(k, 1))
        highest = sums.top_logits.max(1)
        if len(unusable := np.flatnonzero(~np.isfinite(highest) & logits.written)):
            raise ValueError(f"holds NaN, +inf or only -inf at position {unusable[0]}")
        log_total = np.where(logits.written, np.log(sums.total), np.nan)
        order = np.lexsort((sums.top_ids, -sums.top_logits))[:, :k]
        ids, best = (np.take_along_axis(values, order, 1) for values in (sums.top_ids, sums.top_logits))
        ids[~logits.written] = np.arange(k)
        top = Top(ids.astype(np.int32), (best - highest[:, None] - log_total[:, None]).astype(np.float32))
        return cls(logits, highest + log_total, top, log_total - sums.weighted / sums.total)

    @np.errstate(over="ignore", invalid="ignore")
    def at(self, ids: Ints) -> Floats:
        """The log-probs of those ids, a row of them per position. Another model's may be past the end."""
        size = self.logits.rows.shape[1]
        found = (self.logits.at(np.clip(ids, 0, size - 1)) - self.normaliser[:, None]).astype(np.float32)
        found[ids >= size] = np.nan
        return found


@dataclass(frozen=True)
class Gathered:
    """All that a score needs of a model's logits, which can then be freed."""

    logprob: Floats
    top: Top | None = None
    entropy: Floats | None = None
    at_students_top: Floats | None = None
    student_at_top: Floats | None = None

    @classmethod
    def of(cls, own: Reduced, student: Reduced | None, ids: Ints) -> "Gathered":
        """`student` is the one to set a teacher against."""
        logprob = own.at(ids[:, None])[:, 0]
        if not own.top.ids.size:
            return cls(logprob)
        crossed = (own.at(student.top.ids), student.at(own.top.ids)) if student else ()
        return cls(logprob, own.top, own.entropy, *crossed)

    def fields(self, student: "Gathered", ids: Ints) -> dict[str, Any]:
        """Those of a `Score`."""
        fields: dict[str, Any] = {"logprob": self.logprob}
        if self.top:
            fields |= {"top_ids": self.top.ids.ravel(), "top_logprob": self.top.logprob.ravel()}
            fields |= {"entropy": self.entropy, "entropy_exact": True}
            if self is student:
                fields |= students_fields(self.top, ids)
            elif student.top:
                fields |= fields_against(
                    student.top, self.top, ids, self.at_students_top, self.student_at_top
                )
        return fields

    @property
    def n_bytes(self) -> int:
        held = (self.logprob, *(self.top or ()), self.entropy, self.at_students_top, self.student_at_top)
        return sum(values.nbytes for values in held if values is not None)
