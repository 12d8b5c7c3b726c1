"""The sources that a `Follower` polls: a folder of steps, a trainer's dumps, a `score` job or its shards."""

import os
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import msgspec

from tokenwin.errors import InputError, warn
from tokenwin.files import PathLike
from tokenwin.inputs import step_folders
from tokenwin.inputs.folder_watch import FolderWatch
from tokenwin.inputs.foreign import formats, slime, steps
from tokenwin.inputs.foreign.importer import Importer
from tokenwin.inputs.foreign.tokenise import with_tokens
from tokenwin.inputs.load import TRAINERS_FOLDERS, read_run
from tokenwin.inputs.rows.columns import Keys
from tokenwin.inputs.step_folders import Changes, StepFolder
from tokenwin.run import shards, store, stored
from tokenwin.run.journal import Journal, journal_path
from tokenwin.run.numbering import Numbering
from tokenwin.run.records import Detail, Entry, Rollout
from tokenwin.run.run import Run
from tokenwin.run.step_parts import FileState
from tokenwin.run.stored import Place, Source, StoredRollout


class Feed(Protocol):
    @property
    def is_scoring(self) -> bool:
        """Whether the rollouts so far may still gain scores."""

    def changes(self) -> Changes:
        """The rollouts that were added, changed or withdrawn since the last call."""


def feed_of(path: Path, tokenizer: PathLike | None, keys: Keys) -> Feed | None:
    """The feed for this path, or None while it holds nothing that shows which kind it is."""
    if not os.path.isdir(path):
        output = path.with_suffix("") if path.suffix == ".journal" else path
        is_there = os.path.exists(output) or os.path.exists(journal_path(output))
        return _Job(output, tokenizer, keys) if is_there else None
    names = step_folders.names_in(path)
    if (logged := step_folders.is_logged(names)) or step_folders.is_saved(path, names):
        return _Steps(StepFolder(path, tokenizer, logged=logged))
    if any(name.endswith(".journal") for name in names):
        return _Shards(path, tokenizer, keys)
    inner = [path / name for name in TRAINERS_FOLDERS if os.path.isdir(path / name)]
    for folder in inner if inner and not shards.run_files(path, only_runs=True) else [path]:
        for file in steps.in_order(shards.run_files(folder)):
            try:
                name = formats.recognise(file, keys).name if os.path.getsize(file) else None
            except (InputError, OSError):  # it may be half written
                continue
            if name in (formats.RUN, formats.EVAL_JSONL):
                return _Shards(folder, tokenizer, keys) if _is_whole(file, name) else None
            if name:
                return _Dumps(folder, file.suffix, name, tokenizer, keys)
    return None


def _is_whole(path: Path, format_name: str) -> bool:
    """Whether a run's file is readable. A trainer's half-written first file is also taken for a run."""
    try:
        return format_name != formats.RUN or store.first_entry(path) is not None
    except InputError:
        return False


class _Steps:
    is_scoring = False

    def __init__(self, folder: StepFolder) -> None:
        self._folder, self._watch = folder, FolderWatch(folder.folder, folder.takes)

    def changes(self) -> Changes:
        seen = self._watch.look()
        return self._folder.update(*seen) if any(seen) else Changes()


class _Dumps:
    """Another trainer's files have no index, so their rollouts stay in memory."""

    is_scoring = False

    def __init__(self, folder: Path, suffix: str, name: str, tokenizer: PathLike | None, keys: Keys) -> None:
        self._folder, self._format, self._tokenizer, self._keys = folder, name, tokenizer, keys
        self._watch = FolderWatch(
            folder, lambda name: name.endswith(suffix) and not name.startswith("."), written_in_place=True
        )
        self._numbering, self._held = Numbering(), dict[str, list[Rollout]]()
        self._said: set[str] = set()
        self._has_sources = False

    def changes(self) -> Changes:
        seen = self._watch.look()
        read = {
            path.name: self._read(path) for path in steps.in_order([self._folder / n for n in seen.changed])
        }
        withdrawn = [record for name in (*seen.gone, *read) for record in self._held.pop(name, ())]
        self._numbering.take_back(withdrawn)
        for name, records in read.items():
            self._numbering.give(records, self._numbering.n_rollouts)
            self._held[name] = records
        added = [record for records in read.values() for record in records]
        self._has_sources |= self._format == slime.NAME and any(record.source for record in added)
        for record in added if self._has_sources else ():  # as `steps.read` does
            record.source = record.source or "train"
        return Changes(
            with_tokens(added, self._tokenizer) if self._tokenizer else added,
            [record.rollout for record in withdrawn],
        )

    def _read(self, path: Path) -> list[Rollout]:
        importer = Importer(str(self._folder), self._keys, is_folder=True)
        try:
            if not os.path.getsize(path):
                return []
            if (log := formats.recognise(path, self._keys)).name != self._format:
                raise InputError(f"{path} is incomplete, or not in the format of the files before it.")
            formats.read([log], importer)
            importer.notes.leave_out(self._said)
            return importer.finish(log.name, self._tokenizer)
        except (InputError, OSError) as error:
            warn(f"{path} is left out until it changes: {error}")
            return []


