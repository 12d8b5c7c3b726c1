"""The one reader of JSON and JSONL. It takes them as Python jobs leave them: with bare NaN, or cut short."""

import json
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from tokenwin import files
from tokenwin.errors import InputError, gist, warn

T = TypeVar("T")

MAX_DEPTH = 100

_LONG_LINE = 1 << 16  # bytes, past which a search for a word takes longer than `strict_json`
_STRINGS = re.compile(rb'(?:"[^"\\]*(?:\\.[^"\\]*)*"[ ,:]*){1,1000}')


class CutLine(InputError):
    """A line that starts as an object and does not end as one."""

    def __init__(self, message: str, where: str) -> None:
        super().__init__(message)
        self.where = where


def rows(path: Path, shape: type[T]) -> Iterator[T]:
    """Each line of a log as a `shape`."""
    return until_cut(partial(parse, line, path, number, shape) for number, line in files.lines(path))


def until_cut(rows: Iterator[Callable[[], T]]) -> Iterator[T]:
    """A log's end that a killed job cut off is left out, with a warning."""
    cut: CutLine | None = None
    try:
        for row in rows:
            if cut:  # it was not the last line
                raise cut
            try:
                yield row()
            except CutLine as error:
                cut = error
    except files.CutShort as error:
        if cut:
            raise cut from None
        warn(f"{error} A killed job leaves such a file. The rest is left out.")
    if cut:
        warn(f"{cut.where} is cut off, which happens when a job is killed. That last line is left out.")


def parse(data: bytes, path: Path, line: int, shape: Any = Any, *, several: bool = False) -> Any:
    """The value that starts on this line of the file, or a list of `several`, as jq prints them."""
    if (len(data) > _LONG_LINE and not several) or b"NaN" in data or b"Infinity" in data:
        data = strict_json(data)
    try:
        return _decoder(shape).decode_lines(data) if several else _decoder(shape).decode(data)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}, line {line} is damaged: {gist(error)}. Fix or remove it.") from error
    except RecursionError as error:
        raise too_deep(f"{path}, line {line}") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        further, fault = _fault(data, gist(error))
        where = f"{path}, line {line + further}"
        ended = data.endswith(b"\n") and data.rstrip().endswith(b"}")
        if not several and not ended and data.lstrip().startswith(b"{"):
            raise CutLine(f"{where} {fault}.", where) from error
        raise InputError(f"{where} {fault}.") from error


def too_deep(where: str) -> InputError:
    return InputError(f"{where} is nested over the limit of {MAX_DEPTH} levels. Flatten or remove it.")


def strict_json(line: bytes) -> bytes:
    """Outside strings, NaN and Infinity become null, and -Infinity "-inf".

    The long lists of numbers are only searched for single bytes, which is many times quicker than
    a pattern or Python's own parser.
    """
    parts, at, changed = [], 0, False
    view = memoryview(line)
    while at < len(line):
        quote = line.find(b'"', at)
        end = len(line) if quote < 0 else quote
        bare: bytes | memoryview = view[at:end]
        if line.find(b"N", at, end) >= 0:
            bare, changed = bytes(bare).replace(b"NaN", b"null"), True
        if line.find(b"I", at, end) >= 0:
            bare, changed = bytes(bare).replace(b"-Infinity", b'"-inf"').replace(b"Infinity", b"null"), True
        strings = _STRINGS.match(line, end)
        at = strings.end() if strings else len(line)
        parts += [bare, view[end:at]]
    return b"".join(parts) if changed else line


@cache
def _decoder(shape: Any) -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(shape, strict=False)  # reads "-inf" as a float


def _fault(data: bytes, otherwise: str) -> tuple[int, str]:
    """How many lines down it is, and what. Python's parser is slower than msgspec's, but says more."""
    try:
        text, at = data.decode().rstrip(), 0
        while at < len(text):
            start = len(text) - len(text[at:].lstrip())
            value, at = json.JSONDecoder().raw_decode(text, start)
            json.dumps(value, ensure_ascii=False).encode()
    except UnicodeDecodeError as error:
        return data.count(b"\n", 0, error.start), "is not valid UTF-8 text. Save the file as UTF-8"
    except UnicodeEncodeError as error:
        half = f"\\u{ord(error.object[error.start]):04x}"
        above = text.count("\n", 0, text.lower().find(half, start))
        return (
            above,
            f"holds the escape {half}, which is half of a character, such as an emoji that was cut in two. "
            "Remove it",
        )
    except json.JSONDecodeError as error:
        advice = "Write a backslash twice, as in \\\\sqrt" if "escape" in error.msg else "Fix it there"
        fault = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        return error.lineno - 1, f"is not valid JSON ({fault}). {advice}"
    except (ValueError, RecursionError):
        pass
    return 0, f"is not valid JSON ({otherwise}). Fix or remove it"
