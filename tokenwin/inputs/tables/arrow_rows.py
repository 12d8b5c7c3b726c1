"""Rows from Parquet and Arrow files, a small batch at a time."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tokenwin import files
from tokenwin.errors import InputError, gist
from tokenwin.inputs.tables.cells import MAX_ROW_BYTES, LazyRow
from tokenwin.run import parquet

_PARQUET, _ARROW_FILE, _ARROW_STREAM = MAGIC = (parquet.MAGIC, b"ARROW1", b"\xff\xff\xff\xff")
_BATCH_ROWS = 64  # a draw turns a whole batch into Python objects for the sake of one row
_READ_ROWS, _READ_BYTES = 1024, 1 << 24


def rows(file: "io.BufferedReader[Any]", path: Path) -> Iterator[LazyRow]:
    start = file.peek(8)
    can_seek = os.path.isfile(path) and files.first_bytes(path, 2) != files.GZIP_MAGIC  # as Arrow must
    with _explained(path), pa.OSFile(str(path)) if can_seek else pa.BufferReader(file.read()) as source:
        yield from of_batches(_batches(source, start, path), str(path))


def of_batches(batches: Iterable[Any], title: str) -> Iterator[LazyRow]:
    def row(part: Callable[[], list[Any]], i: int, number: int) -> tuple[str, Any]:
        with _explained(title):
            return f"{title}, row {number}", part()[i]

    numbers = count(1)
    for batch in batches:
        size = max(
            1, min(_BATCH_ROWS, _READ_BYTES * batch.num_rows // (batch.nbytes + 1))
        )  # images are large
        for start in range(0, batch.num_rows, size):
            part = cache((piece := batch.slice(start, size)).to_pylist)
            yield from (partial(row, part, i, next(numbers)) for i in range(piece.num_rows))


def stated_size(path: Path) -> int | None:
    """The number of rows, if the file is plain Parquet, which states it."""
    if files.first_bytes(path, len(_PARQUET)) != _PARQUET:
        return None
    with _explained(path):
        return int(pq.read_metadata(path).num_rows)


def _batches(source: Any, start: bytes, path: Path) -> Iterator[Any]:
    if start.startswith(_ARROW_STREAM):
        yield from pa.ipc.open_stream(source)
    elif start.startswith(_ARROW_FILE):
        reader = pa.ipc.open_file(source)
        yield from map(reader.get_batch, range(reader.num_record_batches))
    else:
        # Without a buffer size, a whole row group is read at once.
        reader = pq.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False)
        groups = [reader.metadata.row_group(i) for i in range(reader.num_row_groups)]
        row_bytes = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
        if row_bytes > MAX_ROW_BYTES:
            raise InputError(f"{path} has rows over the limit of {MAX_ROW_BYTES >> 20} MB. Check the file.")
        files.check_expansion(path, source.size(), sum(group.total_byte_size for group in groups))
        batch_size = max(1, min(_READ_ROWS, _READ_BYTES // (row_bytes + 1)))
        yield from reader.iter_batches(batch_size, use_threads=False)


@contextmanager
def _explained(path: Path | str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError, OverflowError) as error:
        raise InputError(
            f"{path} cannot be read as Parquet or Arrow ({gist(error)}). Copy or save it again."
        ) from error
