"""Index a folder of tokenwin's own files for training steps: a logger's, or runs that a user saved."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec

from tokenwin.errors import InputError, count, warn
from tokenwin.files import PathLike
from tokenwin.inputs.foreign import steps
from tokenwin.inputs.foreign.tokenise import lacks_tokens, text_adder, with_tokens
from tokenwin.run import store
from tokenwin.run.numbering import Numbering
from tokenwin.run.provenance import Provenance
from tokenwin.run.records import Detail, Entry, Rollout
from tokenwin.run.step_files import StepFile
from tokenwin.run.step_parts import StepPart

_LOOKED_AT = 3  # files, to tell what a folder holds although one is damaged
_NAMED = 5  # damaged files, each in a warning of its own


class Changes(NamedTuple):
    added: Sequence[Entry] = ()  # each in place of any earlier rollout of its number
    withdrawn: Sequence[int] = ()


class _Held(NamedTuple):
    part: StepPart
    entries: list[Entry]


def names_in(folder: Path) -> set[str]:
    try:
        return set(os.listdir(folder))
    except OSError:
        return set()


def is_logged(names: Iterable[str]) -> bool:
    return any(map(StepFile.named, names))


def is_saved(folder: Path, names: Iterable[str]) -> bool:
    """Whether its first run has a step, and is not a shard."""
    paths = steps.in_order([folder / name for name in names if _may_be_run(name)])
    for path in paths[:_LOOKED_AT] + paths[_LOOKED_AT:][-1:]:
        try:
            if first := store.first_entry(path):
                return _is_of_step(first)
        except InputError:
            continue
    return False


class StepFolder:
    """The index of such a folder, which is told of each file that comes, changes or goes."""

    def __init__(self, folder: Path, tokenizer: PathLike | None, *, logged: bool) -> None:
        self.folder, self._tokenizer, self._logged = folder, tokenizer, logged
        self._numbering = Numbering()
        self._held: dict[str, _Held] = {}
        self._attempts: dict[int, dict[int, int]] = {}  # by rank, the first step of each logger

    def takes(self, name: str) -> bool:
        return StepFile.named(name) is not None if self._logged else _may_be_run(name)

    def read_whole(self, names: Iterable[str]) -> Sequence[Entry] | None:
        """None if the files are separate runs, and not the steps of one."""
        parts, problems = self._read(self._current([name for name in names if self.takes(name)]))
        if not self._logged and not _are_one_run(parts):
            return None
        if not parts:
            raise InputError(f"No step in {self.folder} can be read. {' '.join(problems[:1])}")
        _warn_of(problems)
        return self._take(parts).added

    def update(self, changed: Iterable[str], gone: Iterable[str]) -> Changes:
        n_attempts, changed = sum(map(len, self._attempts.values())), list(changed)
        parts, problems = self._read(self._current(changed))
        problems += [f"{part.path} does not hold a training step." for part in parts if not _is_steps(part)]
        parts = [part for part in parts if _is_steps(part)]
        _warn_of(problems)
        lost = {*gone, *changed} - {part.path.name for part in parts}
        if n_attempts != sum(map(len, self._attempts.values())):
            lost |= set(filter(self._is_taken_back, self._held))
        withdrawn = [number for name in lost for number in self._withdraw(name)]
        changes = self._take(parts)
        return Changes(changes.added, [*withdrawn, *changes.withdrawn])

    def _current(self, names: list[str]) -> list[str]:
        """Leaves out steps that were repeated after a restart, if the logger died before moving them."""
        for file in filter(None, map(StepFile.named, names)):
            firsts = self._attempts.setdefault(file.rank, {})
            firsts[file.started] = min(file.step, firsts.get(file.started, file.step))
        if stale := set(filter(self._is_taken_back, names)):
            warn(
                f"{self.folder} holds steps that training repeated after a restart, and only the repeats "
                f"are read. Left out: {count(len(stale), 'file')}, from {min(stale)} on."
            )
        return [name for name in names if name not in stale]

    def _is_taken_back(self, name: str) -> bool:
        if (file := StepFile.named(name)) is None:
            return False
        attempts = self._attempts[file.rank].items()
        return any(started > file.started and first <= file.step for started, first in attempts)

    def _read(self, names: list[str]) -> tuple[list[StepPart], list[str]]:
        """The files in order of step and rank, and what is wrong with the others."""
        paths = steps.in_order([self.folder / name for name in names])
        latest = {getattr(StepFile.named(path.name), "rank", None): path for path in paths}
        growing = {*latest.values(), *(path for path in paths if path.name in self._held)}
        parts, problems = [], []
        for path in paths:
            try:
                part = StepPart(path, may_grow=path in growing)
            except InputError as error:
                if os.path.lexists(path):  # else a restart has just moved it
                    problems.append(str(error))
                continue
            if part.entries:
                parts.append(part)
            else:
                problems.append(f"{path} holds no rollouts.")
        return sorted(parts, key=lambda part: part.entries[0].step or 0), problems

    def _take(self, parts: list[StepPart]) -> Changes:
        added: list[Entry] = []
        withdrawn: list[int] = []
        for part in parts:
            name, kept = part.path.name, list[Entry]()
            if name in self._held and part.extends(self._held[name].part):
                kept = self._held[name].entries
            else:
                withdrawn += self._withdraw(name)
            new = self._with_texts(part)[len(kept) :]
            self._numbering.give(new, kept[0].rollout if kept else self._numbering.n_rollouts)
            self._held[name] = _Held(part, kept + new)
            added += new
        return Changes(added, withdrawn)

    def _withdraw(self, name: str) -> list[int]:
        entries = self._held.pop(name).entries if name in self._held else []
        self._numbering.take_back(entries)
        return [entry.rollout for entry in entries]

    def _with_texts(self, part: StepPart) -> list[Entry]:
        """Ids get their text as they are read, so that they can stay in their file."""
        lacking = list(filter(lacks_tokens, part.entries))
        if self._tokenizer is None or not lacking:
            return list(part.entries)
        if not all(entry.outline.has_ids for entry in lacking):
            return list(with_tokens([e.read(Detail.TOP_TOKENS) for e in part.entries], self._tokenizer))
        part.finish = self._text_adder
        for entry in lacking:
            entry.sizes = msgspec.structs.replace(entry.sizes, has_texts=True)
            entry.sums = None  # they were made before any token was known to be the stop token
            for score in entry.scores:
                score.sums = None
        return list(part.entries)

    @cached_property
    def _text_adder(self) -> Callable[[list[Rollout]], list[Rollout]]:
        assert self._tokenizer is not None
        return text_adder(self._tokenizer)


def _may_be_run(name: str) -> bool:
    return not name.startswith(".") and name.lower().endswith((".parquet", ".jsonl", ".jsonl.gz"))


def _is_of_step(entry: Entry) -> bool:
    return entry.step is not None and not Provenance.of(entry.provenance).settings.shard


def _is_steps(part: StepPart) -> bool:
    return all(map(_is_of_step, part.entries))


def _are_one_run(parts: list[StepPart]) -> bool:
    """Ranks may share a step. Two files that share one, and hold others too, are two histories."""
    held = [{entry.step for entry in part.entries} for part in parts]
    are_apart = sum(map(len, held)) == len(set().union(*held))
    return len(parts) > 0 and all(map(_is_steps, parts)) and (are_apart or all(len(its) == 1 for its in held))


def _warn_of(problems: list[str]) -> None:
    for problem in problems[:_NAMED]:
        warn(f"{problem} The other steps are read without it.")
    if problems[_NAMED:]:
        warn(f"Also left out: {count(len(problems) - _NAMED, 'more file')} that cannot be read.")
