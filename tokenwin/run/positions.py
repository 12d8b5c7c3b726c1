"""One rollout under one teacher: what a loss does at each position, from the log-probs that are stored."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tokenwin.run import gradients
from tokenwin.run.delta import delta
from tokenwin.run.gradients import Listed, Terms
from tokenwin.run.loss import Loss
from tokenwin.run.records import STUDENT_PAIR, Pair, Rollout
from tokenwin.run.spans import inner_tokens
from tokenwin.run.top_tokens import Crossed, Top
from tokenwin.text.arrays import Floats, Ints
from tokenwin.text.segments import TOOL

_VALUES_PER_BLOCK = 1 << 15  # these stay in the processor's cache


def blocks(length: int, width: int) -> Iterator[slice]:
    step = max(_VALUES_PER_BLOCK // max(width, 1), 1)
    return (slice(start, start + step) for start in range(0, length, step))


def column_of(ids: Ints, top: Top) -> Ints:
    """Where each position's token is in its list, or -1."""
    rows, columns = np.divmod(np.flatnonzero(top.ids == ids[:, None]), max(top.ids.shape[1], 1))
    found = np.full(len(ids), -1)
    found[rows] = columns
    return found


def unknown_terms(n_tokens: int) -> Terms:
    return Terms(*np.full((len(Terms._fields), n_tokens), np.nan, np.float32))


def sampled_terms(loss: Loss, record: Rollout, pair: Pair) -> Terms:
    term, unclipped, weight = _advantages(loss, record, pair)
    with np.errstate(invalid="ignore", over="ignore"):
        push = -weight * np.expm1(record.logprob(STUDENT_PAIR), dtype=np.float64)
        return Terms(*np.array([term, push, unclipped, np.where(np.isnan(term), np.nan, 0)], np.float32))


def sampled_pushes(loss: Loss, record: Rollout, pair: Pair, ids: Ints, logprobs: Floats) -> Floats:
    """On other tokens, given with the student's log-probs of them. They lose what the sampled one gains."""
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
        return crossed and cls(record, pair, crossed)

    @cached_property
    def teacher_at_students(self) -> Floats:
        return self.crossed.teacher_at_students()

    @cached_property
    def sampled_column(self) -> Ints:
        """In the student's list."""
        assert self.record.ids is not None
        return column_of(self.record.ids, self.crossed.student)

    @cached_property
    def sampled_teachers_column(self) -> Ints:
        assert self.record.ids is not None
        return column_of(self.record.ids, self.crossed.teacher)

    def listed(self, loss: Loss) -> tuple[Listed, Ints]:
        """The student's list and then the teacher's, each token known in one, and the sampled one's column."""
        crossed, k = self.crossed, self.crossed.student.ids.shape[1]
        halves = [self.teacher_at_students, crossed.student_at_teachers()]
        own, other = self.sampled_column, self.sampled_teachers_column
        other = np.where(other < 0, -1, k + other)
        if of_teacher := loss.top_of == "teacher":
            halves[0], column = (
                np.where(crossed.in_teachers, np.nan, halves[0]),
                np.where(other < 0, own, other),
            )
        else:
            halves[1], column = (
                np.where(crossed.in_students, np.nan, halves[1]),
                np.where(own < 0, other, own),
            )
        start, stored = (k, crossed.teacher.ids.shape[1]) if of_teacher else (0, k)
        top = slice(start, start + loss.top_k) if loss.top_k and loss.top_k <= stored else None
        student = np.hstack([crossed.student.logprob, halves[1]])
        teacher = np.hstack([halves[0], crossed.teacher.logprob])
        rows = np.arange(len(column))
        column[np.isnan(student[rows, column] + teacher[rows, column])] = -1
        return Listed(student, teacher, top), column

    def terms(self, loss: Loss) -> tuple[Terms, Floats, Ints]:
        """Also the step in log-prob that it asks of each token, push over probability, and the sampled column."""
        listed, column = self.listed(loss)
        terms = unknown_terms(len(column))
        steps = np.empty((len(column), listed.student.shape[1] + 1), np.float32)
        for rows in blocks(*steps.shape):
            found = gradients.divergence(loss, Listed(listed.student[rows], listed.teacher[rows], listed.top))
            _fill(terms, rows, found, column[rows])
            with np.errstate(over="ignore"):
                steps[rows] = found.pushes / found.student
        # The steps must not depend on which token was sampled. Its own push is better for knowing it.
        unlisted = np.flatnonzero(column < 0)
        for rows in (unlisted[block] for block in blocks(len(unlisted), steps.shape[1])):
            found = gradients.divergence(loss, self._with_sampled(listed, column, rows))
            _fill(terms, rows, found, np.full(len(rows), -2))
        unscored = np.isnan(self.record.logprob(STUDENT_PAIR) + self.record.logprob(self.pair))
        for values in terms:
            values[unscored | (self.record.segment == TOOL)] = np.nan
        steps[np.isnan(terms.push)] = np.nan
        return terms, steps, column

    def at_students_top(self, steps: Floats, loss: Loss) -> Floats:
        """Of steps that `terms` gave. A token that the teacher has not scored moves with all the others."""
        k = self.crossed.student.ids.shape[1]
        own = np.where(
            np.isnan(self.crossed.student.logprob + self.teacher_at_students), steps[:, -1:], steps[:, :k]
        )
        if loss.top_of == "student":
            return own
        return np.where(
            self.crossed.in_teachers, np.take_along_axis(steps[:, k:], self.crossed.places[0], 1), own
        )

    def pushes(self, loss: Loss) -> Floats:
        """On each token of the student's list and then of the teacher's. NaN where a log-prob is missing."""
        crossed, k = self.crossed, self.crossed.student.ids.shape[1]
        if loss.kind != "divergence":
            ids = np.hstack([crossed.student.ids, crossed.teacher.ids])
            logprobs = np.hstack([crossed.student.logprob, crossed.student_at_teachers()])
            return sampled_pushes(loss, self.record, self.pair, ids, logprobs).astype(np.float32)
        listed, column = self.listed(loss)
        pushes = np.empty(listed.student.shape, np.float32)
        for rows in blocks(*pushes.shape):
            pushes[rows] = gradients.divergence(loss, self._with_sampled(listed, column, rows)).pushes[:, :-2]
        pushes[np.isnan(listed.student + listed.teacher)] = np.nan
        ours, theirs = pushes[:, :k], pushes[:, k:]
        for half, other, places in ((ours, theirs, crossed.places[0]), (theirs, ours, crossed.places[1])):
            np.copyto(half, np.take_along_axis(other, places, 1), where=np.isnan(half) & (places >= 0))
        return pushes

    def _with_sampled(self, listed: Listed, column: Ints, rows: Ints | slice) -> Listed:
        """With a last column for the sampled token, where no list holds it."""
        student, teacher = (
            np.column_stack([lists[rows], np.where(column[rows] < 0, self.record.logprob(who)[rows], np.nan)])
            for lists, who in ((listed.student, STUDENT_PAIR), (listed.teacher, self.pair))
        )
        return Listed(student, teacher, listed.top)


def _fill(terms: Terms, rows: Ints | slice, found: gradients.Gradient, column: Ints) -> None:
    terms.loss[rows], terms.unclipped[rows], terms.left_out[rows] = (
        found.loss,
        found.unclipped,
        found.left_out,
    )
    terms.push[rows] = found.pushes[np.arange(len(column)), column]
