"""Rows from JSONL, or from one JSON document in any layout that can mean only one thing."""

import io
import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

from tokenwin import files
from tokenwin.errors import InputError, gist
from tokenwin.inputs.tables.row_limits import MAX_DEPTH, MAX_ROW_BYTES, LazyRow, check_depth, too_deep

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SPACE = re.compile(r"\s*")


def rows(file: "io.BufferedReader[Any]", path: Path, columns: Collection[str]) -> Iterator[LazyRow]:
    lines = files.lines_of(file, path, MAX_ROW_BYTES)
    head = list(islice(lines, 2))
    if len(head) == 2 and _is_jsonl(head[0][1].strip(), head[1][1]):
        for number, line in chain(head, lines):
            yield partial(_line, path, number, line)
        return
    values = _document(chain(head, lines), path)
    found = _unwrapped(values[0], path, columns) if len(values) == 1 else values
    if len(head) == 1 and len(found) == 1 and found[0] is values[0]:  # JSONL of one line
        yield partial(_checked, f"{path}, line {head[0][0]}", found[0])
        return
    for number, row in enumerate(found, start=1):
        yield partial(_checked, f"{path}, row {number}", row)


def _is_jsonl(first: bytes, second: bytes) -> bool:
    if first.startswith(b"["):
        return first.endswith(b"]")
    return first.endswith(b"}") or (second.startswith(b"{") and not first.endswith((b"[", b":")))


def _line(path: Path, number: int, line: bytes) -> tuple[str, Any]:
    where = f"{path}, line {number}"
    try:
        row = msgspec.json.decode(line)
    except (msgspec.DecodeError, ValueError, RecursionError):  # Python is slower, but reads NaN and says more
        with _explained(path, number):
            row = json.loads(text := line.decode().rstrip())
            _check_surrogates(text, row)
    return _checked(where, row) if line.count(b"[") + line.count(b"{") > MAX_DEPTH else (where, row)


def _checked(where: str, row: Any) -> tuple[str, Any]:
    check_depth(row, where)
    return where, row


def _document(lines: Iterable[tuple[int, bytes]], path: Path) -> list[Any]:
    """Its values: one, or several in a row as jq prints them."""
    data, previous = bytearray(), 0
    for number, line in lines:
        data += b"\n" * (number - previous - 1) + line  # with the blank lines, so that errors count right
        previous = number
        if len(data) > MAX_ROW_BYTES:
            raise InputError(
                f"{path} is one JSON document over the limit of {MAX_ROW_BYTES >> 20} MB. "
                "Save it as JSONL or Parquet, which may be of any size."
            )
    with suppress(msgspec.DecodeError, ValueError, RecursionError):
        return [msgspec.json.decode(data)]
    values, decoder, at = [], json.JSONDecoder(), 0
    with _explained(path, 1):
        text = data.decode().rstrip()
        while at < len(text):
            value, at = decoder.raw_decode(text, _SPACE.match(text, at).end())  # type: ignore[union-attr]
            values.append(value)
        _check_surrogates(text, values)
    return values


def _check_surrogates(text: str, value: Any) -> None:
    if _SURROGATE.search(text):
        json.dumps(value, ensure_ascii=False).encode()


@contextmanager
def _explained(path: Path, first_line: int) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        before = error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0
        raise InputError(
            f"{path}, line {first_line + before} is not valid UTF-8 text. Save the file as UTF-8."
        ) from error
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {first_line + error.lineno - 1} is not valid JSON "
            f"({error.msg.removesuffix(' at')} at column {error.colno}). Mend it there."
        ) from error
    except ValueError as error:
        raise InputError(f"{path}, line {first_line} is not valid JSON ({gist(error)}). Mend it.") from error
    except RecursionError as error:
        raise too_deep(f"{path}, line {first_line}") from error


def _unwrapped(value: Any, path: Path, columns: Collection[str]) -> list[Any]:
    """The rows that a document holds. An object that holds none is one row itself."""
    if isinstance(value, list):
        return [value] if _is_chat(value) else value
    if not isinstance(value, dict):
        return [value]
    parts = list(value.values())
    if _has_any(value, columns):
        if all(isinstance(p, dict) and p.keys() == parts[0].keys() for p in parts):  # pandas' default
            return [{name: part[index] for name, part in value.items()} for index in parts[0]]
        if all(isinstance(p, list) and len(p) == len(parts[0]) and not _is_chat(p) for p in parts):
            return [dict(zip(value, cells, strict=True)) for cells in zip(*parts, strict=True)]
        return [value]
    names, data = value.get("columns"), value.get("data")  # pandas' "split"
    if isinstance(names, list) and isinstance(data, list):  # noqa: SIM102
        if all(isinstance(cells, list) and len(cells) == len(names) for cells in data):
            return [dict(zip(map(str, names), cells, strict=True)) for cells in data]
    if parts and all(_has_any(part, columns) for part in parts):  # rows by their ids
        return parts
    lists = [name for name, part in value.items() if _is_table(part)]
    lists = [name for name in lists if _has_any(value[name][0], columns)] or lists
    if len(lists) > 1:
        raise InputError(
            f"{path} holds several lists of rows: {', '.join(lists)}. Save the one you want by itself."
        )
    return list(value[lists[0]]) if lists else [value]


def _has_any(value: Any, columns: Collection[str]) -> bool:
    return isinstance(value, dict) and any(name.strip().lower() in columns for name in value)


def _is_chat(value: list[Any]) -> bool:
    return (
        bool(value)
        and all(isinstance(item, dict) and "role" in item for item in value)
        and "content" in value[0]
    )


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict) and not _is_chat(value)
