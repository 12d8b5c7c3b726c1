"""A run by its training steps, kept up to date, so that the page is sent one step or one problem at a time.

static/step-types.d.ts declares the same shapes. The work for a new step depends on that step alone.
"""

import itertools
import threading
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from tokenwin.errors import InputError, TokenwinError, gist
from tokenwin.run.contents import Contents
from tokenwin.run.records import Entry
from tokenwin.run.run import Run

if TYPE_CHECKING:
    from tokenwin.analysis.curves import Point
    from tokenwin.inputs.following import Follower

LATEST, NO_STEP = -1, -2  # what the page calls the newest step, and the rollouts that have none
MAX_PROBLEM_ROLLOUTS = 512  # each may lie in a file of its own
_SECONDS_PER_ANSWER = 0.25  # spent on curves, so that the page's other questions need not wait


class Scope(msgspec.Struct, kw_only=True):
    """The rollouts that a page wants: those of a problem or else of a step, and in any case `rollout`."""

    step: int = LATEST
    problem: int = -1
    rollout: int = -1


class Shown(msgspec.Struct):
    """The rollouts that a page was given."""

    step: int
    problem: int
    version: int  # of the run, which rises whenever rollouts arrive, change or go
    stride: int = 1  # one in so many of the problem's steps


class Step(msgspec.Struct):
    step: int
    rollouts: int  # 0 once it is withdrawn
    points: "list[Point] | None"  # None until they are worked out
    serial: int


class Selection(NamedTuple):
    contents: Contents
    shown: Shown


def has_steps(contents: Contents) -> bool:
    """One step alone makes no curve."""
    return len(contents.by_step) > 1


