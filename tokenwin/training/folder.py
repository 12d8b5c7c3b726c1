"""Write one rank's step files to a logger's folder, within its size limit and across restarts."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tokenwin import files
from tokenwin.errors import TokenwinError, gist
from tokenwin.run.step_files import SUPERSEDED, StepFile


class NotSaved(TokenwinError):
    """The disk, or the folder's limit, has refused."""


@contextmanager
def saving_in(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, TokenwinError) as error:
        why = gist(error.__cause__ or error)
        raise NotSaved(f"Cannot save steps in {folder}: {why}. Free some space, or log elsewhere.") from error


class Folder:
    def __init__(self, path: Path, rank: int, max_bytes: float) -> None:
        self.path, self._rank, self._max_bytes = path, rank, max_bytes
        self._started = time.time_ns() // 1_000_000
        self._sizes: dict[str, int] = {}
        self._latest_step, self._has_started = 0, False

    def write(self, step: int, data: bytes) -> None:
        name = StepFile(step, self._rank, self._started).name
        with saving_in(self.path):
            if has_room := self._used() - self._sizes.get(name, 0) + len(data) <= self._max_bytes:
                with files.replacing(self.path / name) as file:
                    file.write(data)
        if not has_room:
            raise NotSaved(
                f"{self.path} has reached its limit of {self._max_bytes / 1e9:g} GB at step {step}, so "
                "steps are no longer saved. Raise max_gb, or log less: raise `every`, or lower `rollouts` "
                "or `top_logprobs`."
            )
        self._latest_step = step

    def start_at(self, step: int) -> None:
        """Move aside what an earlier attempt logged from this step on.

        Each rank moves its own files. A new job may have fewer ranks than the old, so it also moves the files
        of loggers that began before its own earlier one ended. The new job's loggers began after that.
        """
        is_new_job, self._has_started = not self._has_started, True
        with saving_in(self.path):
            self._remove_drafts()
            found = self._step_files()
            if not (own := [file for file in found if file.rank == self._rank]):
                return
            last = max(own, key=lambda file: (file.started, file.step))
            ended = last.started
            with suppress(FileNotFoundError):  # another rank has just moved it
                ended = max(ended, (self.path / last.name).stat().st_mtime_ns // 1_000_000)
            self._started = max(time.time_ns() // 1_000_000, ended + 1)
            for file in found:
                if file.step >= step and (file.rank == self._rank or (is_new_job and file.started <= ended)):
                    (self.path / SUPERSEDED).mkdir(exist_ok=True)
                    with suppress(FileNotFoundError):
                        (self.path / file.name).rename(self.path / SUPERSEDED / file.name)

    def _remove_drafts(self) -> None:
        """Those of a process that was killed while it wrote."""
        drafts = (name[1:].rsplit(".", 2)[0] for name in self._names(self.path) if name.endswith(".tmp"))
        for name in filter(StepFile.named, drafts):
            files.remove_dead_drafts(self.path / name)

    def _step_files(self) -> list[StepFile]:
        return [file for file in map(StepFile.named, self._names(self.path)) if file]

    def _used(self) -> int:
        """By all ranks and attempts. Only the latest steps' files can still grow."""
        sizes = {}
        for folder in (self.path, self.path / SUPERSEDED):
            for name in self._names(folder):
                if (file := StepFile.named(name)) is None:
                    continue
                if name in self._sizes and file.step < self._latest_step:
                    sizes[name] = self._sizes[name]
                else:
                    with suppress(FileNotFoundError):
                        sizes[name] = (folder / name).stat().st_size
        self._sizes = sizes
        return sum(sizes.values())

    @staticmethod
    def _names(folder: Path) -> list[str]:
        return os.listdir(folder) if folder.is_dir() else []
