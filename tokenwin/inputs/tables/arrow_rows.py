"""Rows from Parquet and Arrow files, a small batch at a time."""

import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tokenwin import files
from tokenwin.errors import InputError, gist, warn
from tokenwin.inputs.tables.cells import MAX_ROW_BYTES, LazyRow
from tokenwin.run import parquet

_PARQUET, _ARROW_FILE, _ARROW_STREAM = MAGIC = (parquet.MAGIC, b"ARROW1", b"\xff\xff\xff\xff")
_BATCH_ROWS = 64  # a draw turns a whole batch into Python objects for the sake of one row
_READ_ROWS, _READ_BYTES = 1024, 1 << 24
_IMAGE_ROWS, _IMAGE_NAME = 16, re.compile("image|img", re.IGNORECASE)
_LARGE_PAGE_BYTES = 400_000_000
_MEMORY_PER_PAGE = 2.5  # measured: Arrow holds a page compressed, decompressed and as a dictionary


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
        fitting = _READ_BYTES * batch.num_rows // (batch.nbytes + 1)  # few, if the rows hold images
        size = max(1, min(_BATCH_ROWS, fitting))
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
        yield from _parquet_batches(source, path)


def _parquet_batches(source: Any, path: Path) -> Iterator[Any]:
    # Without a buffer size, a whole row group is read at once.
    reader = pq.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False)
    groups = [reader.metadata.row_group(i) for i in range(reader.num_row_groups)]
    row_bytes = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
    if row_bytes > MAX_ROW_BYTES:
        raise InputError(f"{path} has rows over the limit of {MAX_ROW_BYTES >> 20} MB. Check the file.")
    files.check_expansion(path, source.size(), sum(group.total_byte_size for group in groups))
    images = [i for i in range(len(reader.schema)) if _may_hold_images(reader.schema.column(i))]
    _warn_of_large_pages([group.column(i) for group in groups for i in images], path)
    # Rows that share an image store it once, so the file's size understates theirs.
    batch_size = max(1, min(_IMAGE_ROWS if images else _READ_ROWS, _READ_BYTES // (row_bytes + 1)))
    try:
        yield from reader.iter_batches(batch_size, use_threads=False)
    finally:
        if images:  # Arrow would keep the pages' memory for the rest of the run
            pa.default_memory_pool().release_unused()


def _may_hold_images(column: Any) -> bool:
    is_bytes = column.logical_type.type == "NONE"  # and not text
    return column.physical_type == "BYTE_ARRAY" and (is_bytes or bool(_IMAGE_NAME.search(column.path)))


def _warn_of_large_pages(chunks: list[Any], path: Path) -> None:
    """A page can only be read whole, and pyarrow by default writes up to 1,024 images into the first."""
    sizes = (c.data_page_offset - c.dictionary_page_offset for c in chunks if c.dictionary_page_offset)
    if (largest := max(sizes, default=0)) > _LARGE_PAGE_BYTES:
        warn(
            f"{path} stores {largest / 1e6:,.0f} MB of images in one block, so reading it takes about "
            f"{_MEMORY_PER_PAGE * largest / 1e6:,.0f} MB of memory. To need less, save it again with "
            "`pyarrow.parquet.write_table(table, path, row_group_size=32)`."
        )


@contextmanager
def _explained(path: Path | str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError, OverflowError) as error:
        raise InputError(
            f"{path} cannot be read as Parquet or Arrow ({gist(error)}). Copy or save it again."
        ) from error
