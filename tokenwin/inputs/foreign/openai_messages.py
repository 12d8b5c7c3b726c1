"""Chat messages in OpenAI's format, brought to the one form that chat templates read."""

from typing import Any

from tokenwin.errors import InputError
from tokenwin.inputs.media import not_text
from tokenwin.inputs.tables.spelled import listed
from tokenwin.run.records import json_text
from tokenwin.text.messages import REASONING_KEYS, MessageDict

_ROLES = {"system": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
_ROLES |= {"developer": "system", "function": "tool"}
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_MEDIA = ("image", "audio", "video", "file", "document")


def are_messages(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict) and "role" in value[0]


def normalised(messages: Any, where: str) -> list[MessageDict]:
    if not isinstance(messages, list):
        raise InputError(f"{where} holds no list of messages. Mend or remove it.")
    return [_message(message, f"{where}, message {i}") for i, message in enumerate(messages, start=1)]


def _message(given: Any, where: str) -> MessageDict:
    role = given.get("role") if isinstance(given, dict) else None
    if str(role).lower() not in _ROLES:
        raise InputError(f"{where} has the role {role!r}, which is none of {', '.join(_ROLES)}. Mend it.")
    message = {key: value for key, value in given.items() if value is not None}
    message["role"] = _ROLES[str(role).lower()]
    for key in ("images", "audio"):
        if message.get(key):
            raise not_text(key, where)
    content = message.get("content", message.get("refusal", ""))
    message["content"], inside = _texts(content, message["role"], where)
    beside = [_texts(message.pop(key), "assistant", where) for key in REASONING_KEYS if key in message]
    # Never an empty one, with which Qwen3's template would miss thinking that is inline.
    if reasoning := next(filter(None, (*map("".join, beside), inside)), None):
        message["reasoning_content"] = reasoning
    calls = listed(message.pop("tool_calls", None))
    if not calls and "function_call" in message:
        calls = [{"type": "function", "function": message.pop("function_call")}]
    if calls:
        if not isinstance(calls, list) or not all(map(_is_call, calls)):
            raise InputError(f"{where} has tool_calls that are not a list of calls. Mend or remove it.")
        message["tool_calls"] = calls
    return message


def _is_call(call: Any) -> bool:
    return isinstance(call, dict) and isinstance(call.get("function") or call, dict)


def _texts(content: Any, role: str, where: str) -> tuple[str, str]:
    """The text, and the reasoning among its parts."""
    if isinstance(content, str):
        return content, ""
    texts, thoughts = [], []
    for part in content if isinstance(content, list) else [content]:
        kind = str(part.get("type")) if isinstance(part, dict) else type(part).__name__
        if isinstance(part, str):
            texts.append(part)
        elif kind in _TEXT_PARTS and isinstance(text := part.get("text", part.get(kind)), str):
            texts.append(text)
        elif kind in REASONING_KEYS and isinstance(text := part.get(kind) or part.get("text"), str):
            thoughts.append(text)
        elif any(name in kind for name in _MEDIA):
            raise not_text(f"a part of type {kind}", where)
        elif role != "tool":
            raise InputError(f"{where} holds content of the unknown type {kind}. Give it as text.")
        else:
            return json_text(content), ""
    if role == "tool" and isinstance(content, list) and all(isinstance(part, str) for part in content):
        return json_text(content), ""  # a tool's result, not parts of a text
    return "".join(texts), "".join(thoughts)
