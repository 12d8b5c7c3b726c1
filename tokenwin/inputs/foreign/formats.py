"""Tell what a file of rollouts is by its content. A new format of rows is a module, and an entry here."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from tokenwin import files
from tokenwin.errors import InputError, gist
from tokenwin.inputs.foreign import (
    cells,
    chats,
    eval_jsonl,
    plain_rows,
    qwen_math,
    slime,
    torch_file,
    trl,
    verl,
)
from tokenwin.inputs.foreign.importer import Importer
from tokenwin.inputs.foreign.openai_messages import are_messages
from tokenwin.inputs.tables import python_json
from tokenwin.inputs.tables.rows import read_rows
from tokenwin.run import parquet

RUN, EVAL_JSONL = "run", eval_jsonl.NAME  # these two need no Importer


class RowFormat(Protocol):
    NAME: str

    def recognises(self, row: cells.Row) -> bool: ...

    def add(self, row: cells.Row, where: str, path: Path, importer: Importer) -> None: ...


# The first that fits. verl's and TRL's rows would pass for plain ones.
ROW_FORMATS: tuple[RowFormat, ...] = (verl, trl, qwen_math, plain_rows, chats)

_UNDERSTOOD = (
    "Understood are runs, eval JSONL, slime's .pt dumps, verl's and TRL's logs, Qwen2.5-Math's output, "
    "chats under 'messages', and rows of 'prompt' and 'response'."
)
_OWN = re.compile(rb'"format"\s*:\s*"tokenwin\\?/')


@dataclass(frozen=True)
class Recognised:
    path: Path
    name: str
    row_format: RowFormat | None = None
    is_jsonl: bool = False

    def add_to(self, importer: Importer) -> None:
        if self.row_format is None:
            return slime.read(self.path, importer)
        before = len(importer.records)
        for where, row in python_json.placed(self.path, Any) if self.is_jsonl else read_rows(self.path):
            try:
                self.row_format.add(_checked_row(row, where), where, self.path, importer)
            except InputError:
                raise
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                raise InputError(f"{where} is damaged: {gist(error)}. Mend or remove it.") from error
        if self.row_format is chats and len(importer.records) == before:
            raise _not_rollouts(self.path, "a problem set, since no chat has a message of the assistant")
        return None


def recognise(path: Path) -> Recognised:
    """Whatever is too damaged to tell counts as a run, whose reader can say what is wrong."""
    if not os.path.isfile(path):  # a pipe would lose its start
        return Recognised(path, RUN)
    start = files.first_bytes(path, 4)
    if start == torch_file.MAGIC:
        return Recognised(path, slime.NAME)
    if start[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"):
        raise InputError(
            f"{path} is a bare pickle, which is not read. Write it with torch.save, in its default layout."
        )
    if start == parquet.MAGIC:
        if _is_run_parquet(path):
            return Recognised(path, RUN)
    else:
        _, line = next(files.lines(path), (0, b""))
        if eval_jsonl.recognises(line):
            return Recognised(path, EVAL_JSONL)
        if not line or _OWN.search(line):
            return Recognised(path, RUN)
        if row_format := _format_of(_parsed(line)):
            return Recognised(path, row_format.NAME, row_format, is_jsonl=True)
    row = _first_row(path)
    if row_format := _format_of(row):
        return Recognised(path, row_format.NAME, row_format)
    if not isinstance(row, dict):
        raise InputError(f"{path} is not a tokenwin run, and holds no rows with columns. {_UNDERSTOOD}")
    if {"rollout", "segment"} <= row.keys():
        return Recognised(path, RUN)
    columns = f"Its columns are: {', '.join(map(str, row)):.300}."
    if cells.column(row, plain_rows.PROMPTS):
        raise _not_rollouts(path, "a problem set, with no column of responses", f" {columns}")
    raise InputError(f"{path} is not a tokenwin run, nor rollouts in a known format. {columns} {_UNDERSTOOD}")


def _is_run_parquet(path: Path) -> bool:
    try:
        return {"format", "rollout"} <= set(pq.read_schema(path).names)
    except (pa.ArrowException, OSError, UnicodeDecodeError):
        return True


def _parsed(line: bytes) -> Any:
    with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return msgspec.json.decode(python_json.strict_json(line))
    return None


def _first_row(path: Path) -> Any:
    rows: Iterator[tuple[str, Any]] = read_rows(path)
    try:
        return next(rows, ("", None))[1]
    except InputError as error:
        raise InputError(f"{path} is not a tokenwin run, and its rows cannot be read: {error}") from error


def _format_of(row: Any) -> RowFormat | None:
    row = {"messages": row} if are_messages(row) else row
    return next((known for known in ROW_FORMATS if isinstance(row, dict) and known.recognises(row)), None)


def _checked_row(row: Any, where: str) -> cells.Row:
    if are_messages(row):
        return {"messages": row}
    if not isinstance(row, dict):
        raise InputError(f"{where} is not an object with columns. Mend or remove it.")
    cells.refuse_media(row, where)
    return row


def _not_rollouts(path: Path, what: str, columns: str = "") -> InputError:
    return InputError(
        f"{path} is not a tokenwin run. It seems to be {what}.{columns} To sample from it: "
        f"tokenwin score --dataset {path}. {_UNDERSTOOD}"
    )
