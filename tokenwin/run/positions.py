"""One rollout under one teacher: what a loss does at each position, from the log-probs that are stored."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tokenwin.run import gradients
from tokenwin.run.delta import delta
from tokenwin.run.gradients import LOWEST, Listed, Terms, blocks
from tokenwin.run.loss import Loss
from tokenwin.run.records import STUDENT_PAIR, Pair, Rollout
from tokenwin.run.spans import inner_tokens
from tokenwin.run.top_tokens import Crossed
from tokenwin.text.arrays import Floats, Ints, Mask
from tokenwin.text.segments import TOOL


def unknown_terms(n_tokens: int) -> Terms:
    return Terms(*np.full((len(Terms._fields), n_tokens), np.nan, np.float32))


def sampled_terms(loss: Loss, record: Rollout, pair: Pair) -> Terms:
    term, unclipped, weight = _advantages(loss, record, pair)
    with np.errstate(invalid="ignore", over="ignore"):
        push = -weight * np.expm1(record.logprob(STUDENT_PAIR), dtype=np.float64)
        return Terms(*np.array([term, push, unclipped, np.where(np.isnan(term), np.nan, 0)], np.float32))


def sampled_pushes(loss: Loss, record: Rollout, pair: Pair, ids: Ints, logprobs: Floats) -> Floats:
    """The pushes on other tokens, from the student's log-probs of them. They lose what the sample gains."""
    assert record.ids is not None
    with np.errstate(invalid="ignore"):
        pushes: Floats = _advantages(loss, record, pair)[2][:, None] * (
            (ids == record.ids[:, None]) - np.exp(logprobs, dtype=np.float64)
        )
    return pushes


def _advantages(loss: Loss, record: Rollout, pair: Pair) -> tuple[Floats, Floats, Floats]:
    deltas = delta(record.logprob(STUDENT_PAIR), record.logprob(pair)).astype(np.float64)
    deltas[(record.segment == TOOL) | (inner_tokens(record, pair) is not None)] = np.nan
    term, unclipped, weight = gradients.advantages(loss, deltas)
    if not loss.discount:
        return term, unclipped, weight
    from scipy.signal import lfilter

    # A tool's tokens add nothing. Any other unknown delta leaves the advantages before it unknown.
    backwards = np.where(record.segment == TOOL, 0, [term, unclipped])[:, ::-1]
    term, unclipped = np.where(
        np.isnan(deltas), np.nan, lfilter([1], [1, -loss.discount], backwards)[:, ::-1]
    )
    return term, unclipped, -term


