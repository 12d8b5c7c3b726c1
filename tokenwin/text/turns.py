"""A response's turns: the stretches that the model wrote, with text of tools or users between them."""

import re

import numpy as np

from tokenwin.text import formats
from tokenwin.text.arrays import Ints, Mask
from tokenwin.text.pieces import byte_offsets
from tokenwin.text.segments import STOP, THINK, TOOL

# What a harness pastes into a response. The block of output counts only straight after a block of code.
_INLINE_TOOL = re.compile(
    r"((?<=```)\s{0,4}```output\n(?:(?!```output\n).)*?```\n?"
    r"|<(interpreter|information|tool_response)>(?:(?!<\2>).)*?</\2>)",
    re.DOTALL,
)


def between_tools(text: str) -> list[str]:
    """The model's words and the tools' by turns."""
    return [part for i, part in enumerate(_INLINE_TOOL.split(text)) if i % 3 < 2]


def turn_spans(segment: Ints) -> list[slice]:
    edges = np.flatnonzero(np.diff(segment != TOOL, prepend=False, append=False)).tolist()
    return [slice(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True)]


def turn_numbers(segment: Ints) -> Ints:
    """From 0. A tool's output counts with the turn that called it."""
    written = segment != TOOL
    numbers: Ints = np.maximum(np.cumsum(np.diff(written, prepend=False) & written, dtype=np.int32) - 1, 0)
    return numbers


def interleaved(pieces: list[Ints]) -> tuple[Ints, Mask]:
    """The ids joined, and which are the model's: those of the first piece, the third and so on."""
    return np.concatenate(pieces), np.repeat(np.arange(len(pieces)) % 2 == 0, [len(ids) for ids in pieces])


def own_words(data: bytes, byte_len: Ints, segment: Ints) -> bytes:
    """What the model wrote, without its EOS tokens, and with a line break between turns."""
    at = byte_offsets(byte_len)
    marks = formats.marks_in(data) or formats.THINK
    opening, closing = marks.opening.encode(), marks.closing.encode()
    texts, thinking = [], False
    for turn in turn_spans(segment):
        text = data[at[turn.start] : at[turn.stop - (segment[turn.stop - 1] == STOP)]]
        # A template may have opened this turn's thinking, which a grader could not tell.
        opened = turn.start and segment[turn.start] == THINK and not thinking
        texts.append(opening + text if opened and not text.startswith(opening) else text)
        thinking = segment[turn.stop - 1] == THINK and not text.endswith(closing)
    return b"\n".join(texts)
