"""One file of a folder of steps. It is opened anew for each reading, since there may be thousands."""

import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from tokenwin.errors import InputError, gist
from tokenwin.run import jsonl, parquet, store, stored
from tokenwin.run.records import Detail, Rollout, json_text
from tokenwin.run.step_files import SUPERSEDED
from tokenwin.run.stored import Place, Source, StoredRollout

_TOKENS_PER_BATCH = 1 << 17
_ATTEMPTS = 5  # to open a file that is being replaced at that moment


class FileState(NamedTuple):
    """Tells one version of a file from the next. Moving the file does not change it."""

    size: int
    modified: int  # in nanoseconds since 1970
    inode: int

    @classmethod
    def of(cls, path: Path) -> "FileState | None":
        try:
            status = os.stat(path)
        except OSError:
            return None
        return cls(status.st_size, status.st_mtime_ns, status.st_ino)


class _Lines:
    """A JSONL file, with the methods of a `RunFile`. It has no index, so it is read whole."""

    def __init__(self, path: Path) -> None:
        self._records = list(jsonl.read(path))
        self.starts = [0, len(self._records)]

    def entries(self, source: Source) -> list[StoredRollout]:
        return [StoredRollout.of(record, Place(source, 0, i)) for i, record in enumerate(self._records)]

    def read_rows(self, start: int, stop: int, detail: Detail) -> list[Rollout]:
        return [stored.reduced(record, detail) for record in self._records[start:stop]]

    def close(self) -> None:
        self._records = []


class StepPart(Source):
    """Gives the rollouts that the file held when it was indexed, or an error, whatever has become of it."""

    def __init__(self, path: Path, *, may_grow: bool) -> None:
        """If it `may_grow`, its rollouts' checksums are kept, to know them again in a longer file."""
        super().__init__()
        self.path = path
        self.finish: Callable[[list[Rollout]], Sequence[Rollout]] = list  # applied to all that is read
        with _opened(path) as (file, self.state):
            self.entries = file.entries(self)
            self._spans = [
                range(*ends) for ends in pairwise(file.starts)
            ]  # of rows: each group, then each batch
            self.checksums = _checksums(file, len(self.entries)) if may_grow else None

        self._batch_of = self._batches()

    def _batches(self) -> list[int]:
        """Top-k lists make groups small. Without the lists, it is far quicker to read several at once."""
        n_groups, batch_of, tokens = len(self._spans), list[int](), 0
        for rows in self._spans[:n_groups]:
            size = sum(entry.n_tokens for entry in self.entries[rows.start : rows.stop])
            if not batch_of or (tokens := tokens + size) > _TOKENS_PER_BATCH:
                self._spans.append(rows)
                tokens = size
            self._spans[-1] = range(self._spans[-1].start, rows.stop)
            batch_of.append(len(self._spans) - 1)
        return batch_of

    def group(self, group: int, detail: Detail) -> Sequence[Rollout]:
        if detail == Detail.TOP_TOKENS:
            return super().group(group, detail)
        batch = self._batch_of[group]
        skipped = self._spans[group].start - self._spans[batch].start
        return super().group(batch, detail)[skipped : skipped + len(self._spans[group])]

    def extends(self, earlier: "StepPart") -> bool:
        """Whether it begins with all the rollouts of that version of the file."""
        ours, theirs = self.checksums, earlier.checksums
        return ours is not None and theirs is not None and ours[: len(theirs)] == theirs

    def read_group(self, group: int, detail: Detail) -> Sequence[Rollout]:
        rows = self._spans[group]
        for path in (self.path, self.path.parent / SUPERSEDED / self.path.name):
            try:
                with _opened(path) as (file, state):
                    if state == self.state or self._is_start_of(file):
                        self.state = state
                        return self.finish(file.read_rows(rows.start, rows.stop, detail))
            except InputError:
                if os.path.exists(path):
                    raise
        raise InputError(
            f"{self.path} was {'replaced' if os.path.exists(self.path) else 'removed'} after it was opened, "
            "as happens when training restarts. Load the folder again."
        )

    def _is_start_of(self, file: parquet.RunFile | _Lines) -> bool:
        known = self.checksums
        return known is not None and _checksums(file, len(known)) == known


@contextmanager
def _opened(path: Path) -> Iterator[tuple[parquet.RunFile | _Lines, FileState]]:
    for _ in range(_ATTEMPTS):
        state = FileState.of(path)
        try:
            is_parquet = path.suffix.lower() == ".parquet" or store.is_parquet(path)
            file = parquet.RunFile(path) if is_parquet else _Lines(path)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {gist(error)}.") from error
        try:
            if state and state == FileState.of(path):
                yield file, state
                return
        finally:
            file.close()
    raise InputError(f"{path} keeps changing while it is read. Wait until it is written.")


def _checksums(file: parquet.RunFile | _Lines, n: int) -> list[int]:
    return [_checksum(record) for record in file.read_rows(0, n, Detail.LOGPROBS)]


def _checksum(record: Rollout) -> int:
    facts = record.step, record.reward, record.messages, record.metadata, record.response, record.value_names
    found = zlib.crc32(json_text([facts, [score.pair for score in record.scores], record.images]).encode())
    for values in (record.ids, *(score.logprob for score in record.scores)):
        found = zlib.crc32(b"" if values is None else values.tobytes(), found)
    return found
