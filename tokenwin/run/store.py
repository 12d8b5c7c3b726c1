"""Open, read and write a run file of either type, and open a journal as a run."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sized
from itertools import chain
from pathlib import Path

from tokenwin import files
from tokenwin.errors import InputError, TokenwinError, gist, warn
from tokenwin.run import jsonl, parquet, stored
from tokenwin.run.journal import Journal
from tokenwin.run.records import Detail, Entry, Rollout
from tokenwin.run.stored import Place, Source, StoredRollout

_WRITERS = {".parquet": parquet.write, ".jsonl": jsonl.write}
LARGE_JSONL_BYTES = 256 << 20  # of data, once it is parsed


def has_run_suffix(path: Path) -> bool:
    return path.suffix.lower() in _WRITERS


def check_output(path: Path) -> None:
    if not has_run_suffix(path):
        raise InputError(f"The output {path} must end in {' or '.join(_WRITERS)}.")
    files.check_writable(path)


def write(entries: Iterable[Entry], path: Path, n_rollouts: int | None = None) -> None:
    """The number of rollouts is stored too, so that a JSONL file cut at the end of a line is noticed."""
    check_output(path)
    n_rollouts = len(entries) if isinstance(entries, Sized) else n_rollouts
    with files.replacing(path) as file:
        _WRITERS[path.suffix.lower()]((entry.read(Detail.TOP_TOKENS) for entry in entries), file, n_rollouts)


def read(path: Path) -> Iterator[Rollout]:
    """Every rollout, whole, one at a time."""
    return iter(parquet.RunFile(path)) if is_parquet(path) else jsonl.read(path)


def index(path: Path) -> list[Entry]:
    """The rollouts of a small file, or entries that read a large one when they are asked to."""
    if is_parquet(path):
        return parquet.RunFile(path).index()
    records, held, size = jsonl.read(path), list[Entry](), 0
    for record in records:
        held.append(record)
        if (size := size + stored.n_bytes(record)) > LARGE_JSONL_BYTES:
            return _through_parquet(chain(_emptying(held), records), path)
    return held


def first_entry(path: Path) -> Entry | None:
    """The file's first entry, to tell what the file holds. Its tokens cannot be read."""
    if not is_parquet(path):
        return next(jsonl.read(path), None)
    file = parquet.RunFile(path)
    try:
        return next(iter(file.entries(file, n_groups=1)), None)
    finally:
        file.close()


def journal_index(path: Path) -> list[Entry]:
    """What an unfinished run holds at this moment."""
    source = _OpenJournal(path)
    if damage := source.journal.damage(at_the_end=False):
        warn(damage)
    if source.is_small:
        return list(source.journal)
    return [StoredRollout.of(record, Place(source, record.rollout, 0)) for record in source.journal]


class _OpenJournal(Source):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.is_small = os.path.exists(path) and path.stat().st_size <= stored.SMALL_BYTES
        self.journal = Journal(path)
        weakref.finalize(self, self.journal.close)

    def read_group(self, group: int, detail: Detail) -> list[Rollout]:
        return [stored.reduced(self.journal.get(group), detail)]


def is_parquet(path: Path) -> bool:
    if path.exists() and not path.is_file():  # a pipe would lose its start to the look at its type
        raise InputError(
            f"{path} is {'a folder' if path.is_dir() else 'not an ordinary file'}. Name a run file."
        )
    return files.first_bytes(path, len(parquet.MAGIC)) == parquet.MAGIC


def _through_parquet(records: Iterable[Entry], path: Path) -> list[Entry]:
    """JSONL cannot be read in parts, so a temporary copy is. It lasts while it is open."""
    with tempfile.TemporaryDirectory(prefix="tokenwin-", ignore_cleanup_errors=True) as folder:
        copy = Path(folder, "run.parquet")
        try:
            with copy.open("wb") as file:
                parquet.write((record.read(Detail.TOP_TOKENS) for record in records), file)
        except OSError as error:
            raise TokenwinError(
                f"{path} is too large to hold in memory, and its copy {copy} could not be written: "
                f"{gist(error)}. Set TMPDIR to a folder with more room."
            ) from error
        return parquet.RunFile(copy, name=path).index()


def _emptying(held: list[Entry]) -> Iterator[Entry]:
    held.reverse()
    while held:
        yield held.pop()
