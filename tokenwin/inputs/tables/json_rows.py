"""Rows from JSONL, or from one JSON document in any layout that can mean only one thing."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tokenwin import files, json_lines
from tokenwin.errors import InputError
from tokenwin.inputs.tables.cells import MAX_ROW_BYTES, LazyRow, check_depth, is_chat


def rows(lines: files.Lines, path: Path, columns: Collection[str]) -> Iterator[LazyRow]:
    lines = files.not_blank(lines)
    head = list(islice(lines, 2))
    if len(head) == 2 and _is_jsonl(head[0][1].strip(), head[1][1]):
        yield from (partial(_line, path, number, line) for number, line in chain(head, lines))
        return
    values = json_lines.parse(_document(chain(head, lines), path), path, 1, several=True)
    found = _unwrapped(values[0], path, columns) if len(values) == 1 else values
    is_one_line = len(head) == 1 and len(found) == 1 and found[0] is values[0]
    for number, row in enumerate(found, start=1):
        yield partial(_checked, f"{path}, line {head[0][0]}" if is_one_line else f"{path}, row {number}", row)


def _is_jsonl(first: bytes, second: bytes) -> bool:
    if first.startswith(b"["):
        return first.endswith(b"]")
    return first.endswith(b"}") or (second.startswith(b"{") and not first.endswith((b"[", b":")))


def _line(path: Path, number: int, line: bytes) -> tuple[str, Any]:
    placed = f"{path}, line {number}", json_lines.parse(line, path, number)
    return _checked(*placed) if line.count(b"[") + line.count(b"{") > json_lines.MAX_DEPTH else placed


def _checked(where: str, row: Any) -> tuple[str, Any]:
    check_depth(row, where)
    return where, row


def _document(lines: Iterable[tuple[int, bytes]], path: Path) -> bytes:
    data, previous = bytearray(), 0
    for number, line in lines:
        data += b"\n" * (number - previous - 1) + line  # with the blank lines, so that errors count right
        previous = number
        if len(data) > MAX_ROW_BYTES:
            raise InputError(
                f"{path} is one JSON document over the limit of {MAX_ROW_BYTES >> 20} MB. "
                "Save it as JSONL or Parquet, which may be of any size."
            )
    return bytes(data)


def _unwrapped(value: Any, path: Path, columns: Collection[str]) -> list[Any]:
    """The rows that a document holds. An object that holds none is one row itself."""
    if not isinstance(value, dict):
        return value if _are_rows(value) else [value]
    parts = list(value.values())
    data = value.get("data")
    if _is_row(value, columns) and not (data and _are_rows(data) and _is_row(data[0], columns)):
        if all(isinstance(p, dict) and p.keys() == parts[0].keys() for p in parts):  # pandas' default
            return [{name: part[index] for name, part in value.items()} for index in parts[0]]
        if all(isinstance(p, list) and not is_chat(p) and len(p) == len(parts[0]) for p in parts):
            return [dict(zip(value, cells, strict=True)) for cells in zip(*parts, strict=True)]
        return [value]
    names = value.get("columns")  # pandas' "split"
    if isinstance(names, list) and isinstance(data, list):  # noqa: SIM102
        if all(isinstance(cells, list) and len(cells) == len(names) for cells in data):
            return [dict(zip(map(str, names), cells, strict=True)) for cells in data]
    if parts and all(_is_row(part, columns) for part in parts):  # rows by their ids
        return parts
    lists = [name for name, part in value.items() if _are_rows(part) and part and isinstance(part[0], dict)]
    lists = [name for name in lists if _is_row(value[name][0], columns)] or lists
    if len(lists) > 1:
        raise InputError(
            f"{path} holds several lists of rows: {', '.join(lists)}. Save the one you want by itself."
        )
    return list(value[lists[0]]) if lists else [value]


def _is_row(value: Any, columns: Collection[str]) -> bool:
    cells = value.items() if isinstance(value, dict) else ()
    return any(name.strip().lower() in columns or (not _are_rows(v) and is_chat(v)) for name, v in cells)


def _are_rows(value: Any) -> bool:
    """Any list but a chat. Rows, too, may have a column called role."""
    return isinstance(value, list) and not (is_chat(value) and value[0].keys() & {"content", "value"})
