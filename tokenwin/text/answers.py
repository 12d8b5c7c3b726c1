"""Find the final answer in a response. Spans are byte offsets, end excluded."""

import re
from decimal import Decimal

from tokenwin.text.formats import Span

_BOX_PART = re.compile(rb"\\(?:boxed|fbox)\s{0,4}\{|\\[\\{}]|[{}]")
_VISIBLE = re.compile(rb"\S")
_ANSWER_LINE = re.compile(rb"(?im)^[ \t*#]{0,8}(?:final )?answer[ *]{0,4}:[\s*]{0,8}([^\s*].*)")


def boxes(data: bytes) -> list[Span]:
    r"""The content of every complete \boxed{} that holds something, in the order in which they close."""
    first = min((at for at in (data.find(b"\\boxed"), data.find(b"\\fbox")) if at >= 0), default=len(data))
    spans: list[Span] = []
    opened: list[int | None] = []
    for part in _BOX_PART.finditer(data, first):
        if part.group() == b"}":
            if opened and (start := opened.pop()) is not None:
                spans.append((start, part.start()))
        elif part.group() == b"{":
            opened.append(None)
        elif len(part.group()) > 2:
            opened.append(part.end())
    return [(start, end) for start, end in spans if _VISIBLE.search(data, start, end)]


def answer_lines(data: bytes) -> list[Span]:
    """What follows "Answer:" on every line that starts so."""
    if b"nswer" not in data and b"NSWER" not in data:  # far quicker than the pattern
        return []
    return [(m.start(1), m.start(1) + len(m.group(1).rstrip(b" \t\r*"))) for m in _ANSWER_LINE.finditer(data)]


def last_outside(spans: list[Span], thoughts: list[Span]) -> Span | None:
    remaining = list(thoughts)
    for start, end in reversed(spans):
        while remaining and remaining[-1][0] > start:
            remaining.pop()
        if not remaining or remaining[-1][1] <= start:
            return start, end
    return None


def final_answer(data: bytes, thoughts: list[Span]) -> Span | None:
    """The last box outside thinking, else the last "Answer:" line there."""
    return last_outside(boxes(data), thoughts) or last_outside(answer_lines(data), thoughts)


def number_label(number: float | str) -> str:
    """27.0 is 27, and 1e-05 is not Euler's number."""
    return format(Decimal(str(number)).normalize(), "f")