@dataclass(frozen=True)
class Positions:
    """Its columns are one model's top tokens, and then those that only the other lists."""

    record: Rollout
    pair: Pair
    crossed: Crossed

    @classmethod
    def of(cls, record: Rollout, pair: Pair) -> "Positions | None":
        if record.ids is None or inner_tokens(record, pair) is not None:
            return None
        crossed = Crossed.of(record, pair)
        return cls(record, pair, crossed) if crossed else None

    @cached_property
    def teacher_at_students(self) -> Floats:
        return self.crossed.teacher_at_students()

    @cached_property
    def student_at_teachers(self) -> Floats:
        return self.crossed.student_at_teachers()

    @cached_property
    def sampled_column(self) -> Ints:
        """Where the sampled token is in the student's list."""
        assert self.record.ids is not None
        return self.crossed.student.column_of(self.record.ids)

    def terms(self, loss: Loss) -> tuple[Terms, Floats, Ints]:
        """The terms, each token's step in log-prob (its push over its probability), and `_column`."""
        column, own = self._column(loss), self.record.logprob(STUDENT_PAIR)
        terms = unknown_terms(len(column))
        steps = np.empty((len(column), self._width + 1), np.float32, order="F")
        for rows in blocks(*steps.shape):
            found = gradients.divergence(loss, self._listed(loss, rows))
            _fill(terms, rows, found, column[rows], own[rows])
            with np.errstate(over="ignore"):
                steps[rows] = found.steps
        # The steps must not depend on which token was sampled. Its own push is better for knowing it.
        unlisted = np.flatnonzero((column < 0) & self._sampled_is_known)
        for block in blocks(len(unlisted), steps.shape[1]):
            at = unlisted[block]
            found = gradients.divergence(loss, self._listed(loss, at, column))
            _fill(terms, at, found, np.full(len(at), -2), own[at])
        for values in terms:
            values[self._unscored] = np.nan
        steps[np.isnan(terms.push)] = np.nan
        return terms, steps, column

    def at_students_top(self, steps: Floats, loss: Loss) -> Floats:
        """Of steps that `terms` gave. A token that the teacher has not scored moves with all the others."""
        crossed, k = self.crossed, self.crossed.student.ids.shape[1]
        own, known = steps[:, :k], _known(crossed.student.logprob, self.teacher_at_students)
        if loss.top_of == "teacher":
            own = np.where(crossed.in_teachers, np.take_along_axis(steps[:, k:], crossed.places[0], 1), own)
        return own if known.all() else np.where(known, own, steps[:, -1:])

    def pushes(self, loss: Loss) -> Floats:
        """On each token of the student's list and then of the teacher's. NaN where a log-prob is missing."""
        crossed, k = self.crossed, self.crossed.student.ids.shape[1]
        if loss.kind != "divergence":
            ids = np.hstack([crossed.student.ids, crossed.teacher.ids])
            logprobs = np.hstack([crossed.student.logprob, self.student_at_teachers])
            return sampled_pushes(loss, self.record, self.pair, ids, logprobs).astype(np.float32)
        column = self._column(loss)
        pushes = np.empty((len(column), self._width), np.float32)
        for rows in blocks(*pushes.shape):
            listed = self._listed(loss, rows, column)
            steps = gradients.divergence(loss, listed).steps[:, :-2]
            probability = np.exp(listed.student[:, :-1], dtype=np.float64)
            pushes[rows] = np.where(listed.known[:, :-1], steps, np.nan) * probability
        pushes[self._unscored] = np.nan
        ours, theirs = pushes[:, :k], pushes[:, k:]
        for half, other, places in ((ours, theirs, crossed.places[0]), (theirs, ours, crossed.places[1])):
            np.copyto(half, np.take_along_axis(other, places, 1), where=np.isnan(half) & (places >= 0))
        return pushes

    @property
    def _width(self) -> int:
        return int(self.crossed.student.ids.shape[1] + self.crossed.teacher.ids.shape[1])

    @cached_property
    def _unscored(self) -> Mask:
        record = self.record
        unknown: Mask = np.isnan(record.logprob(STUDENT_PAIR) + record.logprob(self.pair))
        unknown |= record.segment == TOOL
        return unknown

    @cached_property
    def _sampled_is_known(self) -> Mask:
        return _known(self.record.logprob(STUDENT_PAIR), self.record.logprob(self.pair))

    def _column(self, loss: Loss) -> Ints:
        """The sampled token's column, or -1. If both lists have it, the one that the loss ranks by wins."""
        assert self.record.ids is not None
        crossed, rows = self.crossed, np.arange(self.record.n_tokens)
        own, other = self.sampled_column, crossed.teacher.column_of(self.record.ids)
        in_own = (own >= 0) & _known(crossed.student.logprob[rows, own], self.teacher_at_students[rows, own])
        in_other = (other >= 0) & _known(
            self.student_at_teachers[rows, other], crossed.teacher.logprob[rows, other]
        )
        other = np.where(in_other, crossed.student.ids.shape[1] + other, -1)
        return np.where(in_own if loss.top_of == "student" else in_own & ~in_other, own, other)

    def _listed(self, loss: Loss, rows: Ints | slice, column: Ints | None = None) -> Listed:
        """Given the sampled token's column, it has one more: for that token, where no list holds it."""
        crossed, k, width = self.crossed, self.crossed.student.ids.shape[1], self._width
        own = crossed.student.logprob[rows]
        student, teacher = (np.empty((len(own), width + (column is not None)), np.float32, "F") for _ in "pq")
        student[:, :k], student[:, k:width] = own, self.student_at_teachers[rows]
        teacher[:, :k], teacher[:, k:width] = self.teacher_at_students[rows], crossed.teacher.logprob[rows]
        if column is not None:
            student[:, -1] = np.where(column[rows] < 0, self.record.logprob(STUDENT_PAIR)[rows], np.nan)
            teacher[:, -1] = self.record.logprob(self.pair)[rows]
        known = _known(student, teacher)
        if loss.top_of == "student":
            known[:, k:width] &= ~crossed.in_students[rows]
            return Listed(student, teacher, known, slice(0, k))
        known[:, :k] &= ~crossed.in_teachers[rows]
        return Listed(student, teacher, known, slice(k, width))


def _known(student: Floats, teacher: Floats) -> Mask:
    """A stored list cannot tell probability zero from unknown, so such a token counts among the others."""
    return (student > LOWEST) & (teacher > LOWEST)


def _fill(terms: Terms, rows: Ints | slice, found: gradients.Gradient, column: Ints, logprob: Floats) -> None:
    terms.loss[rows], terms.unclipped[rows] = found.loss, found.unclipped
    terms.left_out[rows] = found.left_out
    terms.push[rows] = found.steps[np.arange(len(column)), column] * np.exp(logprob, dtype=np.float64)
