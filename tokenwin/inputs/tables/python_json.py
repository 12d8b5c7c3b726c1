"""JSONL as a Python job leaves it: with bare NaN and Infinity, and perhaps killed in mid-line."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from tokenwin import files
from tokenwin.errors import InputError, gist, warn

T = TypeVar("T")

_STRINGS = re.compile(rb'(?:"[^"\\]*(?:\\.[^"\\]*)*"[ ,:]*){1,1000}')


def rows(path: Path, shape: type[T]) -> Iterator[T]:
    """Each line as a `shape`. A last line that was cut off is left out, with a warning."""
    return (row for _, row in placed(path, shape))


def placed(path: Path, shape: Any) -> Iterator[tuple[str, Any]]:
    """As `rows`, each after the words that say where it is."""
    decoder = msgspec.json.Decoder(shape, strict=False)  # reads "-inf" as a float
    lines = files.lines(path)
    number = 0
    try:
        for number, line in lines:
            try:
                row = decoder.decode(strict_json(line))
            except msgspec.ValidationError as error:
                raise InputError(
                    f"{path}, line {number} is damaged: {gist(error)}. Mend or remove it."
                ) from error
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                if not _looks_cut(line) or _has_more(lines):
                    raise InputError(
                        f"{path}, line {number} is not valid JSON ({gist(error)}). Mend or remove it."
                    ) from error
                warn(f"{path}, line {number} is cut off, as by a killed job. That last line is left out.")
            else:
                yield f"{path}, line {number}", row
    except files.CutShort:
        warn(f"{path} is cut off after line {number}, as by a killed job. The rest is left out.")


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


def _looks_cut(line: bytes) -> bool:
    ended = line.endswith(b"\n") and line.rstrip().endswith(b"}")
    return line.lstrip().startswith(b"{") and not ended


def _has_more(lines: Iterator[tuple[int, bytes]]) -> bool:
    try:
        return next(lines, None) is not None
    except files.CutShort:
        return True
