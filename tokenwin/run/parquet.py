"""A run as Parquet. Per-token lists go between Arrow and numpy without becoming Python objects."""

import os
import re
import weakref
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cached_property, lru_cache, partial
from itertools import groupby, pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenwin.errors import InputError, TokenwinError, gist
from tokenwin.run import stored
from tokenwin.run.images import Album, HeldPngs
from tokenwin.run.records import Detail, Entry, Rollout, detail_of
from tokenwin.run.schema import SCHEMA, PictureOf, Row, entry_from_row, from_row, to_row
from tokenwin.run.step_files import SUPERSEDED
from tokenwin.run.stored import Place, Source, StoredRollout, StoredScore

MAGIC = b"PAR1"
WRITING: dict[str, Any] = {
    "compression": "zstd",
    "use_dictionary": ["provenance"],
    "write_statistics": ["rollout"],
    "write_page_checksum": True,
}
_VALUES_PER_GROUP = 1 << 20  # bounds the memory that writing and reading need
_ROWS_PER_GROUP = 1024
_COLUMNS = frozenset(SCHEMA.names) - {"image_data"}  # an image is read alone, when it is asked for
_INDEX_ONLY = ("sizes", "sums", "fields", "rollouts_in_file")
_NO_MEMORY = re.compile(r"memory|bad_alloc|alloc(ation)? (of|error|fail)|thread", re.IGNORECASE)


def write(records: Iterable[Rollout], file: IO[bytes], n_rollouts: int | None = None) -> None:
    with _writer(file) as writer, ThreadPoolExecutor(1) as thread:
        writing = thread.submit(lambda: None)
        for rows in _groups(records, n_rollouts):  # one is gathered while the one before is compressed
            batch = _batch(rows)
            writing.result()
            writing = thread.submit(writer.write_batch, batch)
        writing.result()


def write_here(records: list[Rollout], file: IO[bytes]) -> None:
    """With no second thread, which Python refuses to start while it exits."""
    with _writer(file) as writer:
        for rows in _groups(records, len(records)):
            writer.write_batch(_batch(rows))


def _writer(file: IO[bytes]) -> pq.ParquetWriter:
    return pq.ParquetWriter(file, SCHEMA, **WRITING)


def _batch(rows: list[Row]) -> pa.RecordBatch:
    # With from_pandas NaN becomes null, but arrays are copied value by value.
    structs = pa.array(rows, pa.struct(list(SCHEMA)), from_pandas=_has_nan(rows))
    return pa.RecordBatch.from_struct_array(structs)


