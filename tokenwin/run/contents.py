"""What a `Run` holds, for the rest of tokenwin: an index of its rollouts, and their tokens on demand."""

from __future__ import annotations

import operator
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec

from tokenwin.errors import InputError, did_you_mean, warn
from tokenwin.files import PathLike
from tokenwin.run.entries import without_pairs
from tokenwin.run.loss import Loss, name_of
from tokenwin.run.provenance import Provenance
from tokenwin.run.records import CONTEXT_ALIASES, Detail, Entry, Pair, Rollout
from tokenwin.run.signal import PLAIN, Signal
from tokenwin.run.top_tokens import has_both_lists
from tokenwin.run.verdicts import Verdicts, is_threshold

_NUMBER = operator.attrgetter("rollout")


@dataclass(frozen=True, eq=False)
class Contents:
    """The index is always in memory. A run's tokens may not fit there, so drop each record after using it."""

    index: Sequence[Entry]  # in the order of the rollouts' numbers
    pairs: list[Pair]  # of the teachers
    provenance: Provenance
    verdicts: Verdicts
    windows: tuple[slice, ...] = ()
    signal: Signal = PLAIN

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
        known = f"numbered from {self.index[0].rollout} to {self.index[-1].rollout}" if self.index else ""
        advice = f"Its rollouts are {known}." if known else "It is empty."
        raise InputError(f"This run has no rollout {rollout}. {advice}")

    def span(self, entry: Entry) -> slice:
        """The positions that `first` and `last` have left of a rollout."""
        kept = range(entry.n_tokens)
        for window in self.windows:
            kept = kept[window]
        return slice(kept.start, kept.stop)

    def matching(self, teacher: str | None, context: str | None) -> list[Pair]:
        """The pairs with that teacher and context, where None matches any. It raises if there is none."""
        if not self.pairs:
            raise InputError(no_teacher())
        found = [p for p in self.pairs if teacher in (None, p.teacher) and context in (None, p.context)]
        if not found:
            raise InputError(no_such_pair(teacher, context, self.pairs))
        return found

    def pair(self, teacher: str | None, context: str | None) -> Pair:
        found = self.matching(teacher, context)
        if len(found) > 1:
            fitting = ", ".join(map(str, found))
            raise InputError(f"Name both the teacher and the context, because several match: {fitting}.")
        return found[0]

    def only(self, entries: Iterable[Entry]) -> Contents:
        """Those rollouts, with the same pairs, windows and meaning of right."""
        return replace(self, index=list(entries))

    def with_rollouts(self, changed: Iterable[Entry]) -> Contents:
        """A copy in which each changed rollout replaces the one with the same number."""
        new = {entry.rollout: entry for entry in changed}
        return self.only(new.get(entry.rollout, entry) for entry in self.index)

    def updated(self, added: Iterable[Entry], withdrawn: Iterable[int]) -> Contents:
        """A copy without the `withdrawn` numbers and with the `added` rollouts. No other rollout is read."""
        index, by_number, by_step = list(self.index), self._by_number.copy(), dict(self.by_step)
        added = sorted(map(self._under_threshold, added), key=_NUMBER)
        is_redone = any(entry.rollout in by_number for entry in added)
        gone = {*withdrawn, *map(_NUMBER, added)}
        touched: dict[int | None, list[Entry]] = {}
        for number in sorted((number for number in gone if number in by_number), reverse=True):
            touched[by_number.pop(number).step] = []
            del index[bisect_left(index, number, key=_NUMBER)]
        for entry in added:
            index.insert(bisect_left(index, entry.rollout, key=_NUMBER), entry)
            by_number[entry.rollout] = entry
            touched.setdefault(entry.step, []).append(entry)
        is_in_order = True
        for step in sorted(step for step in touched if step is not None):
            is_in_order &= step in by_step or step > next(reversed(by_step), -1)
            kept = [entry for entry in by_step.get(step, ()) if entry.rollout not in gone]
            by_step[step] = sorted(kept + touched[step], key=_NUMBER)
            if not by_step[step]:
                del by_step[step]
        signal = self.signal
        if not signal.is_plain:
            signal = (
                Signal(signal.control, signal.loss, by_number) if is_redone else signal.for_more(by_number)
            )
        result = replace(self, index=index, signal=signal)
        # Where `cached_property` looks.
        vars(result).update(
            _by_number=by_number, by_step=by_step if is_in_order else dict(sorted(by_step.items()))
        )
        return result

    def _under_threshold(self, entry: Entry) -> Entry:
        own, threshold = Provenance.of(entry.provenance), self.verdicts.threshold
        if threshold is None or own.right_above == threshold:
            return entry
        return msgspec.structs.replace(entry, provenance=self.provenance.text)

    def part(self, entries: Iterable[Entry]) -> Contents:
        """Like `only`, but without the pairs that none of those rollouts has."""
        own = Contents.of(entries)
        return replace(self, index=own.index, provenance=own.provenance).only_pairs(
            pair for pair in own.pairs if pair in self.pairs
        )

    def only_pairs(self, pairs: Iterable[Pair]) -> Contents:
        return replace(self, pairs=list(pairs))

    def without(self, pairs: Collection[Pair]) -> Contents:
        """Unlike `only_pairs`, the rollouts themselves lose them, so they are neither saved nor kept."""
        entries = [without_pairs(entry, pairs) for entry in self.index]
        provenance = self.provenance.without(pairs, Contents.of(entries).pairs)
        return replace(
            self,
            index=[msgspec.structs.replace(entry, provenance=provenance.text) for entry in entries],
            pairs=[pair for pair in self.pairs if pair not in pairs],
            provenance=provenance,
        )

    def first(self, k: int) -> Contents:
        return replace(self, windows=(*self.windows, slice(None, _window_size(k))))

    def last(self, k: int) -> Contents:
        return replace(self, windows=(*self.windows, slice(-_window_size(k), None)))

    def minus(self, context: str) -> Contents:
        if self.signal.control is not None:
            raise InputError(
                f"This run is already minus {self.signal.control}, and only one control can be subtracted. "
                "Start again from the original run."
            )
        context = CONTEXT_ALIASES.get(context, context) if isinstance(context, str) else repr(context)
        others = [pair for pair in self.matching(None, None) if pair.context != context]
        kept = [pair for pair in others if Pair(pair.teacher, context) in self.pairs]
        if not kept:
            if len(others) == len(self.pairs):
                raise InputError(
                    f"{no_such_pair(None, context, self.pairs)} To add it, run: {rescoring()} "
                    f"--context {context}"
                )
            raise InputError(
                f"No teacher here has scores under both {context} and another context. This run has: "
                f"{', '.join(map(str, self.pairs))}. To add the missing one, run: {rescoring()} --context "
                f"{context if others else 'NAME'}"
            )
        if lacking := dict.fromkeys(str(pair.teacher) for pair in others if pair not in kept):
            warn(f"These teachers have no scores under {context}, and are left out: {', '.join(lacking)}.")
        return replace(self, pairs=kept).with_signal(context, self.signal.loss)

    def with_loss(self, loss: Loss) -> Contents:
        pairs = self.matching(None, None)
        if self.index and all(reasons := [self.why_no_loss(loss, pair) for pair in pairs]):
            raise InputError(f"The loss {name_of(loss)} {reasons[0]}")
        return self.with_signal(self.signal.control, loss)

    def why_no_loss(self, loss: Loss, pair: Pair) -> str | None:
        """Completes "The loss ...", if it is unknown for every token of this pair."""
        if any((score := entry.score(pair)) and score.holds("span_ends") for entry in self.index):
            return f"needs a teacher with the student's tokenizer, and {pair.teacher} has another."
        if loss.kind == "divergence" and not any(has_both_lists(entry, pair) for entry in self.index):
            k = loss.top_k or 20
            if self.is_from_arrays:  # it has no prompts to score again
                return f"needs both models' top tokens. Give from_arrays their logits, and top_logprobs={k}."
            return f"needs both models' top tokens. To add them, run: {rescoring()} --top-logprobs {k}"
        return None

    @property
    def is_from_arrays(self) -> bool:
        return self.provenance.imported.format == "arrays"

    def with_signal(self, control: str | None, loss: Loss | None) -> Contents:
        return replace(self, signal=Signal(control, loss, self._by_number))

    def with_threshold(self, threshold: float) -> Contents:
        if not is_threshold(threshold):
            raise InputError(f"--right-above must be a finite number, not {threshold!r}.")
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
    def by_step(self) -> Mapping[int, Sequence[Entry]]:
        """The rollouts of each training step, earliest first. Empty for a run that has no steps."""
        steps: dict[int, list[Entry]] = {}
        for entry in self.index:
            if entry.step is not None:
                steps.setdefault(entry.step, []).append(entry)
        return dict(sorted(steps.items()))

    @cached_property
    def _by_number(self) -> dict[int, Entry]:
        return {entry.rollout: entry for entry in self.index}


