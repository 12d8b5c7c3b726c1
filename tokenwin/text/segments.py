"""Which part of a response each token belongs to."""

from collections.abc import Collection

import numpy as np

from tokenwin.text.answers import final_answer
from tokenwin.text.arrays import Ints, Mask
from tokenwin.text.formats import Span, openings, thinking

# A token's code is its index here. Runs store the codes, so only ever append.
SEGMENTS = ("response", "think", "answer", "stop", "tool")
RESPONSE, THINK, ANSWER, STOP, TOOL = range(len(SEGMENTS))


def segment_codes(data: bytes, byte_len: Ints, *, stopped: bool, starts_in_thinking: bool = False) -> Ints:
    """`stopped` says that the last token is the one that ended sampling."""
    ends = np.cumsum(byte_len, dtype=np.int64)
    starts = ends - byte_len
    codes = np.full(len(byte_len), RESPONSE, np.int8)

    def mark(span: Span, code: int) -> None:
        if span[0] < span[1]:
            codes[np.searchsorted(ends, span[0], "right") : np.searchsorted(starts, span[1])] = code

    stopped = stopped and len(codes) > 0
    body = data[: starts[-1]] if stopped else data
    thoughts = thinking(body, starts_in_thinking)
    for span in thoughts:
        mark(span, THINK)
    if answer := final_answer(body, thoughts):
        mark(answer, ANSWER)
    if stopped:
        codes[-1] = STOP
    return codes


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
