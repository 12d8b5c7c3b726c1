"""The rows of a table in memory, or of a data file of any usual kind, which is recognised by its content."""

import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from itertools import tee
from pathlib import Path
from typing import Any

from tokenwin import files
from tokenwin.errors import InputError, TokenwinWarning
from tokenwin.inputs.tables import arrow_rows, csv_rows, json_rows
from tokenwin.inputs.tables.cells import MAX_ROW_BYTES, LazyRow
from tokenwin.json_lines import MAX_DEPTH, too_deep

_UNREADABLE = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a workbook or a zip archive. Save it as CSV, or unpack it",
    (
        b"\x28\xb5\x2f\xfd",
        b"\xfd7zXZ",
        b"BZh9",
        files.GZIP_MAGIC,
    ): "compressed, and only a single layer of gzip can be read. Unpack it",
    (b"version https://git-lfs",): "a Git LFS pointer. Fetch the data with: git lfs pull",
}


def lazy_rows(path: Path, columns: Collection[str]) -> Iterator[LazyRow]:
    """Rows of JSONL, JSON, Parquet, Arrow, CSV or TSV, perhaps gzipped, that cost little until called.

    `columns` are lower-case names that tell a header from a title, and a row from an object that holds rows.
    """
    with files.unzipped(path) as file:
        start = file.peek(64)
        for magic, advice in _UNREADABLE.items():
            if start.startswith(magic):
                raise InputError(f"{path} is {advice}.")
        if start.startswith(arrow_rows.MAGIC):
            yield from arrow_rows.rows(file, path)
            return
        first, lines = _peeked(files.lines_of(file, path, MAX_ROW_BYTES))
        if first:
            yield from (json_rows if _is_json(first, path, columns) else csv_rows).rows(lines, path, columns)


def count_rows(path: Path, columns: Collection[str]) -> int:
    if (size := arrow_rows.stated_size(path)) is not None:
        return size
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TokenwinWarning)  # reading the rows gives them
        return sum(1 for _ in lazy_rows(path, columns))


def is_table(value: Any) -> bool:
    """A DataFrame or a `datasets.Dataset`."""
    return not isinstance(value, Mapping) and (hasattr(value, "iterrows") or hasattr(value, "with_format"))


class InMemory:
    """A DataFrame, a `datasets.Dataset` or a list, whose rows are as a file would give them."""

    def __init__(self, table: Any, title: str) -> None:
        self._title = title
        is_mapped = hasattr(table, "with_format") and hasattr(table, "__len__")  # from disk, and of any size
        self._items = table if is_mapped else table.to_dict("records") if is_table(table) else list(table)

    def __len__(self) -> int:
        return len(self._items)

    def rows(self) -> Iterator[LazyRow]:
        if isinstance(self._items, list):
            return (partial(self._row, i) for i in range(len(self)))
        return arrow_rows.of_batches(self._items.with_format("arrow").iter(1024), self._title)

    def _row(self, i: int) -> tuple[str, Any]:
        where, item = f"{self._title}, item {i}", self._items[i]
        return where, {"prompt": item} if isinstance(item, str) else _plain(item, where)


def _plain(value: Any, where: str, depth: int = 0) -> Any:
    """A copy without numpy's and torch's types, and with None for each of pandas' nulls."""
    if depth > MAX_DEPTH:
        raise too_deep(where)
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {name: _plain(inner, where, depth + 1) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner, where, depth + 1) for inner in value]
    is_null = type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, float) and value != value)
    return None if is_null else value


def _peeked(lines: files.Lines) -> tuple[bytes, files.Lines]:
    """The start of the first line that is not blank, and all the lines."""
    ahead, lines = tee(lines)
    return next(files.not_blank(ahead), (0, b""))[1][:4096].strip(), lines


def _is_json(first: bytes, path: Path, columns: Collection[str]) -> bool:
    """The name only settles what the content leaves open: a title in brackets, or damaged JSON."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if first.startswith((b"{", b"[")):
        return suffix not in (".csv", ".tsv") or bool(re.match(rb'[\[{ ]+("|$)', first))
    is_header = any(
        cell.strip('" ') in columns for cell in re.split("[,;|\t]", first.decode("latin-1").lower())
    )
    return suffix in (".json", ".jsonl", ".ndjson") and not is_header
