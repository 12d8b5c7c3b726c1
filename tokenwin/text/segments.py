"""Which part of a response each token belongs to."""

import numpy as np

from tokenwin.text.answers import Span, final_answer, thinking
from tokenwin.text.arrays import Ints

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
