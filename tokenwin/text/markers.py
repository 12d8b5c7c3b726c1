"""Messages whose text has a marker for each image, and the lists of parts that chat templates want."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tokenwin.text.messages import MessageDict
from tokenwin.text.pictures import MARKER

IMAGE_PART = {"type": "image"}
# With the line break or space that set it apart from the text, but never all that lies between two words.
_ALONE = re.compile(rf"(?:^|(?<=\s)){MARKER}[ \n]?|[ \n]?{MARKER}\Z|{MARKER}")


def count_markers(messages: Sequence[MessageDict]) -> int:
    return sum(message["content"].count(MARKER) for message in messages)


def with_markers(messages: Sequence[MessageDict], wanted: int) -> list[MessageDict]:
    """More go after the last one, or else at the start of the last user message. The last ones are cut."""
    result, left = [dict(message) for message in messages], wanted
    for message in result:
        *before, last = message["content"].split(MARKER, left)
        left -= len(before)
        message["content"] = MARKER.join([*before, _without_markers(last)])
    if left and (marked := [message for message in result if MARKER in message["content"]]):
        start, _, end = marked[-1]["content"].rpartition(MARKER)
        marked[-1]["content"] = start + MARKER * (left + 1) + end
    elif left:
        asking = next((message for message in reversed(result) if message["role"] == "user"), result[-1])
        asking["content"] = MARKER * left + asking["content"]
    return result


def as_parts(messages: Sequence[MessageDict]) -> list[MessageDict]:
    """For a prompt with images. In any other, a marker is only text."""
    return [m | {"content": _parts(m["content"])} if MARKER in m["content"] else m for m in messages]


def has_parts(messages: Sequence[Mapping[str, Any]]) -> bool:
    return any(isinstance(message.get("content"), list) for message in messages)


def all_as_parts(messages: Sequence[MessageDict]) -> list[MessageDict]:
    """For a template that takes nothing else."""
    return [
        m | {"content": [{"type": "text", "text": m["content"]}]} if isinstance(m.get("content"), str) else m
        for m in messages
    ]


def _without_markers(text: str) -> str:
    while MARKER in text:
        text = _ALONE.sub("", text, count=1)
    return text


def _parts(text: str) -> list[dict[str, str]]:
    pieces = filter(None, re.split(f"({MARKER})", text))
    return [dict(IMAGE_PART) if piece == MARKER else {"type": "text", "text": piece} for piece in pieces]
