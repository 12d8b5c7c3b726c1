"""Notice which files of a folder were added, changed or removed, cheaply even if there are many."""

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tokenwin.inputs.step_folders import names_in
from tokenwin.run.step_files import StepFile
from tokenwin.run.step_parts import FileState

SETTLED_SECONDS = 2.0  # a file system may give two changes the same time if they are closer than this
_RECENT = 8  # the files last changed, which are checked at every look
_SWEPT = 32  # of the others, which are checked in turn


class Seen(NamedTuple):
    changed: list[str]  # or new
    gone: list[str]


class FolderWatch:
    def __init__(self, folder: Path, takes: Callable[[str], bool], *, written_in_place: bool = False) -> None:
        """A file that is `written_in_place` is held back until it has stopped changing."""
        self._folder, self._takes, self._in_place = folder, takes, written_in_place
        self._listed: set[str] = set()
        self._folder_state: FileState | None = None
        self._list_until: float | None = None
        self._states: dict[str, FileState] = {}
        self._unsettled: dict[str, tuple[FileState, float]] = {}  # and since when it has been so
        self._recent: deque[str] = deque(maxlen=_RECENT)
        self._latest: dict[int, str] = {}  # of each rank of a logger, which may yet grow
        self._to_sweep: list[str] = []

    def look(self) -> Seen:
        self._to_sweep = self._to_sweep or list(self._states)
        names = {*self._come_or_gone(), *self._recent, *self._latest.values(), *self._unsettled}
        names.update(self._to_sweep[-_SWEPT:])
        del self._to_sweep[-_SWEPT:]
        changed, gone = {}, []
        for name in names:
            if (state := FileState.of(self._folder / name)) is None:
                self._unsettled.pop(name, None)
                self._listed.discard(name)
                if self._states.pop(name, None):
                    gone.append(name)
            elif state != self._states.get(name) and self._has_settled(name, state):
                self._states[name] = changed[name] = state
        for name in sorted(changed, key=lambda name: (changed[name].modified, name)):
            self._recent.append(name)
            if file := StepFile.named(name):
                self._latest[file.rank] = name
        return Seen(list(changed), gone)

    def _come_or_gone(self) -> list[str]:
        state, now = FileState.of(self._folder), time.monotonic()
        if state != self._folder_state:
            self._folder_state, self._list_until = state, now + SETTLED_SECONDS
        elif self._list_until is None:
            return []
        elif now >= self._list_until:
            self._list_until = None
        before, self._listed = self._listed, names_in(self._folder)
        return list(filter(self._takes, before ^ self._listed))

    def _has_settled(self, name: str, state: FileState) -> bool:
        if not self._in_place:
            return True
        if name not in self._unsettled or self._unsettled[name][0] != state:
            self._unsettled[name] = state, time.monotonic()
        # By our own clock too, as a file server's may be ahead.
        quiet = max(time.time() - state.modified / 1e9, time.monotonic() - self._unsettled[name][1])
        if quiet >= SETTLED_SECONDS:
            del self._unsettled[name]
        return quiet >= SETTLED_SECONDS
