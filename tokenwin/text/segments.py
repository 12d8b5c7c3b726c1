"""Which part of a response each token belongs to."""

from collections.abc import Collection
from itertools import pairwise

import numpy as np

from tokenwin.text.answers import final_answer
from tokenwin.text.arrays import Ints, Mask
from tokenwin.text.formats import Span, openings, thinking
from tokenwin.text.pieces import byte_offsets

# A token's code is its index here. Runs store the codes, so only ever append.
SEGMENTS = ("response", "think", "answer", "stop", "tool")
RESPONSE, THINK, ANSWER, STOP, TOOL = range(len(SEGMENTS))


def segment_codes(data: bytes, byte_len: Ints, *, stopped: bool, starts_in_thinking: bool = False) -> Ints:
    """`stopped` says that the last token is the one that ended sampling."""
    offsets = byte_offsets(byte_len)
    codes = np.full(len(byte_len), RESPONSE, np.int8)
    stopped = stopped and len(codes) > 0
    body = data[: offsets[-2]] if stopped else data
    thoughts = thinking(body, starts_in_thinking)
    for span in thoughts:
        codes[tokens_of(span, offsets)] = THINK
    if answer := final_answer(body, thoughts):
        codes[tokens_of(answer, offsets)] = ANSWER
    if stopped:
        codes[-1] = STOP
    return codes


def tokens_of(span: Span, offsets: Ints) -> slice:
    """The tokens that hold any of the span's bytes. `offsets` are as `byte_offsets` gives them."""
    if span[0] >= span[1]:
        return slice(0, 0)
    return slice(int(np.searchsorted(offsets, span[0], "right")) - 1, int(np.searchsorted(offsets, span[1])))


def with_answer(segment: Ints, tokens: slice) -> Ints:
    """A copy in which just these tokens are the answer."""
    codes = np.where(segment == ANSWER, RESPONSE, segment).astype(np.int8)
    codes[tokens][~np.isin(codes[tokens], (STOP, TOOL))] = ANSWER
    return codes


def unspoken(data: bytes, byte_len: Ints, segment: Ints) -> list[Span]:
    """Where no answer can be: thinking, tools' output and stop tokens."""
    offsets = byte_offsets(byte_len)
    edges = np.flatnonzero(np.diff(segment, prepend=-1, append=-1)).tolist()
    spans: list[Span] = []
    for first, last in pairwise(edges):
        start, end = int(offsets[first]), int(offsets[last])
        if segment[first] == THINK:  # to the byte, as one token may end a thought and begin the answer
            exact = thinking(data[start:end], first == 0 or segment[first - 1] == TOOL) or [(0, end - start)]
            spans.append((start + exact[0][0], start + exact[-1][1]))
        elif segment[first] in (STOP, TOOL):
            spans.append((start, end))
    return spans


def trajectory_codes(
    data: bytes,
    byte_len: Ints,
    ids: Ints,
    written: Mask,
    eos_ids: Collection[int],
    *,
    starts_in_thinking: bool = False,
) -> Ints:
    """For a response that the model wrote only in part. An EOS that ends any turn is a stop."""
    stops = written & ~np.append(written[1:], False) & np.isin(ids, list(eos_ids))
    # A box or a tag in a tool's output is not the model's. A template may open its thinking, though.
    text = np.frombuffer(data, np.uint8)
    own = np.repeat(written & ~stops, byte_len)
    for start, end in openings(data):
        own[start:end] |= own[end : end + 1].any()
    kept = np.where(own, text, np.uint8(ord("\n"))).tobytes()
    codes = segment_codes(kept, byte_len, stopped=False, starts_in_thinking=starts_in_thinking)
    codes[stops] = STOP
    codes[~written] = TOOL
    return codes
