"""A run as Parquet. Per-token lists go between Arrow and numpy without becoming Python objects."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from tokenwin.errors import InputError, gist
from tokenwin.run.records import Rollout
from tokenwin.run.schema import SCHEMA, Row, from_row, to_row

MAGIC = b"PAR1"
_VALUES_PER_GROUP = 1 << 20  # bounds the memory that writing and reading need
_ROWS_PER_GROUP = 1024


def write(records: Iterable[Rollout], file: IO[bytes]) -> None:
    options = {"use_dictionary": ["provenance"], "write_statistics": ["rollout"], "write_page_checksum": True}
    with (
        pq.ParquetWriter(file, SCHEMA, compression="zstd", **options) as writer,
        ThreadPoolExecutor(1) as thread,
    ):
        writing = thread.submit(lambda: None)
        for rows in _groups(records):  # one is gathered while the one before is compressed
            structs = pa.array(rows, pa.struct(list(SCHEMA)), from_pandas=True)  # NaN becomes null
            writing.result()
            writing = thread.submit(writer.write_batch, pa.RecordBatch.from_struct_array(structs))
        writing.result()


def read(path: Path) -> Iterator[Rollout]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            known = [name for name in file.schema_arrow.names if name in SCHEMA.names]
            if "format" not in known:
                columns = ", ".join(file.schema_arrow.names)
                raise InputError(f"{path} is not a tokenwin run. Its columns are: {columns}.")
            number = 0
            for group in range(file.num_row_groups):
                for batch in file.read_row_group(group, known).to_batches():
                    for row in _values(batch.to_struct_array()):
                        yield from_row(row, f"{path}, row {number}")
                        number += 1
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged or incomplete ({gist(error)}). Copy it again.") from error


def _groups(records: Iterable[Rollout]) -> Iterator[list[Row]]:
    rows, size = [], 0
    for record in records:
        rows.append(to_row(record))
        size += record.n_tokens * (2 + len(record.scores))
        if size >= _VALUES_PER_GROUP or len(rows) >= _ROWS_PER_GROUP:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows


def _values(array: pa.Array) -> Any:
    """Like `to_pylist`, but a list of numbers becomes a numpy view."""
    if pa.types.is_struct(array.type):
        names = [field.name for field in array.type]
        return [
            dict(zip(names, row, strict=True)) for row in zip(*map(_values, array.flatten()), strict=True)
        ]
    if not (pa.types.is_list(array.type) or pa.types.is_large_list(array.type)):
        return array.to_pylist()
    flat = array.flatten()
    if pa.types.is_integer(flat.type) and flat.null_count:  # numpy would turn every row into floats
        return array.to_pylist()
    numeric = pa.types.is_integer(flat.type) or pa.types.is_floating(flat.type)
    items = flat.to_numpy(zero_copy_only=False) if numeric else _values(flat)
    lists, start = [], 0
    for length in array.value_lengths().to_pylist():
        lists.append(None if length is None else items[start : start + length])
        start += length or 0
    return lists
