"""Stand-ins for a response's logits, which are computed only if the logger keeps that response.

Each implements as much of a tensor's interface as `inputs/arrays/` uses.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

_MOST_VALUES = 1 << 25  # in any tensor that a projection makes


@dataclass(frozen=True)
class Deferred:
    shape: tuple[int, int]
    rows: Callable[[slice], Any]
    ndim = 2

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Any:
        return self.rows(rows)


def unscaled(logits: Any, temperature: float) -> Any:
    """Logits that were divided by the temperature, as they were before."""
    if temperature == 1:
        return logits
    return Deferred(logits.shape, lambda rows: logits[rows].float() * temperature)


def unscored(logits: Any) -> Deferred:
    """In the place of logits that mean nothing. Their log-probs are unknown."""
    return Deferred(logits.shape, lambda rows: np.full(len(logits), np.nan, np.float32)[rows])


@dataclass(frozen=True)
class Projected:
    """Hidden states and the head that makes logits of them. A long response's are never held whole."""

    hidden: Any
    weight: Any
    bias: Any
    scale: float
    softcap: float | None
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.hidden), len(self.weight)

    @property
    def device(self) -> Any:
        return self.hidden.device

    @property
    def dtype(self) -> Any:
        return self.hidden.dtype

    def __len__(self) -> int:
        return len(self.hidden)

    def detach(self) -> "Projected":
        return self

    def __getitem__(self, rows: slice) -> Any:
        import torch

        part = replace(self, hidden=self.hidden[rows])
        if len(part) * len(self.weight) > _MOST_VALUES:
            return part
        hidden, size = part.hidden.float(), max(_MOST_VALUES // self.weight.shape[1], 1)
        logits = torch.cat([hidden @ chunk.float().T for chunk in self.weight.split(size)], 1)
        return self._finished(logits, self.bias)

    def gather(self, axis: int, columns: Any) -> Any:
        import torch

        size = max(_MOST_VALUES // (columns.shape[1] * self.weight.shape[1]), 1)
        blocks = zip(self.hidden.split(size), columns.split(size), strict=True)
        logits = [(self.weight[ids].float() @ hidden.float()[:, :, None])[:, :, 0] for hidden, ids in blocks]
        return self._finished(torch.cat(logits), None if self.bias is None else self.bias[columns])

    def _finished(self, logits: Any, bias: Any) -> Any:
        logits = (logits if bias is None else logits.add_(bias)).mul_(self.scale)
        return logits if self.softcap is None else logits.div_(self.softcap).tanh_().mul_(self.softcap)
