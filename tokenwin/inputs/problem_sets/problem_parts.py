"""A problem's messages, label, solution and tools, from the many ways in which data sets spell them."""

import re
from collections.abc import Mapping
from typing import Any

from tokenwin.errors import InputError
from tokenwin.inputs.tables.spelled import structure
from tokenwin.text.answers import boxes, number_label

_ROLES = ("system", "user", "assistant", "tool")
_SPELLED_MESSAGES = re.compile(r"""\s*\[\s*\{\s*['"](?:role|content)['"]""")
_SPELLED_ITEM = re.compile(r"""\[\s*(['"]).*\1\s*\]""")
_BOX_START = re.compile(r"\W{0,20}(?:boxed|fbox)\s*\{")
_FLOAT = re.compile(r"-?(?:\d{1,20}\.0+|\d(?:\.\d{1,20})?[eE][-+]\d\d)")
# The typographic minus and full-width digits. NFKC would also turn a square into a plain 2.
_AS_ASCII = {0x2212: "-"} | {0xFF10 + digit: str(digit) for digit in range(10)}
_EMPTY_CELLS = ("nan", "NaN", "null", "NULL", "NA", "N/A", "#N/A", "<NA>", "\\N")


def messages(prompt: Any, where: str) -> list[dict[str, Any]]:
    if isinstance(prompt, str):
        if not _SPELLED_MESSAGES.match(prompt):
            return [{"role": "user", "content": prompt}]
        if (prompt := structure(prompt, where)) is None:
            raise InputError(
                f"{where} has a prompt that starts as a list of messages but cannot be parsed. "
                "Write it as JSON, and check that a spreadsheet has not cut it short."
            )
    if not isinstance(prompt, list) or not all(
        isinstance(m, Mapping) and m.get("role") in _ROLES for m in prompt
    ):
        raise InputError(
            f"{where} has a prompt that is neither text nor a list of messages whose roles are among "
            f"{', '.join(_ROLES)}. Name the right column with --input-key."
        )
    # Parquet gives every message the fields of any, and a template may only test that one is defined.
    found = [
        {name: value for name, value in m.items() if value is not None} | {"content": _content(m, where)}
        for m in prompt
    ]
    if not any(m["role"] == "user" for m in found) or found[-1]["role"] == "assistant":
        raise InputError(
            f"{where} must hold a user message, and must not end with the assistant's reply. "
            "Name another column with --input-key, or score the replies with --rollouts."
        )
    return found


def _content(message: Mapping[str, Any], where: str) -> str:
    """Plain text, since some chat templates silently drop a list of parts."""
    content: Any = message.get("content")
    content = content.tolist() if hasattr(content, "tolist") else content
    if not message.get("images"):
        if content is None or isinstance(content, str):
            return content or ""
        if isinstance(content, list) and all(
            isinstance(part, Mapping) and isinstance(part.get("text"), str) for part in content
        ):
            return "".join(part["text"] for part in content)
    raise InputError(f"{where} has a message that is not text, such as an image. Only text can be scored.")


def tools(value: Any, where: str) -> list[Any]:
    listed = structure(value, where) if isinstance(value, str) else value
    if isinstance(listed, list):
        listed = [structure(tool, where) if isinstance(tool, str) else tool for tool in listed]
        if all(isinstance(tool, Mapping) for tool in listed):
            return listed
    raise InputError(f"{where} has 'tools' that are not a list of definitions. Mend or rename that column.")


def label(value: Any, where: str) -> str | None:
    if isinstance(value, str) and _SPELLED_ITEM.fullmatch(value.strip()):  # ["7"], never the interval [0, 1]
        value = structure(value, where) or value
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    if isinstance(value, list | Mapping):
        raise InputError(
            f"{where} has several values as its answer. Name a column with one, with --answer-key."
        )
    if isinstance(value, float):
        return number_label(value)
    return None if value is None else str(value).strip().translate(_AS_ASCII)


def cell_label(text: str, where: str) -> str | None:
    """What a number, a list of one number or a null was before it became a CSV's text."""
    if text.startswith("[") and isinstance(items := structure(text, where), list) and len(items) == 1:
        return label(items, where)
    return None if text in _EMPTY_CELLS else number_label(text) if _FLOAT.fullmatch(text) else text


def may_have_decimal_comma(text: str) -> bool:
    return bool(re.fullmatch(r"-?\d+(?:\.\d{3})*,\d+", text))


def may_be_negative(text: str) -> bool:
    """As accountants write it."""
    return bool(re.fullmatch(r"\([\d.]+\)|[\d.]+-", text))


def has_thousands(text: str) -> bool:
    return bool(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text))


def solution(value: Any) -> str:
    return "\n\n".join(map(str, value)) if isinstance(value, list) else str(value)


def final_label(text: str) -> str | None:
    """The label that ends a worked answer: after GSM8K's "####" on the last line, or in the last box."""
    _, marker, marked = text.strip().rpartition("\n")[2].rpartition("####")
    data = (marked if marker else text).encode()
    if spans := boxes(data):
        return data[slice(*spans[-1])].decode().strip()
    return marked.strip() if marker else None


def is_bare_box(text: str) -> bool:
    if not _BOX_START.match(text) or not (spans := boxes(data := text.encode())):
        return False
    start, end = spans[-1]
    return bool(_BOX_START.fullmatch(data[:start].decode())) and not re.search(r"\w", data[end:].decode())