class Timeline:
    def __init__(self, run: Run, follower: "Follower | None" = None) -> None:
        self.run, self.follower = run, follower
        self._entries: dict[int, Entry] = {}  # by number
        self._of_step: dict[int, Sequence[Entry]] = {}
        self._steps_of: dict[int, set[int]] = {}  # by problem
        self._latest, self._version = NO_STEP, 0
        self._step_changed: dict[int, int] = {}  # in which version
        self._problem_changed: dict[int, int] = {}
        self._log: dict[int, Step] = {}  # in the order of their serials, so that a page gets only the end
        self._serials = itertools.count(1)
        self._pending: dict[int, None] = {}  # steps without points. The last is next
        self._lock, self._working = threading.Lock(), threading.Lock()
        self._take(run, [None, *_coarse_last(list(run.contents.by_step))])

    def select(self, scope: Scope) -> Selection:
        with self._lock:
            step, problem, wanted = scope.step, scope.problem, self._entries.get(scope.rollout)
            if wanted is not None:
                step, problem = _step_of(wanted), problem if wanted.problem == problem else -1
            step = step if step in self._of_step else self._latest
            if not self._steps_of.get(problem):
                entries = self._of_step.get(step, ())
                return Selection(self.run.contents.only(entries), Shown(step, -1, self._version))
            entries, stride = self._of_problem(problem, step)
            return Selection(self.run.contents.only(entries), Shown(step, problem, self._version, stride))

    def named(self, ranges: Iterable[tuple[int, int]]) -> Contents:
        """The rollouts from the first to the last number of each range. Unlike rows, numbers never shift."""
        numbers = itertools.chain.from_iterable(range(first, last + 1) for first, last in ranges)
        with self._lock:
            try:
                return self.run.contents.only(self._entries[number] for number in numbers)
            except KeyError as error:
                raise InputError(f"Rollout {error} is no longer in the run") from None

    def news(self, since: int, shown: Shown | None, seconds: float = _SECONDS_PER_ANSWER) -> dict[str, Any]:
        """Looks for new rollouts, works on the curves for about `seconds`, and tells all after `since`."""
        from tokenwin.analysis.curves import CURVES

        with self._working:
            trouble = self._poll()
            trouble = self._work_out(time.monotonic() + seconds) or trouble
            steps = list(itertools.takewhile(lambda step: step.serial > since, reversed(self._log.values())))
            return {
                "steps": steps,
                "serial": steps[0].serial if steps else since,
                "pending": len(self._pending),
                "curves": [
                    {"name": c.name, "label": c.label, "unit": c.unit, "ofPair": c.of_pair} for c in CURVES
                ],
                "version": self._version,
                "changed": shown is not None and self._has_changed(shown),
                "trouble": trouble,
            }

    def take_additions(self, run: Run) -> None:
        """The same rollouts, with a live page's continuations and hints."""
        with self._lock:
            if run is not self.run:
                self.run, self._entries = run, {entry.rollout: entry for entry in run.contents.index}
                self._of_step = {
                    s: [self._entries[e.rollout] for e in old] for s, old in self._of_step.items()
                }

    def _has_changed(self, shown: Shown) -> bool:
        if shown.problem >= 0:
            return self._problem_changed.get(shown.problem, 0) > shown.version
        return self._step_changed.get(shown.step, 0) > shown.version

    def _poll(self) -> str | None:
        try:
            if self.follower and (news := self.follower.poll()):
                self._take(news.run, sorted(news.steps, key=lambda step: -1 if step is None else step))
        except (TokenwinError, OSError) as error:  # what is shown stays, and the next poll tries again
            return gist(error)
        return self.follower.unready if self.follower and not self.run else None

    def _take(self, run: Run, steps: Iterable[int | None]) -> None:
        contents = run.contents
        groups = {
            NO_STEP if step is None else step: (
                [e for e in contents.index if e.step is None]
                if step is None
                else contents.by_step.get(step, ())
            )
            for step in steps
        }
        with self._lock:
            self.run, self._version = run, self._version + 1
            for step in groups:  # first, as a new step may reuse the numbers of a withdrawn one
                for entry in self._of_step.pop(step, ()):
                    del self._entries[entry.rollout]
                    self._steps_of[entry.problem].discard(step)
                    self._problem_changed[entry.problem] = self._version
            for step, entries in groups.items():
                self._add(step, entries)
            self._latest = max(contents.by_step, default=NO_STEP)

    def _add(self, step: int, entries: Sequence[Entry]) -> None:
        for entry in entries:
            self._entries[entry.rollout] = entry
            self._steps_of.setdefault(entry.problem, set()).add(step)
            self._problem_changed[entry.problem] = self._version
        self._step_changed[step] = self._version
        self._pending.pop(step, None)
        if entries:
            self._of_step[step] = entries
            if step != NO_STEP:
                self._pending[step] = None
        if entries or step in self._log:
            self._tell(step, len(entries), None)

    def _tell(self, step: int, rollouts: int, points: "list[Point] | None") -> None:
        self._log.pop(step, None)
        self._log[step] = Step(step, rollouts, points, next(self._serials))

    def _work_out(self, deadline: float) -> str | None:
        from tokenwin.analysis.curves import points_of_step

        trouble = None
        while self._pending:
            step, _ = self._pending.popitem()
            entries = self._of_step[step]
            try:
                self._tell(step, len(entries), points_of_step(self.run.contents, step, entries))
            except (TokenwinError, OSError) as error:  # one damaged file must not cost the other steps
                trouble = f"Step {step} is missing from the curves: {gist(error)}"
            if time.monotonic() > deadline:
                break
        return trouble

    def _of_problem(self, problem: int, wanted: int) -> tuple[list[Entry], int]:
        """From all its steps or, if that is too many, from evenly spaced ones, the last and `wanted`."""
        steps = sorted(self._steps_of[problem])

        def at(step: int) -> list[Entry]:
            return [entry for entry in self._of_step[step] if entry.problem == problem]

        stride = 1  # a power of two, so that the same steps stay in view as more arrive
        while stride < len(steps) and sum(len(at(step)) for step in steps[::stride]) > MAX_PROBLEM_ROLLOUTS:
            stride *= 2
        kept = sorted({*steps[::stride], steps[-1], *self._steps_of[problem] & {wanted}})
        return [entry for step in kept for entry in at(step)], stride


def _step_of(entry: Entry) -> int:
    return NO_STEP if entry.step is None else entry.step


def _coarse_last(steps: list[int]) -> list[int]:
    """Orders the steps so that, taken from the end, they give a curve's shape first and then its detail."""
    ends = {0: len(steps), len(steps) - 1: len(steps) + 1}
    return [steps[i] for i in sorted(range(len(steps)), key=lambda i: ends.get(i, i & -i))]
