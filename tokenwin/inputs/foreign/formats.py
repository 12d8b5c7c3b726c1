"""Recognise a file's format by its content. A new format of rows is a module, and an entry here."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from tokenwin import files, json_lines
from tokenwin.errors import InputError, gist
from tokenwin.inputs.foreign import eval_jsonl, evaluations, plain_rows, slime, torch_file, trl, verl
from tokenwin.inputs.foreign.importer import Importer
from tokenwin.inputs.rows.columns import Columns, Keys
from tokenwin.inputs.rows.row import Notes, Row
from tokenwin.inputs.tables.cells import LazyRow
from tokenwin.inputs.tables.rows import InMemory, lazy_rows
from tokenwin.run import parquet

RUN, EVAL_JSONL = "run", eval_jsonl.NAME  # these two need no Importer


class RowFormat(Protocol):
    def name_of(self, row: Row, columns: Columns) -> str | None:
        """None if the row is not of this format."""

    def read(self, rows: Iterable[Row], importer: Importer) -> None: ...


# The first that fits. The others' rows would pass for plain ones.
ROW_FORMATS: tuple[RowFormat, ...] = (verl, trl, evaluations, plain_rows)

_UNDERSTOOD = (
    "tokenwin reads its own runs, eval JSONL, slime's .pt dumps, the logs of verl, TRL, lm-eval and "
    "Qwen2.5-Math, chats, and rows of 'prompt' and 'response'."
)
_DOCUMENTS = (".html", ".htm", ".md", ".pdf", ".png", ".svg", ".tex")  # which would be tried as CSV
_OWN = re.compile(rb'"format"\s*:\s*"tokenwin\\?/')


@dataclass(frozen=True)
class Log:
    """A file or a table of rollouts."""

    path: Path | None
    name: str  # of its format
    row_format: RowFormat | None = None
    rows: Callable[[], Iterator[LazyRow]] = lambda: iter(())


def read(logs: list[Log], importer: Importer) -> None:
    """The logs are of one format."""
    where = importer.title

    def rows() -> Iterator[Row]:
        nonlocal where
        for log in logs:
            for where, values in json_lines.until_cut(log.rows()):
                yield Row(where, values, importer.notes, log.path)

    try:
        if logs[0].row_format:
            logs[0].row_format.read(rows(), importer)
        slime.read([log.path for log in logs if log.path and not log.row_format], importer)
    except InputError:
        raise
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InputError(f"{where} is damaged: {gist(error)}. Fix or remove it.") from error


def recognise(path: Path, keys: Keys) -> Log:
    """A file that is too damaged to recognise is taken for a run, whose reader says what is wrong."""
    try:
        return _by_content(path, keys)
    except InputError as error:
        if path.suffix.lower() not in _DOCUMENTS:
            raise
        raise InputError(f"{path} is a document or a picture, not a run. {_UNDERSTOOD}") from error


def _by_content(path: Path, keys: Keys) -> Log:
    if not os.path.isfile(path):  # a pipe would lose its start
        return Log(path, RUN)
    start = files.first_bytes(path, 4)
    if start == torch_file.MAGIC:
        return Log(path, slime.NAME)
    if start[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"):
        raise InputError(
            f"{path} is a plain pickle, which tokenwin does not open. Write it with torch.save, in its "
            "default layout."
        )
    if start == parquet.MAGIC and _is_run_parquet(path):
        return Log(path, RUN)
    columns = Columns(keys, of_log=True)
    try:
        line = b"rows" if start.startswith((parquet.MAGIC, b"ARRO", b"\xff\xff")) else _first_line(path)
        if eval_jsonl.recognises(line):
            return Log(path, EVAL_JSONL)
        if not line or _OWN.search(line):
            return Log(path, RUN)
        first = next(lazy_rows(path, columns.header), None)
        placed = first() if first else None
    except InputError as error:
        raise InputError(f"{path} is not a tokenwin run, and its rows cannot be read: {error}") from error
    if placed and isinstance(placed[1], dict) and {"rollout", "problem", "segment"} <= placed[1].keys():
        return Log(path, RUN)
    return of_rows(str(path), path, placed, columns, lambda: lazy_rows(path, columns.header))


def recognise_table(table: Any, title: str, keys: Keys) -> Log:
    held = InMemory(table, title)
    first = next(held.rows(), None)
    return of_rows(title, None, first() if first else None, Columns(keys, of_log=True), held.rows)


def of_rows(
    title: str,
    path: Path | None,
    first: tuple[str, Any] | None,
    columns: Columns,
    rows: Callable[[], Iterator[LazyRow]],
) -> Log:
    if first is None or not isinstance(first[1], dict | list):
        raise InputError(f"{title} is not a tokenwin run, and holds no rows with columns. {_UNDERSTOOD}")
    row = Row(*first, Notes())
    for known in ROW_FORMATS:
        is_named_otherwise = known in (verl, trl) and columns.keys.response not in (
            None,
            "output",
            "completion",
        )
        if not is_named_otherwise and (name := known.name_of(row, columns)):
            return Log(path, name, known, rows)
    listed = f"Its columns are: {', '.join(map(str, row.values)):.300}."
    if columns.keys.response:
        raise InputError(f"{title} has no column {columns.keys.response!r} (--response-key). {listed}")
    if columns.prompt_cell(row):
        raise InputError(
            f"{title} is not a tokenwin run. It is a problem set, or its responses have an unusual name. "
            f"{listed} Name the responses' column with --response-key, or sample responses with: tokenwin "
            f"score --dataset {title}"
        )
    raise InputError(f"{title} is not a tokenwin run, nor rollouts in a known format. {listed} {_UNDERSTOOD}")


def _first_line(path: Path) -> bytes:
    return next(files.lines(path), (0, b""))[1]


def _is_run_parquet(path: Path) -> bool:
    try:
        return {"format", "rollout"} <= set(pq.read_schema(path).names)
    except (pa.ArrowException, OSError, UnicodeDecodeError):
        return True
