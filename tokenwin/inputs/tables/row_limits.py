"""What every reader of rows gives, and the limits that they share."""

from collections.abc import Callable
from typing import Any

from tokenwin.errors import InputError

LazyRow = Callable[[], tuple[str, Any]]  # gives the row's place, for messages, and the row

MAX_ROW_BYTES = 1 << 28  # also for a JSON document, which is parsed whole
MAX_DEPTH = 100


def too_deep(where: str) -> InputError:
    return InputError(f"{where} is nested over the limit of {MAX_DEPTH} levels. Flatten or remove it.")


def check_depth(value: Any, where: str) -> None:
    """Deeper values would overflow the stack later, when they are rendered or saved."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        holders = [item for item in level if isinstance(item, (dict, list))]
        if not holders:
            return
        level = [
            item for holder in holders for item in (holder.values() if isinstance(holder, dict) else holder)
        ]
    raise too_deep(where)
