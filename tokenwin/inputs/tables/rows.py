"""The rows of a data file of any usual kind, which is recognised by its content."""

import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from tokenwin import files
from tokenwin.errors import InputError, TokenwinWarning
from tokenwin.inputs.tables import arrow_rows, csv_rows, json_rows
from tokenwin.inputs.tables.row_limits import LazyRow

# Names that tell a header from a title, and a row from an object that holds the rows.
PROMPT_COLUMNS = ("prompt", "messages", "problem", "question", "input")

_UNREADABLE = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a workbook or a zip archive. Save it as CSV, or unpack it",
    (b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh9", files.GZIP_MAGIC): "compressed, other than by one gzip. "
    "Unpack it",
    (b"version https://git-lfs",): "a Git LFS pointer. Fetch the data with: git lfs pull",
}


def read_rows(path: Path) -> Iterator[tuple[str, Any]]:
    """Each row of JSONL, JSON, Parquet, Arrow, CSV or TSV, perhaps gzipped, after its place for messages.

    A CSV's cells are all text. `spelled.structure` parses one that holds a list or an object.
    """
    return (row() for row in lazy_rows(path, PROMPT_COLUMNS))


def lazy_rows(path: Path, columns: Collection[str]) -> Iterator[LazyRow]:
    """Rows that cost little until they are called. `columns` are lower-case names that a row may have."""
    with files.unzipped(path) as file:
        start = file.peek(1024)[:1024]
        for magic, advice in _UNREADABLE.items():
            if start.startswith(magic):
                raise InputError(f"{path} is {advice}.")
        if start.startswith(arrow_rows.MAGIC):
            yield from arrow_rows.rows(file, path)
            return
        text = start.decode(files.encoding_of(start), errors="replace").lstrip()
        if "\0" in text:
            raise InputError(
                f"{path} holds NUL bytes, so it is not UTF-8 text. Save it as UTF-8 JSONL or CSV."
            )
        yield from (json_rows if _is_json(text, path) else csv_rows).rows(file, path, columns)


def count_rows(path: Path, columns: Collection[str]) -> int:
    if (size := arrow_rows.stated_size(path)) is not None:
        return size
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TokenwinWarning)  # reading the rows gives them
        return sum(1 for _ in lazy_rows(path, columns))


def _is_json(start: str, path: Path) -> bool:
    """The name only settles what the content leaves open: a title in brackets, or damaged JSON."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".csv", ".tsv"):
        return "".join(start.split()).startswith(('{"', "[{"))
    if start.startswith(("{", "[")):
        return True
    return suffix in (".json", ".jsonl", ".ndjson") and ('{"' in start or "," not in start.partition("\n")[0])
