"""Read chat messages in the many layouts that data sets and logs use."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tokenwin.errors import InputError
from tokenwin.inputs.images.sources import inside
from tokenwin.inputs.rows.row import not_text
from tokenwin.inputs.tables.cells import is_chat, parsed_cell
from tokenwin.run.records import json_text
from tokenwin.text.messages import REASONING_KEYS, Image, Message, Part, Text, Thinking, ToolCall
from tokenwin.text.pictures import MARKER

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "ipython", "observation"), "tool"),
}
_READ = ("role", "from", "content", "value", "tool_calls", "function_call", "images", *REASONING_KEYS)
_STARTS_AS_CHAT = re.compile(r"""\s*\[\s*\{\s*['"](?:role|content|from)['"]""")
_MEDIA = ("audio", "video", "file", "document")


def as_messages(value: Any, where: str) -> Any:
    """Text is parsed only if it looks like a list of messages."""
    looks_so = isinstance(value, str) and re.match(
        r"""\s*\[\s*\{.*?['"](?:role|from)['"]""", value, re.DOTALL
    )
    return parsed_cell(value, where) if looks_so else value


def chat_in(value: Any, where: str) -> list[Message] | None:
    """None if the value is no list of messages, and spells none."""
    listed = as_messages(value, where)
    if isinstance(listed, str) and _STARTS_AS_CHAT.match(listed):
        raise InputError(
            f"{where} has text that starts as a list of messages but cannot be parsed. "
            "Write it as JSON, and check that a spreadsheet has not cut it short."
        )
    if not is_chat(listed):
        return None
    return [_message(message, f"{where}, message {i}") for i, message in enumerate(listed, start=1)]


def _message(given: Any, where: str) -> Message:
    # Parquet gives every message the fields of any, and a template may only test that one is defined.
    fields = {k: v for k, v in given.items() if v is not None} if isinstance(given, Mapping) else {}
    named = str(fields.get("role", fields.get("from"))).strip().lower()
    if (role := _ROLES.get(named)) is None:
        raise InputError(f"{where} has the role {named!r}, which is not one of {', '.join(_ROLES)}. Fix it.")
    if fields.get("audio"):
        raise not_text("audio", where)
    content = fields.get("content", fields.get("value", fields.get("refusal", "")))
    calls = parsed_cell(fields.get("tool_calls"), where) or []
    if call := parsed_cell(content, where) if named == "function_call" else fields.get("function_call"):
        calls = calls or [
            {"type": "function", "function": f} for f in (call if isinstance(call, list) else [call])
        ]
    if not isinstance(calls, list) or not all(map(_is_call, calls)):
        raise InputError(f"{where} has tool_calls that are not a list of calls. Fix or remove it.")
    parts = [] if named == "function_call" else list(_parts(content, role, where))
    if images := fields.get("images"):  # as Ollama has them
        parts = _with_images(parts, images if isinstance(images, list) else [images])
    if beside := next(filter(None, map(fields.get, REASONING_KEYS)), None):
        thought = Message(role, tuple(_parts(beside, role, where)))
        parts = [
            Thinking(thought.thinking + thought.text),
            *(p for p in parts if not isinstance(p, Thinking)),
        ]
    extras = {name: value for name, value in fields.items() if name not in _READ}
    return Message(role, (*parts, *map(ToolCall.of, calls)), extras, tuple(fields))


def _with_images(parts: list[Part], images: list[Any]) -> list[Part]:
    """Each at its marker, or else all before the text."""
    pieces = Message("user", tuple(parts)).text.split(MARKER)
    if len(pieces) != len(images) + 1:
        return [*map(Image, images), *parts]
    placed: list[Part] = [Text(pieces[0])]
    for image, text in zip(images, pieces[1:], strict=True):
        placed += [Image(image), Text(text)]
    return placed


def _is_call(call: Any) -> bool:
    return isinstance(call, Mapping) and isinstance(call.get("function") or call, Mapping)


def _parts(content: Any, role: str, where: str) -> Iterator[Part]:
    listed = content if isinstance(content, list) else [content]
    parts = [_part(part, where) for part in listed]
    is_result = None in parts or (listed is content and all(isinstance(part, str) for part in listed))
    if role == "tool" and is_result:  # a tool's own list or object, not parts of a text
        parts = [Text(json_text(content))]
    for given, part in zip(listed or [content], parts, strict=False):
        if part is None:
            kind = given.get("type") if isinstance(given, Mapping) else type(given).__name__
            raise InputError(f"{where} holds content of the unknown type {kind}. Give it as text.")
        yield part


def _part(part: Any, where: str) -> Part | None:
    if not isinstance(part, Mapping):
        return Text(part) if isinstance(part, str) else None
    filled = {key: value for key, value in part.items() if value is not None}
    kind = str(
        part.get("type")
        or ("text" if filled.keys() <= {"text"} and part.keys() <= {"type", "text", "image"} else None)
    )
    if "image" in kind or filled.keys() == {"image"}:
        return Image(None if inside(filled) is None else filled)
    if any(name in kind for name in _MEDIA):
        raise not_text(f"a part of type {kind}", where)
    text = next(
        (part[key] for key in (kind, "text", "value", "content") if isinstance(part.get(key), str)), None
    )
    if text is not None and kind in ("text", "input_text", "output_text", "refusal", *REASONING_KEYS):
        return Thinking(text) if kind in REASONING_KEYS else Text(text)
    return None
