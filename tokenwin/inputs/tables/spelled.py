"""Lists and objects that a cell holds as text, spelled as JSON or as Python prints them."""

import ast
import json
import warnings
from typing import Any

from tokenwin.inputs.tables.row_limits import check_depth

_MAX_LITERAL = 1 << 20  # Python's parser takes some hundred times the memory of its text


def structure(text: str, where: str) -> Any:
    """The list or object that `text` spells. Otherwise None."""
    value = _parsed(text)
    check_depth(value, where)
    return value if isinstance(value, list | dict) else None


def listed(value: Any) -> Any:
    """The list that `value` spells. Anything else stays as it is."""
    parsed = _parsed(value) if isinstance(value, str) else None
    return parsed if isinstance(parsed, list) else value


def _parsed(text: str) -> Any:
    text = text.strip()
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        if len(text) > _MAX_LITERAL:
            return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # an unknown escape: Python did not print this
            return ast.literal_eval(text.replace("}\n {", "}, {"))  # numpy prints no commas
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
