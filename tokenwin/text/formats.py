"""How each family of models marks its thinking."""

import re

Span = tuple[int, int]  # byte offsets, end excluded

_OPEN, _CLOSE = b"<think>", b"</think>"
_THINK_TAG = re.compile(rb"</?think>")


def opens_thinking(prompt: str) -> bool:
    """Some chat templates end the prompt inside a think block."""
    return prompt.rstrip().endswith(_OPEN.decode())


def thinking(data: bytes, starts_inside: bool = False) -> list[Span]:
    """Think blocks with their tags. One that is never closed runs to the end."""
    spans: list[Span] = []
    start = 0 if starts_inside else None
    for tag in _THINK_TAG.finditer(data):
        if tag.group() == _OPEN:
            start = tag.start() if start is None else start
        elif start is not None or not spans:  # a first tag that closes: the prompt opened it
            spans.append((start or 0, tag.end()))
            start = None
    return spans if start is None else [*spans, (start, len(data))]


def openings(data: bytes) -> list[Span]:
    """Each mark that opens thinking, with the white space after it."""
    return [tag.span() for tag in re.finditer(rb"<think>\s*", data)]


def is_empty_thinking(text: str) -> bool:
    """What a template writes after the assistant's header to turn thinking off."""
    return re.fullmatch(r"\s*<think>\s*</think>\s*", text) is not None


def is_only_opening(text: str) -> bool:
    return text.strip() == _OPEN.decode()


def without_empty_thinking(reply: str) -> str:
    return re.sub(r"\A\s*<think>\s*</think>\s*", "", reply)
