"""What a `Run` holds, for the rest of tokenwin: an index of its rollouts, and their tokens on demand."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec

from tokenwin.errors import InputError
from tokenwin.files import PathLike
from tokenwin.run.provenance import Provenance
from tokenwin.run.records import Detail, Entry, Pair, Rollout
from tokenwin.run.verdicts import Verdicts, is_threshold


@dataclass(frozen=True, eq=False)
class Contents:
    """The index is always in memory. A whole run's tokens may not fit, so keep none that `records` gives."""

    index: Sequence[Entry]  # in the order of the rollouts' numbers
    pairs: list[Pair]  # of the teachers
    provenance: Provenance
    verdicts: Verdicts
    windows: tuple[slice, ...] = ()

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> Contents:
        index = sorted(entries, key=lambda entry: entry.rollout)
        pairs = dict.fromkeys(score.pair for entry in index for score in entry.scores)
        return cls(
            index,
            [pair for pair in pairs if not pair.is_student],
            Provenance.of(index[0].provenance if index else "{}"),
            Verdicts.of_run(index),
        )

    def records(self, detail: Detail) -> Iterator[Rollout]:
        """Each rollout in turn, with at least that detail."""
        return (entry.read(detail) for entry in self.index)

    def spans(self, detail: Detail) -> Iterator[tuple[Rollout, slice]]:
        return ((record, self.span(record)) for record in self.records(detail))

    def entry(self, rollout: int) -> Entry:
        if rollout in self._by_number:
            return self._by_number[rollout]
        known = f"from {self.index[0].rollout} to {self.index[-1].rollout}" if self.index else "none"
        raise InputError(f"This run has no rollout {rollout}. It has {known}.")

    def span(self, entry: Entry) -> slice:
        """The positions that `first` and `last` have left of a rollout."""
        kept = range(entry.n_tokens)
        for window in self.windows:
            kept = kept[window]
        return slice(kept.start, kept.stop)

    def matching(self, teacher: str | None, context: str | None) -> list[Pair]:
        """The pairs that fit, at least one."""
        if not self.pairs:
            raise InputError(no_teacher())
        found = [p for p in self.pairs if teacher in (None, p.teacher) and context in (None, p.context)]
        if not found:
            known = ", ".join(map(str, self.pairs))
            raise InputError(
                f"This run has no scores of {teacher or 'any'} / {context or 'any'}. It has: {known}."
            )
        return found

    def pair(self, teacher: str | None, context: str | None) -> Pair:
        found = self.matching(teacher, context)
        if len(found) > 1:
            raise InputError(f"Name both teacher and context. These fit: {', '.join(map(str, found))}.")
        return found[0]

    def only(self, entries: Iterable[Entry]) -> Contents:
        """Those rollouts, with the same pairs, windows and meaning of right."""
        return replace(self, index=list(entries))

    def part(self, entries: Iterable[Entry]) -> Contents:
        """Like `only`, but without the pairs that none of those rollouts has."""
        return replace(Contents.of(entries), verdicts=self.verdicts, windows=self.windows)

    def only_pairs(self, pairs: Iterable[Pair]) -> Contents:
        return replace(self, pairs=list(pairs))

    def first(self, k: int) -> Contents:
        return replace(self, windows=(*self.windows, slice(None, _window_size(k))))

    def last(self, k: int) -> Contents:
        return replace(self, windows=(*self.windows, slice(-_window_size(k), None)))

    def with_threshold(self, threshold: float) -> Contents:
        if not is_threshold(threshold):
            raise InputError(f"--right-above (right_above) must be a finite number, not {threshold!r}.")
        provenance = self.provenance.updated(right_above=float(threshold))
        return replace(
            self,
            index=[msgspec.structs.replace(entry, provenance=provenance.text) for entry in self.index],
            provenance=provenance,
            verdicts=replace(self.verdicts, threshold=float(threshold)),
        )

    def trusting_misaligned(self, wanted: bool) -> Contents:
        trusted = (msgspec.structs.replace(e, misaligned=False) if e.misaligned else e for e in self.index)
        return self.only(trusted) if wanted else self

    @cached_property
    def _by_number(self) -> dict[int, Entry]:
        return {entry.rollout: entry for entry in self.index}


def _window_size(k: int) -> int:
    if operator.index(k) < 1:
        raise InputError(f"A window must hold at least 1 token, not {k}.")
    return int(k)


def no_teacher(path: PathLike = "RUN") -> str:
    command = f"tokenwin score --rollouts {path} --student MODEL --teacher MODEL"
    return f"No teacher has scored this run. Add one: {command}"
