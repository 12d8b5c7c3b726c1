"""Extract a response's final answer: the span that is graded, and shown as its `answer` segment."""

import re
from collections.abc import Callable

from tokenwin.run.problem import Problem
from tokenwin.scoring.grading import sentences
from tokenwin.scoring.grading.answer_format import chosen_marker, demanded_markers
from tokenwin.scoring.grading.labels import Kind, Label, read_label
from tokenwin.text.answers import MARKERS, answer_line, answer_phrase, marked_answer, without
from tokenwin.text.formats import Span, thinking

_LONGEST = 4000  # bytes of prose that are read for an answer
_BOXED_SENTENCE = re.compile(rb"(?:\\text\w{0,2}\{)?[A-Z][a-z]+ [a-z]{2}")
_RETRACTION = re.compile(
    rb"\b(?:[Tt]hat(?:'s| is| was) (?:wrong|incorrect)|I made an? (?:mistake|error)"
    rb"|(?:Wait|Hmm|Actually), no\b|Correction:)"
)
_EMPTY_MARKUP = re.compile(rb"</?[a-z_]{3,30}>|\\boxed\{ ?\}")


def find_answer(
    data: bytes, unspoken: list[Span], problem: Problem, answer_format: str, *, cut: bool
) -> Span | None:
    """`unspoken` is thinking, tools' output and stop tokens. `cut` says that the length limit ended it."""
    said, label = without(data, unspoken), read_label(problem)
    chosen = chosen_marker(problem, answer_format)
    markers = [chosen] if chosen else [*demanded_markers(problem), *MARKERS]
    span = marked_answer(said, markers)
    if label is None or not label.kind.is_gradable:
        return span
    if span and not chosen and (retraction := _RETRACTION.search(said, span[1])):
        span = marked_answer(without(said, [(0, retraction.end())]), markers) or span
    if cut and span and span[1] == len(data) and span == answer_phrase(said) != answer_line(said):
        return None  # "the answer is 1" may have gone on to say 12
    if span is not None:
        is_boxed = said[: span[0]].rstrip().endswith((b"boxed{", b"fbox{"))
        if label.kind is Kind.NUMBER and not is_boxed and not re.search(rb"\d", said[slice(*span)]):
            # A reply may open with "Answer: Let us see", and mark its answer further on.
            span = marked_answer(without(said, [(0, span[1])]), markers) or span
        is_sentence = label.kind is Kind.NUMBER and _BOXED_SENTENCE.match(said, span[0])
        if span[1] - span[0] > _LONGEST or (is_boxed and not is_sentence):
            return span
        return _within(said, span, sentences.core_of_marked, label) or span
    if chosen or cut:  # the last number of a text that was cut off is no answer
        return None
    said = _EMPTY_MARKUP.sub(lambda tag: b"\n" * len(tag[0]), said)
    end = len(said.rstrip())
    if any(stop > end for _, stop in thinking(data[: unspoken[-1][1]] if unspoken else b"")[-1:]):
        return None  # it ends in thought
    start = max([end - _LONGEST, 0, *(stop for _, stop in unspoken if stop <= end)])
    return _within(said, (start, end), sentences.unmarked, label)


def _within(said: bytes, span: Span, find: Callable[[str, Label], Span | None], label: Label) -> Span | None:
    """`find` counts characters, and spans count bytes."""
    text = said[slice(*span)].decode(errors="surrogateescape")
    if (found := find(text, label)) is None:
        return None
    start, end = (span[0] + len(text[:at].encode(errors="surrogateescape")) for at in found)
    return (start, end) if start < end else None