class RunFile(Source):
    """Holds the file open, so that it can be read after another has taken its name."""

    def __init__(self, path: Path, name: Path | None = None) -> None:
        super().__init__()
        self._path, self._name = path.absolute(), name or path
        self._album = Album(str(self._name))
        self._held: HeldPngs | None = None
        with self._explained():
            handles = ExitStack()
            self.close = weakref.finalize(self, handles.close)
            self._watched = handles.enter_context(path.open("rb", 0))  # older pyarrow gives no descriptor
            handle = handles.enter_context(pa.OSFile(os.fspath(path)))
            self._state = self._state_now()
            self._file = pq.ParquetFile(handle, page_checksum_verification=True)
            metadata, schema = self._file.metadata, self._file.schema
            paths = [schema.column(i).path for i in range(metadata.num_columns)]
            if "format" not in paths:
                names = ", ".join(self._file.schema_arrow.names)
                raise InputError(f"{self._name} is not a tokenwin run. Its columns are: {names}.")
            self._groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
            self._leaves = [path for path in paths if path.partition(".")[0] in _COLUMNS]
            self._image_leaves = {p.rpartition(".")[2]: p for p in paths if p.startswith("image_data.")}
        self.starts = np.cumsum([0, *(group.num_rows for group in self._groups)]).tolist()

    def __iter__(self) -> Iterator[Rollout]:
        for group in range(len(self._groups)):
            yield from self.read_group(group, Detail.TOP_TOKENS)

    def index(self) -> list[Entry]:
        if sum(group.total_byte_size for group in self._groups) <= stored.SMALL_BYTES:
            self._held = HeldPngs()
            for group in sorted(set(self._image_groups.values())):
                self._held.add(self._images_of(group))
            records: list[Entry] = list(self)
            self.close()
            return records
        return list(self.entries(self))

    def entries(self, source: Source, n_groups: int | None = None) -> list[StoredRollout]:
        """The index, or its start, whose rollouts are to be read from `source`."""
        own, of_scores = ("format", *StoredRollout.__struct_fields__), StoredScore.__struct_fields__
        columns = [p for p in self._leaves if _field(p) in (of_scores if p.startswith("scores.") else own)]
        # Small groups are read together, since most of the cost is for each call and column.
        batches = groupby(
            range(len(self._groups))[:n_groups], lambda group: self.starts[group] // _ROWS_PER_GROUP
        )
        return [entry for _, groups in batches for entry in self._entries(list(groups), columns, source)]

    def read_rows(self, start: int, stop: int, detail: Detail) -> list[Rollout]:
        groups = [i for i, (first, end) in enumerate(pairwise(self.starts)) if first < stop and start < end]
        if not groups:
            return []
        first = self.starts[groups[0]]
        wanted = [p for p in self._leaves if _field(p) not in _INDEX_ONLY and detail_of(_field(p)) <= detail]
        rows = self._rows(groups, wanted)[start - first : stop - first]
        return [from_row(row, self._where(i), self._picture_of) for i, row in enumerate(rows, start)]

    def read_group(self, group: int, detail: Detail) -> list[Rollout]:
        return self.read_rows(self.starts[group], self.starts[group + 1], detail)

    @property
    def _picture_of(self) -> PictureOf:
        return partial(self._album.picture, self._held or self.png)

    def png(self, digest: str) -> bytes | None:
        if self.close.alive:
            with self.lock:
                held = self._images_of(self._image_groups[digest]) if digest in self._image_groups else []
            return next((image["png"] for image in held if image["digest"] == digest), None)
        # A step's file is not kept open, and a restart may have set it aside.
        for path in filter(Path.exists, (self._path, self._path.parent / SUPERSEDED / self._path.name)):
            if png := RunFile(path).png(digest):
                return png
        return None

    @cached_property
    def _image_groups(self) -> dict[str, int]:
        """The group of rows that holds each image."""
        if "digest" not in self._image_leaves:
            return {}
        rows = self._rows(list(range(len(self._groups))), [self._image_leaves["digest"]])
        return {
            image["digest"]: group
            for group, (start, stop) in enumerate(pairwise(self.starts))
            for row in rows[start:stop]
            for image in row["image_data"] or ()
        }

    def _images_of(self, group: int) -> list[dict[str, Any]]:
        rows = self._rows([group], list(self._image_leaves.values()))
        return [image for row in rows for image in row["image_data"] or ()]

    def _entries(self, groups: list[int], columns: list[str], source: Source) -> list[StoredRollout]:
        rows = self._rows(groups, columns)
        if not all(map(_is_indexed, rows)):
            return [entry for group in groups for entry in self._scanned(group, source)]
        places = (Place(source, group, i) for group in groups for i in range(self._groups[group].num_rows))
        return [
            entry_from_row(row, self._where(i), place, self._picture_of)
            for i, (row, place) in enumerate(zip(rows, places, strict=True), self.starts[groups[0]])
        ]

    def _scanned(self, group: int, source: Source) -> list[StoredRollout]:
        """For a file with no index. Its top-k lists stay unread, so a score may claim some it lacks."""
        records = self.read_group(group, Detail.AMOUNTS)
        entries = [StoredRollout.of(record, Place(source, group, i)) for i, record in enumerate(records)]
        if self._has_values(group, "top_ids"):
            for score in (score for entry in entries for score in entry.scores if score.holds("logprob")):
                score.fields = [*score.fields, "top_ids", "top_logprob"]
        return entries

    def _has_values(self, group: int, field: str) -> bool:
        """A null list counts as one value, so a list of a score has values if there are more than scores."""
        chunks = map(self._groups[group].column, range(self._groups[group].num_columns))
        counts = {
            _field(c.path_in_schema): c.num_values for c in chunks if c.path_in_schema.startswith("scores.")
        }
        return bool(counts.get(field, 0) > counts.get("teacher", 0))

    def _rows(self, groups: list[int], columns: list[str]) -> list[Row]:
        with self._explained():
            if self._state_now() != self._state:
                raise InputError(f"{self._name} was changed in place after it was opened. Load it again.")
            batches = self._file.read_row_groups(groups, columns, use_threads=False).to_batches()
            return [row for batch in batches for row in _values(batch.to_struct_array())]

    def _where(self, row: int) -> str:
        return f"{self._name}, row {row}"

    def _state_now(self) -> tuple[int, int]:
        status = os.fstat(self._watched.fileno())
        return status.st_size, status.st_mtime_ns

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeDecodeError, MemoryError) as error:
            if is_out_of_memory(error):
                raise out_of_memory(self._name) from error
            if isinstance(error, OSError) and error.errno:
                raise InputError(f"Cannot read {self._name}: {gist(error)}.") from error
            raise InputError(
                f"{self._name} is damaged or incomplete ({gist(error)}). Copy it again."
            ) from error