class _GrowingJournal(Source):
    """A group is one state of a rollout, so an entry reads the same however the journal grows."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._journal, self._lock = Journal(path), threading.Lock()
        weakref.finalize(self, self._journal.close)
        self._states: list[Sequence[int]] = []
        self._provenance: str | None = None

    def is_at(self, path: Path) -> bool:
        return self._journal.is_at(path)

    def news(self) -> list[Entry]:
        journal, entries = self._journal, list[Entry]()
        with self._lock:
            changed = journal.catch_up()
        if journal.provenance != self._provenance:
            self._provenance, changed = journal.provenance, journal.numbers()
        for number in sorted(changed):
            self._states.append(journal.frames_of(number))
            (record,) = self.read_group(len(self._states) - 1, Detail.TOP_TOKENS)
            entries.append(StoredRollout.of(record, Place(self, len(self._states) - 1, 0)))
        return entries

    def read_group(self, group: int, detail: Detail) -> list[Rollout]:
        with self._lock:
            return [stored.reduced(self._journal.assembled(self._states[group]), detail)]


class _Job:
    """Follows a `score` job: its journal while there is one, and then its output."""

    def __init__(self, output: Path, tokenizer: PathLike | None, keys: Keys) -> None:
        self._output, self._tokenizer, self._keys = output, tokenizer, keys
        self._journal: _GrowingJournal | None = None
        self._state: FileState | None = None
        self.numbers: set[int] = set()

    @property
    def is_scoring(self) -> bool:
        return self._journal is not None

    def changes(self) -> Changes:
        path = journal_path(self._output)
        if self._journal and self._journal.is_at(path):
            added = self._journal.news()
            self.numbers.update(entry.rollout for entry in added)
            return Changes(added)
        if os.path.isfile(path):
            self._journal, self._state = _GrowingJournal(path), None
            return self._replaced_by(self._journal.news())
        if (state := FileState.of(self._output)) in (None, self._state):
            return Changes()
        self._journal, self._state = None, state
        return self._replaced_by(read_run(self._output, self._tokenizer, self._keys).contents.index)

    def _replaced_by(self, entries: Sequence[Entry]) -> Changes:
        before, self.numbers = self.numbers, {entry.rollout for entry in entries}
        return Changes(entries, sorted(before - self.numbers))


class _Shards:
    def __init__(self, folder: Path, tokenizer: PathLike | None, keys: Keys) -> None:
        self._folder, self._tokenizer, self._keys = folder, tokenizer, keys
        self._jobs: dict[Path, _Job] = {}
        self._firsts: dict[Path, Run] = {}  # a rollout of each shard, to check the next one against
        self._refused: set[Path] = set()

    @property
    def is_scoring(self) -> bool:
        return any(job.is_scoring for job in self._jobs.values())

    def changes(self) -> Changes:
        added: list[Entry] = []
        withdrawn: list[int] = []
        paths = shards.run_files(self._folder, only_runs=True) if os.path.isdir(self._folder) else []
        for path in (path for path in paths if path not in self._refused):
            job = self._jobs.setdefault(path, _Job(path, self._tokenizer, self._keys))
            try:
                changes = job.changes()
            except InputError as error:
                warn(f"{path} is left out until it changes: {error}")
                continue
            if changes.added and path not in self._firsts and not self._fits(path, changes.added[0]):
                continue
            added += changes.added
            withdrawn += changes.withdrawn
        return Changes(added, withdrawn)

    def _fits(self, path: Path, entry: Entry) -> bool:
        firsts = self._firsts | {path: Run([msgspec.structs.replace(entry)])}
        try:
            shards.check(firsts)
        except InputError as error:
            warn(f"{path} is left out: {error}")
            self._refused.add(path)
            del self._jobs[path]
            return False
        self._firsts = firsts
        return True
