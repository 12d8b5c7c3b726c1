"""A run as strict JSON, one rollout a line."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from tokenwin import files, json_lines
from tokenwin.errors import InputError, warn
from tokenwin.run.images import Album, HeldPngs
from tokenwin.run.records import Rollout
from tokenwin.run.schema import from_row, to_row


def write(records: Iterable[Rollout], file: IO[bytes], n_rollouts: int | None = None) -> None:
    encoder, images = msgspec.json.Encoder(enc_hook=json_list), set[str]()
    for record in records:
        file.write(encoder.encode(to_row(record, n_rollouts, images)) + b"\n")


def read(path: Path) -> Iterator[Rollout]:
    rows_read, row, pngs = 0, {}, HeldPngs()
    picture_of = partial(Album(str(path)).picture, pngs)
    for rows_read, (number, line) in enumerate(files.lines(path), start=1):
        if rows_read == 1 and b'"tokenwin' not in line:
            raise InputError(
                f"{path} is not a tokenwin run. Name a file that `tokenwin score` wrote. "
                "Another tool's rollouts are read from a file, not from a pipe."
            )
        row = json_lines.parse(line, path, number)
        record = from_row(row, f"{path}, line {number}", picture_of)
        try:
            pngs.add(row.get("image_data") or ())
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(
                f"{path}, line {number} has damaged image_data ({error}). Restore the file."
            ) from error
        yield record
    if isinstance(written := row.get("rollouts_in_file"), int | float) and rows_read < written:
        warn(
            f"{path} holds {rows_read:,} of the {written:,.0f} rollouts that it was written with. "
            "Unless you removed the others, it was cut short: copy it again."
        )


def json_list(array: Any) -> msgspec.Raw:
    """An array as JSON: NaN as null, and each float32 in the fewest digits that give it back."""
    texts = pa.array(array, from_pandas=True).cast(pa.string()).fill_null("null")
    texts = pc.if_else(pc.equal(texts, "-0"), "-0.0", texts)  # a whole number would lose the sign
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), ",")
    return msgspec.Raw(f"[{joined[0].as_py()}]")