def is_out_of_memory(error: BaseException) -> bool:
    """Arrow's decompressors and threads report it as any other failure."""
    return isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)) is not None


def out_of_memory(path: Path) -> TokenwinError:
    return TokenwinError(
        f"tokenwin ran out of memory while reading {path}. Free some, or raise this job's limit."
    )


@lru_cache(1024)
def _field(leaf: str) -> str:
    """The field of a rollout, or of a score, that a column of the file belongs to."""
    parts = leaf.split(".")
    if (parts[0], parts[-1]) == (
        "teacher_samples",
        "text",
    ):  # too long for the index, unlike the rest of them
        return "teacher_samples.text"
    return parts[3] if parts[0] == "scores" and len(parts) > 3 else parts[0]


def _is_indexed(row: Row) -> bool:
    has_sizes = (row.get("sizes") or {}).get("n_tokens") is not None
    return has_sizes and all(score.get("fields") is not None for score in row.get("scores") or ())


def _groups(records: Iterable[Rollout], n_rollouts: int | None) -> Iterator[list[Row]]:
    rows, size, images = [], 0, set[str]()
    for record in records:
        rows.append(row := to_row(record, n_rollouts, images))
        lists = (value for part in (row, *row["scores"]) for value in part.values())
        size += sum(value.size for value in lists if isinstance(value, np.ndarray))
        size += sum(len(sample.text or "") for sample in record.teacher_samples) // 4  # a value has 4 bytes
        size += sum(len(image["png"]) for image in row["image_data"] or ()) // 4
        if size >= _VALUES_PER_GROUP or len(rows) >= _ROWS_PER_GROUP:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows


def _has_nan(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_nan, value.values()))
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], dict) and any(map(_has_nan, value))
    return isinstance(value, float | np.ndarray) and bool(np.isnan(value).any())


def _values(array: pa.Array) -> Any:
    """Like `to_pylist`, but a list of numbers becomes a numpy view."""
    if pa.types.is_struct(array.type):
        names = [field.name for field in array.type]
        return [
            dict(zip(names, row, strict=True)) for row in zip(*map(_values, array.flatten()), strict=True)
        ]
    if array.null_count == len(array):
        return [None] * len(array)
    if not (pa.types.is_list(array.type) or pa.types.is_large_list(array.type)):
        return array.to_pylist()
    flat = array.flatten()
    if pa.types.is_struct(flat.type) and not len(flat) and not array.null_count:
        return [[] for _ in range(len(array))]
    if pa.types.is_integer(flat.type) and flat.null_count:  # numpy would turn every row into floats
        return array.to_pylist()
    numeric = pa.types.is_integer(flat.type) or pa.types.is_floating(flat.type)
    items = flat.to_numpy(zero_copy_only=False) if numeric else _values(flat)
    lists, start = [], 0
    for length in array.value_lengths().to_pylist():
        lists.append(None if length is None else items[start : start + length])
        start += length or 0
    return lists
