"""From the lists in a server's reply to arrays.

With the top 20, a reply holds over a million numbers. Where they are laid out as usual, they go from its text
to arrays without becoming Python objects. Any other layout is parsed in the ordinary way.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from tokenwin.backends.http import decode
from tokenwin.backends.protocol import RequestFailed
from tokenwin.errors import gist
from tokenwin.text.arrays import Floats, Ints

TokenId = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]

_BLOCK_BYTES = 1 << 19  # stays in the processor's cache
_ROW_END = re.compile(rb"\]\], ?")
_EMPTY = re.compile(rb"null|\[\s*\]")
_FIRST_ROW_IS_NULL = re.compile(rb"\[null, ?(?=\[)")


class _Cell(msgspec.Struct, array_like=True, gc=False):
    logprob: float | None
    id: TokenId


_Rows = list[list[_Cell] | None]


class Cells(NamedTuple):
    ids: Ints
    logprob: Floats


def float32s(values: Sequence[Any]) -> Floats:
    """None becomes NaN."""
    with np.errstate(over="ignore"):
        return np.array(values, np.float32)


def is_empty(listed: Any) -> bool:
    if isinstance(listed, msgspec.Raw):
        return _EMPTY.fullmatch(memoryview(listed)) is not None
    return not listed


def column(listed: Any) -> Cells:
    """From a list of [log-prob, id, text], as `msgspec.Raw` or parsed. A null list is empty."""
    if isinstance(listed, msgspec.Raw) and (usual := _usual_rows(memoryview(listed), None)):
        return Cells(usual.ids[0], usual.logprob[0])
    return _arrays(_parsed(listed, list[_Cell] | None) or [])


def table(listed: Any, k: int) -> Cells:
    """From a list of such lists, k long. The first is left out: it is for the token before those scored."""
    if not (isinstance(listed, msgspec.Raw) and (first := _FIRST_ROW_IS_NULL.match(memoryview(listed)))):
        return _any_rows((_parsed(listed, _Rows | None) or [])[1:], k)
    blocks = list(_blocks(memoryview(listed)[first.end() : -1], k))
    return Cells(np.concatenate([b.ids for b in blocks]), np.concatenate([b.logprob for b in blocks]))


def _blocks(text: memoryview, k: int) -> Iterator[Cells]:
    while text:
        cut = _ROW_END.search(text, _BLOCK_BYTES)
        end, rest = (cut.start() + 2, cut.end()) if cut else (len(text), len(text))
        if (cells := _usual_rows(text[:end], k)) is None:
            if b'"' in bytes(text[:end]):  # the cut may lie within a token's text
                end = rest = len(text)
            cells = _any_rows(decode(b"[%b]" % bytes(text[:end]), _Rows), k)
        yield cells
        text = text[rest:]


def _parsed(listed: Any, kind: Any) -> Any:
    if isinstance(listed, msgspec.Raw):
        return decode(bytes(listed), kind)
    try:
        return msgspec.convert(listed, kind)
    except msgspec.ValidationError as error:
        raise RequestFailed("wrong reply", f"{gist(error)}") from error


def _any_rows(rows: _Rows, k: int) -> Cells:
    """A null row is unscored."""
    if any(row and len(row) != k for row in rows):
        raise RequestFailed("wrong reply", f"a position does not list {k} tokens")
    unscored = [_Cell(None, 0)] * k
    ids, logprob = _arrays([cell for row in rows for cell in row or unscored])
    return Cells(ids.reshape(-1, k), logprob.reshape(-1, k))


def _arrays(cells: list[_Cell]) -> Cells:
    return Cells(np.array([cell.id for cell in cells], np.int32), float32s([cell.logprob for cell in cells]))


def _usual_rows(text: memoryview, k: int | None) -> Cells | None:
    """Reads `[[-0.5,17,null],[-1.5,4,null]],[[...]]`, or the same with a space after each comma.

    Every byte is either compared with that layout or read as part of a number, and anything else gives None.
    Without `k`, the text is one row.
    """
    data = np.frombuffer(text, np.uint8)
    commas = np.append(np.flatnonzero(data == ord(",")), len(data))
    k = k or len(commas) // 3
    if len(commas) < 3 or len(commas) % (3 * k) or not 8 < len(data) < 2**31 or commas[0] + 1 == len(data):
        return None
    comma = b", " if data[commas[0] + 1] == ord(" ") else b","
    after_logprob, after_id = commas[::3], commas[1::3]
    # From the end of one id to the next log-prob. A row's end has two more brackets.
    between, row_end = comma + b"null]" + comma + b"[", comma + b"null]]" + comma + b"[["
    starts = np.append(2, after_id[:-1] + len(between))
    starts[k::k] += 2
    ends = after_id.reshape(-1, k)
    if not (
        bytes(text[:2]) == b"[["
        and bytes(text[after_id[-1] :]) == comma + b"null]]"
        and _stands_at(data, ends[:, :-1], between)
        and _stands_at(data, ends[:-1, -1], row_end)
        and (comma == b"," or (data[after_logprob + 1] == ord(" ")).all())
        and (starts < after_logprob).all()
    ):
        return None
    is_null = np.flatnonzero(data[starts] == ord("n"))
    if (after_logprob[is_null] - starts[is_null] != 4).any():
        return None
    try:
        logprob = _numbers(text, starts, after_logprob, np.float32, is_null)
        ids = _numbers(text, after_logprob + len(comma), after_id, np.int32, is_null[:0])
    except pa.ArrowInvalid:
        return None
    logprob[is_null] = np.nan
    return Cells(ids.reshape(-1, k), logprob.reshape(-1, k)) if ids.min() >= 0 else None


def _stands_at(data: Any, places: Ints, expected: bytes) -> bool:
    if places.size == 0 or places.max() + len(expected) > len(data):
        return places.size == 0
    words = np.ndarray(len(data) - 7, np.uint64, data, strides=(1,))  # the 8 bytes from each place on
    offsets = {0, len(expected) - 8}
    return all((words[places + at] == np.frombuffer(expected, np.uint64, 1, at)).all() for at in offsets)


def _numbers(text: memoryview, starts: Ints, ends: Ints, dtype: type, skipped: Ints) -> Any:
    """Arrow reads them in place, as strings between which the rest of the text counts as null."""
    offsets = np.empty(2 * len(starts), np.int32)
    offsets[::2], offsets[1::2] = starts, ends
    valid = np.full(len(starts) // 4 + 1, 0b01010101, np.uint8)
    np.subtract.at(valid, skipped // 4, (1 << skipped % 4 * 2).astype(np.uint8))
    strings = pa.Array.from_buffers(
        pa.string(), len(offsets) - 1, [*map(pa.py_buffer, (valid, offsets, text))]
    )
    numbers = strings.cast(pa.from_numpy_dtype(dtype))
    return np.frombuffer(numbers.buffers()[1], dtype, len(strings))[::2].copy()
