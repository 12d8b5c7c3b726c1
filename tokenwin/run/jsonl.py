"""A run as strict JSON, one rollout a line."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from tokenwin import files, json_lines
from tokenwin.errors import InputError
from tokenwin.run.records import Rollout
from tokenwin.run.schema import from_row, to_row


def write(records: Iterable[Rollout], file: IO[bytes]) -> None:
    encoder = msgspec.json.Encoder(enc_hook=json_list)
    for record in records:
        file.write(encoder.encode(to_row(record)) + b"\n")


def read(path: Path) -> Iterator[Rollout]:
    for rows_read, (number, line) in enumerate(files.lines(path)):
        if not rows_read and b'"tokenwin' not in line:
            raise InputError(
                f"{path} is not a tokenwin run. Name a file that `tokenwin score` wrote. "
                "Another tool's rollouts are read from a file, not from a pipe."
            )
        yield from_row(json_lines.parse(line, path, number), f"{path}, line {number}")


def json_list(array: Any) -> msgspec.Raw:
    """An array as JSON: NaN as null, and each float32 in the fewest digits that give it back."""
    texts = pa.array(array, from_pandas=True).cast(pa.string()).fill_null("null")
    texts = pc.if_else(pc.equal(texts, "-0"), "-0.0", texts)  # a whole number would lose the sign
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), ",")
    return msgspec.Raw(f"[{joined[0].as_py()}]")
