"""Rows from CSV and its kin. Cells stay text, so that a label such as 025 is kept as it is."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path

from tokenwin import files
from tokenwin.errors import InputError, count, gist, warn
from tokenwin.inputs.tables.cells import MAX_ROW_BYTES, LazyRow, TextCells

_DELIMITERS = ",\t;|"
_HEADER_LINES = 30  # how far down a header is sought
_TOTAL = re.compile(r"(?:grand |sub-?)?totals?\W*|(?:sum|average|mean)\W*", re.IGNORECASE)


def rows(numbered: files.Lines, path: Path, columns: Collection[str]) -> Iterator[LazyRow]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    lines = (_text(line, number, path) for number, line in numbered)
    head = list(islice(lines, _HEADER_LINES))
    if not any(line.strip() for line in head):
        raise InputError(f"{path} has no header in its first {_HEADER_LINES} lines. Remove those above it.")
    at, delimiter = _header(head, columns)
    if title := [
        line for line in head[:at] if line.strip(f'{_DELIMITERS}" \n') and not line.startswith("sep=")
    ]:
        warn(
            f"{path}: the header is line {at + 1}, so the text above it ({count(len(title), 'line')}) is "
            "left out."
        )
    records = _records(chain(head[at:], lines), delimiter, at, path)
    header = [name.strip() for name in next(records, (0, []))[1]]
    if twice := [name for name, n in Counter(map(str.lower, header)).items() if name and n > 1]:
        raise InputError(f"{path}, line {at + 1} names the column {twice[0]!r} twice. Rename one.")
    for number, cells in records:
        if [cell.strip() for cell in cells] == header:
            warn(f"{path}, line {number} repeats the header, and is left out.")
        else:
            yield partial(_row, f"{path}, line {number}", header, cells, delimiter)


def _text(line: bytes, number: int, path: Path) -> str:
    with suppress(UnicodeDecodeError):
        if b"\0" not in line:
            return line.decode()
    raise InputError(f'{path}, line {number} is not UTF-8 text, or holds a NUL. Save it as "CSV UTF-8".')


def _header(head: list[str], columns: Collection[str]) -> tuple[int, str]:
    """Its line from 0, and the delimiter. `csv.Sniffer` is misled by titles and by the commas of prose."""
    for at, line in enumerate(head):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                if any(cell.strip().lower() in columns for cell in cells):
                    return at, delimiter
    at = next(at for at, line in enumerate(head) if line.strip())
    return at, max(_DELIMITERS, key=head[at].count)


def _records(lines: Iterable[str], delimiter: str, above: int, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Those that are not blank, each with the line on which it starts."""
    lines = iter(lines)
    first = next(lines)
    reader = csv.reader(
        chain([first], lines), delimiter=delimiter, strict=True, skipinitialspace=f"{delimiter} " in first
    )
    number = above + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield number, cells
            number = above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {number} is not valid CSV ({gist(error)}). "
            'A quoted cell must end in a quote, and a quote inside it is written "".'
        ) from error


def _row(where: str, header: list[str], cells: list[str], delimiter: str) -> tuple[str, TextCells]:
    first, *others = filter(None, map(str.strip, cells))
    if _TOTAL.fullmatch(first) and all(re.fullmatch(r"\W?[\d.,' ]+%?", cell) for cell in others):
        raise InputError(f"{where} is a spreadsheet's {first!r} row, not data. Remove it.")
    width = max((i + 1 for i, name in enumerate(header) if name), default=0)
    if len(cells) < width or any(map(str.strip, cells[width:])):
        raise InputError(
            f"{where} has {count(len(cells), 'cell')}, but the header has {width}. "
            f"Put quotes around a cell that holds {delimiter!r} or a line break, and remove notes and totals."
        )
    row = TextCells((name, cell) for name, cell in zip(header, cells, strict=False) if name)
    row.delimiter = delimiter
    return where, row
