"""Keep a run up to date while a trainer or a `score` job adds to it."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple

from tokenwin import files
from tokenwin.errors import InputError, TokenwinError, warn
from tokenwin.inputs.feeds import Feed, feed_of
from tokenwin.inputs.rows.columns import Keys
from tokenwin.inputs.step_folders import Changes
from tokenwin.run.contents import Contents
from tokenwin.run.records import Entry, Pair
from tokenwin.run.run import Run
from tokenwin.run.verdicts import Verdicts, kind_of

_USUAL = Keys()


class News(NamedTuple):
    run: Run
    steps: frozenset[int | None]  # whose rollouts were added, changed or withdrawn. None is for no step


class _Shape(NamedTuple):
    """What a run's views depend on, besides its rollouts one by one."""

    pairs: list[Pair]
    verdicts: Verdicts
    provenance: str


class Follower:
    """Polls a path, and keeps `run` up to date. `run` is empty only until there is something to show.

    Each update is a new `Run`, so other threads may go on reading the old one. A rollout keeps its number.
    """

    def __init__(
        self,
        path: files.PathLike,
        tokenizer: files.PathLike | None = None,
        keys: Keys = _USUAL,
        view: Callable[[Run], Run] = lambda run: run,
    ) -> None:
        """`view` may set a threshold, a control, a loss and windows. It must keep every rollout."""
        self.path, self._tokenizer, self._keys, self._view = files.expanded(path), tokenizer, keys, view
        self.run = Run([])
        self.unready: str | None = None  # why a job's rollouts so far cannot be shown in that view
        self._feed: Feed | None = None
        self._entries: dict[int, Entry] = {}
        self._kinds = Counter[Hashable]()
        self._examples: dict[Hashable, Entry] = {}  # one of each kind, so that none need a walk over all
        self._pairs: dict[Pair, None] = {}  # in the order first seen, which a page relies on
        self._shape: _Shape | None = None
        self._unshown: set[int] = set()  # the rollouts in which `run` is behind
        self._steps: set[int | None] = set()  # and their steps
        self._lock, self._last_error = threading.Lock(), ""
        self.poll()

    def poll(self) -> News | None:
        """Once there is a run, what goes wrong is a warning, and the run stays as it was."""
        with self._lock:
            try:
                self._feed = self._feed or feed_of(self.path, self._tokenizer, self._keys)
                changes = self._feed.changes() if self._feed else Changes()
            except TokenwinError as error:
                if not self.run:
                    raise
                if self._last_error != (said := str(error)):
                    warn(said)
                self._last_error = said
                return None
            if not any(changes):
                return None
            self._take(changes)
            return self._show() if self._entries else None

    def _take(self, changes: Changes) -> None:
        for number in (*changes.withdrawn, *(entry.rollout for entry in changes.added)):
            self._unshown.add(number)
            if old := self._entries.get(number):
                self._kinds[_kind(old)] -= 1
                self._steps.add(old.step)
        for number in changes.withdrawn:
            self._entries.pop(number, None)
        for entry in changes.added:
            self._entries[entry.rollout], kind = entry, _kind(entry)
            self._kinds[kind] += 1
            self._steps.add(entry.step)
            if self._examples.setdefault(kind, entry) is entry:
                self._pairs |= dict.fromkeys(score.pair for score in entry.scores)

    def _show(self) -> News | None:
        shape, contents = self._shape_now(), None
        if shape != self._shape or not self.run:
            contents = self._viewed(shape)
            if contents is None and not self.run:
                return None
            if self._shape and shape.verdicts != self._shape.verdicts:  # what is right has changed for all
                self._steps.update(entry.step for entry in self._entries.values())
            self._shape = shape
        if contents is None:
            added = [self._entries[number] for number in self._unshown if number in self._entries]
            contents = self.run.contents.updated(added, self._unshown)
        self.run, steps = Run(contents), frozenset(self._steps)
        self._unshown, self._steps = set(), set()
        return News(self.run, steps)

    def _shape_now(self) -> _Shape:
        first = next(iter(self._entries.values()))
        examples = [first, *(self._examples[kind] for kind in +self._kinds)]
        held = {score.pair for entry in examples for score in entry.scores}
        pairs = [pair for pair in self._pairs if pair in held and not pair.is_student]
        return _Shape(pairs, Verdicts.of_run(examples), first.provenance)

    def _viewed(self, shape: _Shape) -> Contents | None:
        """The one place that walks the whole index: at first, and when a new teacher or scale appears."""
        assert self._feed
        try:
            return self._view(Run(replace(Contents.of(self._entries.values()), pairs=shape.pairs))).contents
        except InputError as error:
            if not (self.run or self._feed.is_scoring):
                raise
            self.unready = str(error)
            return None


def _kind(entry: Entry) -> Hashable:
    return kind_of(entry), tuple((score.teacher, score.context) for score in entry.scores)
