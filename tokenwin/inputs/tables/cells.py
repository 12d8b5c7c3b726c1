"""What the readers of rows share: their types, their limits, and parsing a list that is held as text."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from tokenwin.json_lines import MAX_DEPTH, too_deep

LazyRow = Callable[[], tuple[str, Any]]  # gives the row's place, for messages, and the row

MAX_ROW_BYTES = 1 << 28  # also for a JSON document, which is parsed whole
_MAX_LITERAL = 1 << 20  # Python's parser takes some hundred times the memory of its text
# numpy prints no commas between items, and an array inside another as array([...], dtype=object).
_NUMPY = re.compile(
    r"""array(?=\()|,\s*dtype=[^)]{1,20}|('(?:[^'\\]|\\.)*'?|"(?:[^"\\]|\\.)*"?|[\w.}\])])(\s+(?=[-\w'"{\[]))?"""
)


class TextCells(dict[str, str]):
    """A row of a CSV file, whose values have lost their types."""

    delimiter = ","


def check_depth(value: Any, where: str) -> None:
    """Deeper values would overflow the stack later, when they are rendered or saved."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if not (holders := [item for item in level if isinstance(item, (dict, list))]):
            return
        level = [item for held in holders for item in (held.values() if isinstance(held, dict) else held)]
    raise too_deep(where)


def is_chat(value: Any) -> bool:
    """A list of messages, as OpenAI or ShareGPT writes them."""
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, Mapping) and ("role" in first or {"from", "value"} <= first.keys())


def parsed_cell(value: Any, where: str) -> Any:
    """The list or object that a text spells, as JSON or as Python prints it. Anything else stays."""
    if not isinstance(value, str) or (text := value.strip())[:1] + text[-1:] not in ("[]", "{}"):
        return value
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        parsed = _literal(text) if len(text) <= _MAX_LITERAL else None
    check_depth(parsed, where)
    return parsed if isinstance(parsed, list | dict) else value


def _literal(text: str) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # an unknown escape: Python did not print this
            return ast.literal_eval(_NUMPY.sub(lambda found: (found[1] or "") + "," * bool(found[2]), text))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
