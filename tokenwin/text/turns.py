"""A response's turns: the stretches that the model wrote, with text of tools or users between them."""

import numpy as np

from tokenwin.text.arrays import Ints
from tokenwin.text.segments import TOOL


def turn_spans(segment: Ints) -> list[slice]:
    edges = np.flatnonzero(np.diff(segment != TOOL, prepend=False, append=False)).tolist()
    return [slice(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True)]


def turn_numbers(segment: Ints) -> Ints:
    """From 0. A tool's output counts with the turn that called it."""
    written = segment != TOOL
    numbers: Ints = np.maximum(np.cumsum(np.diff(written, prepend=False) & written, dtype=np.int32) - 1, 0)
    return numbers
