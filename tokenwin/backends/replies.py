"""From the lists in a server's reply to arrays."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np

from tokenwin.backends.protocol import RequestFailed
from tokenwin.text.arrays import Floats, Ints

TokenId = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


def float32s(values: Sequence[Any]) -> Floats:
    """None becomes NaN."""
    with np.errstate(over="ignore"):
        return np.array(values, np.float32)


def table(rows: Sequence[Any], k: int) -> tuple[Ints, Floats]:
    """Rows of k (log-prob, id) each, as ids and log-probs. A null row is unscored."""
    if any(row and len(row) != k for row in rows):
        raise RequestFailed("wrong reply", f"a position does not list {k} tokens")
    cells = [cell for row in rows for cell in row or [(None, 0)] * k]
    ids = np.array([cell[1] for cell in cells], np.int32)
    return ids.reshape(-1, k), float32s([cell[0] for cell in cells]).reshape(-1, k)
