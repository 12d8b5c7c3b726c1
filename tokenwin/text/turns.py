"""A response's turns: the stretches that the model wrote, with text of tools or users between them."""

import numpy as np

from tokenwin.text.arrays import Ints, Mask
from tokenwin.text.pieces import byte_offsets
from tokenwin.text.segments import STOP, THINK, TOOL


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
    texts, thinking = [], False
    for turn in turn_spans(segment):
        text = data[at[turn.start] : at[turn.stop - (segment[turn.stop - 1] == STOP)]]
        # A template may have opened this turn's thinking, which a grader could not tell.
        opened = turn.start and segment[turn.start] == THINK and not thinking
        texts.append(b"<think>" + text if opened and not text.startswith(b"<think>") else text)
        thinking = segment[turn.stop - 1] == THINK and not text.endswith(b"</think>")
    return b"\n".join(texts)