def _window_size(k: int) -> int:
    if operator.index(k) < 1:
        raise InputError(f"first(k) and last(k) must keep at least 1 token, not {k}.")
    return int(k)


def no_teacher(path: PathLike = "RUN") -> str:
    return f"No teacher has scored this run. To add one, run: {rescoring(path)}"


def no_such_pair(teacher: str | None, context: str | None, pairs: Sequence[Pair]) -> str:
    """Says which of the two names is unknown, or else that they were not scored together."""
    teachers, contexts = _names(pair.teacher for pair in pairs), _names(pair.context for pair in pairs)
    for kind, name, known in (("teacher", teacher, teachers), ("context", context, contexts)):
        if name and known and name not in known:
            unknown = f"{kind} {name!r}{did_you_mean(name, known)}"
            return f"This run has no {unknown}. Its {kind}s are: {', '.join(known)}."
    return (
        f"This run has no scores of {teacher or 'any teacher'} / {context or 'any context'}. "
        f"It has: {', '.join(map(str, pairs))}."
    )


def _names(names: Iterable[str | None]) -> list[str]:
    return list(dict.fromkeys(filter(None, names)))


def rescoring(path: PathLike = "RUN") -> str:
    """The command that scores a run's rollouts again, for a message to suggest."""
    return f"tokenwin score --rollouts {path} --student MODEL --teacher MODEL"
