"""Find the answer that a response marks as final. Spans are byte offsets, end excluded."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal

from tokenwin.text.formats import Span

Marker = Callable[[bytes], Span | None]
"""One way to mark an answer. It finds the last answer that is marked so."""

_BOX_PART = re.compile(rb"\\(?:boxed|fbox)\s{0,4}\{|\\[\\{}]|[{}]")
_VISIBLE = re.compile(rb"\S")
_BETWEEN_BOXES = re.compile(
    rb"\}(?:[ $*]|\\[() ,;]|\\q?quad|\\text\{){0,9}(?:,|,? ?and\b|,? ?or\b(?:[ $}]{0,4}[a-z] ?=)?)"
    rb"(?:[ $*}]|\\[() ,;]|\\q?quad|maybe|possibly){0,9}\\boxed\{"
)
# Special tokens, and the header of gpt-oss's reply, are no part of what a response says.
_SPECIAL = re.compile(
    rb"<(?!\|\w{1,8}_of_(?:box|solution|answer))"  # a prompt may demand these as markers
    rb"(?:\|(?:start|channel)\|>[^\n]{0,80}?<\|message\|>|(?:\||\xef\xbd\x9c)[^<>\s]{1,40}>|\w{1,20}\|>"
    rb"|end_of_turn>|eos>|/s>)"
)
# After a marker: the rest of its line, or the display or line that it leads up to.
_STATEMENT = re.compile(
    rb"[\s*:]{0,16}(?:[^\n]{1,200}:[ *]{0,4}\n\s{0,8}(?=\S))?"
    rb"(?:```\w{0,9}\n|(?<=\n)[->] (?![^\n]{0,2000}\n[->] )\*{0,2})?"  # a code block, bullet or quote
    rb"(\\\[.{1,1000}?\\\]|\$\$.{1,1000}?\$\$|[^\s*:][^\n]{0,2000})",
    re.DOTALL,
)
_SENTENCE_END = re.compile(
    rb"(?<!\b(?:St|Mr|Ms|Dr|Mt|Jr|vs|sq|Rs))(?<!\.[a-zA-Z])(?<! [A-Z](?=\. [A-Z][a-z]))(?<!\\right)"
    rb"\.[*\"]{0,2}\s(?!\s{0,4}[Oo]r\b)"
)
_ANSWER_LINE = re.compile(
    rb"(?im)(?:^[ \t*#>-]{0,8}(?:(?:the |my )?(?:final|correct) )?|(?<=[.!] )\*{0,2}(?:final )?|\bfinal )"
    rb"answer(?:[ *]{0,4}:|(?<=final answer)[ *]{0,4}$)"
)
_ANSWER_PHRASE = re.compile(
    rb"(?i)(?<!other )(?<!wrong )(?<!if the )(?<!whether the )"
    rb"\b(?:answer(?: to (?:the|this|your) (?:\w{1,20} )?(?:question|problem))?"
    rb"|(?:correct|right|best) (?:option|choice))\*{0,2} (?:is|would be|should be|must be|will be)\b"
    rb"(?:,? (?:therefore|thus|indeed|simply|then|just|clearly)\b,?)?"
    rb"(?! (?:(?:in)?correct|right|wrong|reasonable|consistent|helpful|in the|an integer|a number"
    rb"|\w{3,12}ed (?:by|as|in|to|with|from))\b)"
)
_HASHES = re.compile(rb"####(?<!#####)(?!#)")  # a pattern that starts with plain text is found quickly
# Markdown's headings have the same mark, so other text counts only on the last line.
_AFTER_HASHES = re.compile(rb"[ \t]{0,8}(?:[-$\d][\d,./%$]{0,40}[ \t\r]{0,8}\n|[^\n]{1,200}\s*\Z)")
_ANSWER_FIELD = re.compile(rb'"(?:final_)?answer"\s{0,4}:\s{0,4}(?:"([^"\n]{1,500})"|([-\w.+]{1,50}))')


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


def box(data: bytes) -> Span | None:
    """Boxes that are joined by a comma, "and" or "or" are one answer: a list, or a hedge."""
    if not (spans := boxes(data)):
        return None
    start, end = last = spans.pop()
    while spans and _BETWEEN_BOXES.fullmatch(data, spans[-1][1], start):
        if data[slice(*spans[-1])] == data[slice(*last)]:
            break
        start = spans.pop()[0]
    if start != last[0]:
        return max(data.rfind(b"\\", 0, start), 0), end + 1
    content = data[start:end]
    return end - len(content.lstrip()), start + len(content.rstrip())


def answer_line(data: bytes) -> Span | None:
    return _last_statement(data, _near_answer(_ANSWER_LINE, data))


def answer_phrase(data: bytes) -> Span | None:
    """What follows "the answer is", to the end of its sentence."""
    if (span := _last_statement(data, _near_answer(_ANSWER_PHRASE, data))) is None:
        return None
    return first_sentence(data, span)


def first_sentence(data: bytes, span: Span) -> Span | None:
    end = _SENTENCE_END.search(data[slice(*span)])
    return trimmed(data, span[0], span[0] + end.start()) if end else span


def hashes(data: bytes) -> Span | None:
    return _last_statement(data, (m for m in _HASHES.finditer(data) if _AFTER_HASHES.match(data, m.end())))


def answer_field(data: bytes) -> Span | None:
    fields = list(_ANSWER_FIELD.finditer(data))
    return fields[-1].span(fields[-1].lastindex or 0) if fields else None


def after(prefix: str) -> Marker:
    pattern = re.compile(rb"(?i)" + rb"\b" * prefix[0].isalnum() + _loosely(prefix))
    return lambda data: _last_statement(data, pattern.finditer(data))


def between(opening: str, closing: str) -> Marker:
    def find(data: bytes) -> Span | None:
        end = data.rfind(closing.encode())
        if (start := data.rfind(opening.encode(), 0, max(end, 0))) < 0:
            return None
        start += len(opening.encode())
        return trimmed(data, start, data.find(closing.encode(), start))

    return find


answer_tags = between("<answer>", "</answer>")
MARKERS = (box, answer_tags, answer_line, hashes, answer_field, answer_phrase)  # the surest first


def marked_answer(said: bytes, markers: Sequence[Marker] = MARKERS) -> Span | None:
    """The last answer of the first of `markers` that the response uses."""
    for marker in markers:
        if span := marker(said):
            inner = None if marker is box else box(said[slice(*span)])
            return (span[0] + inner[0], span[0] + inner[1]) if inner else span
    return None


def final_answer(data: bytes, thoughts: list[Span]) -> Span | None:
    """The marked answer outside thinking."""
    return marked_answer(without(data, thoughts))


def without(data: bytes, hidden: Iterable[Span]) -> bytes:
    """With line breaks in place of `hidden` and of special tokens, so that offsets still hold."""
    kept = bytearray(data)
    for start, end in hidden:
        kept[start:end] = b"\n" * (end - start)
    return _SPECIAL.sub(lambda token: b"\n" * len(token[0]), bytes(kept))


def trimmed(data: bytes, start: int, end: int) -> Span | None:
    """Without the white space, Markdown and full stop around it. None if nothing is left."""
    text = data[start:end].lstrip(b" \t\r\n*")
    start = end - len(text)
    text = text.rstrip(b" \t\r\n*")
    if not text.endswith(b"\\right."):
        text = text.removesuffix(b".").rstrip(b" *")
    return (start, start + len(text)) if text else None


def number_label(number: float | str) -> str:
    """27.0 is 27, and 1e-05 is not Euler's number."""
    return format(Decimal(str(number)).normalize(), "f")


def _near_answer(pattern: re.Pattern[bytes], data: bytes) -> Iterator[re.Match[bytes]]:
    """The matches, sought only around their key words, which is far quicker in a long response."""
    searched, lower = 0, data.lower()
    words = (found for word in (b"answer", b"option", b"choice") for found in re.finditer(word, lower))
    for word in sorted(words, key=re.Match.start):
        match = pattern.search(data, max(word.start() - 32, searched), word.end() + 120)
        if match and match.start() <= word.start():
            searched = match.end()
            yield match


def _last_statement(data: bytes, marks: Iterable[re.Match[bytes]]) -> Span | None:
    for mark in reversed(list(marks)):
        stated = _STATEMENT.match(data, mark.end())
        if stated and (span := trimmed(data, *stated.span(1))):
            text = data[slice(*span)]
            if b"\\boxed" not in text or boxes(text):  # an empty box states nothing
                return span
    return None


def _loosely(prefix: str) -> bytes:
    """Models like to put a marker's words in bold."""
    return re.escape(prefix.encode()).replace(b":", rb"\*{0,2}:")
