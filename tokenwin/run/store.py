"""Read and write a run file of either type, a rollout at a time."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from tokenwin import files
from tokenwin.errors import InputError
from tokenwin.run import jsonl, parquet
from tokenwin.run.records import Rollout

_WRITERS = {".parquet": parquet.write, ".jsonl": jsonl.write}


def has_run_suffix(path: Path) -> bool:
    return path.suffix.lower() in _WRITERS


def check_output(path: Path) -> None:
    if not has_run_suffix(path):
        raise InputError(f"The output {path} must end in {' or '.join(_WRITERS)}.")
    files.check_writable(path)


def write(records: Iterable[Rollout], path: Path) -> None:
    check_output(path)
    with files.replacing(path) as file:
        _WRITERS[path.suffix.lower()](records, file)


def read(path: Path) -> Iterator[Rollout]:
    if path.exists() and not path.is_file():  # a pipe would lose its start to the look at its type
        raise InputError(
            f"{path} is {'a folder' if path.is_dir() else 'not an ordinary file'}. Name a run file."
        )
    is_parquet = files.first_bytes(path, len(parquet.MAGIC)) == parquet.MAGIC
    return parquet.read(path) if is_parquet else jsonl.read(path)
