"""Match the student's top tokens with a teacher's, at every position.

A token in both lists has both log-probs there already. A teacher's score stores only the rest:
`teacher_at_student_top` and `student_at_teacher_top` hold, position by position and best first, one model's
log-probs of the other's top tokens that its own list lacks.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from tokenwin.errors import InputError
from tokenwin.run import centring, divergence
from tokenwin.run.records import AT_OTHERS_TOP, OVERLAPS, STUDENT_PAIR, Detail, Entry, Pair, Rollout, Score
from tokenwin.text.arrays import Floats, Ints, Mask

_LONG_LIST = 128  # up to this, comparing each token with each is quicker than sorting
_ROWS_PER_BLOCK = 8192  # their ids stay in the processor's cache
_LISTS = ("top_ids", "top_logprob")
_AGAINST_STUDENT = ("reverse_kl", "forward_kl", "jsd", "centred", *OVERLAPS, *AT_OTHERS_TOP)


class Top(NamedTuple):
    """A row per position, best first."""

    ids: Ints
    logprob: Floats

    @classmethod
    def of(cls, record: Rollout, pair: Pair) -> "Top | None":
        score = record.score(pair)
        if score is None or score.top_ids is None or score.top_logprob is None or not len(score.top_ids):
            return None
        return cls(score.top_ids.reshape(record.n_tokens, -1), score.top_logprob.reshape(record.n_tokens, -1))

    def column_of(self, ids: Ints) -> Ints:
        """Where each position's token is in its list, or -1."""
        rows, columns = np.divmod(np.flatnonzero(self.ids == ids[:, None]), max(self.ids.shape[1], 1))
        found = np.full(len(ids), -1)
        found[rows] = columns
        return found


@dataclass(frozen=True)
class Crossed:
    """Each model's list, and its log-probs of the tokens that only the other lists, if it was asked."""

    student: Top
    teacher: Top
    teacher_rest: Floats | None = None
    student_rest: Floats | None = None

    @classmethod
    def of(cls, record: Rollout, pair: Pair) -> "Crossed | None":
        student, teacher, score = Top.of(record, STUDENT_PAIR), Top.of(record, pair), record.score(pair)
        if student is None or teacher is None or score is None:
            return None
        crossed = cls(student, teacher, score.teacher_at_student_top, score.student_at_teacher_top)
        for rest, shared in (
            (crossed.teacher_rest, crossed.in_teachers),
            (crossed.student_rest, crossed.in_students),
        ):
            if rest is not None and len(rest) != shared.size - np.count_nonzero(shared):
                raise InputError(
                    f"Rollout {record.rollout} is damaged: the values that {pair} stores at the student's "
                    "top tokens are for other lists. Restore the file, or remove that rollout."
                )
        return crossed

    @cached_property
    def places(self) -> tuple[Ints, Ints]:
        return _places(self.student, self.teacher)

    @cached_property
    def in_teachers(self) -> Mask:
        """Which of the student's top tokens the teacher lists too."""
        return self.places[0] >= 0

    @cached_property
    def in_students(self) -> Mask:
        return self.places[1] >= 0

    def teacher_at_students(self) -> Floats:
        """The teacher's log-probs of the student's top tokens. NaN where they are unknown."""
        return _gathered(self.teacher.logprob, self.places[0], self.teacher_rest)

    def student_at_teachers(self) -> Floats:
        return _gathered(self.student.logprob, self.places[1], self.student_rest)

    def overlap(self) -> dict[str, Floats]:
        """By the name of its field in a score, over the length of the shorter list."""
        k = min(self.student.ids.shape[1], self.teacher.ids.shape[1])
        if (self.student.ids.shape[1], self.teacher.ids.shape[1]) != (k, k):
            student, teacher = (Top(t.ids[:, :k], t.logprob[:, :k]) for t in (self.student, self.teacher))
            return Crossed(student, teacher).overlap()
        listed = ~(np.isnan(self.student.logprob[:, 0]) | np.isnan(self.teacher.logprob[:, 0]))
        values = {
            "top_overlap": np.count_nonzero(self.in_teachers, axis=1) / k,
            "top_agreement": self.student.ids[:, 0] == self.teacher.ids[:, 0],
            "shared_student_mass": _mass(self.student.logprob, self.in_teachers),
            "shared_teacher_mass": _mass(self.teacher.logprob, self.in_students),
        }
        return {name: np.where(listed, column, np.nan).astype(np.float32) for name, column in values.items()}


def has_both_lists(entry: Entry, pair: Pair) -> bool:
    return all(score and score.holds("top_ids") for score in (entry.score(STUDENT_PAIR), entry.score(pair)))


def overlaps(entry: Entry, pair: Pair) -> Floats:
    """A row for each of OVERLAPS. Only for a score that does not store them are its lists read."""
    score = entry.read(Detail.AMOUNTS).score(pair)
    if score and all(map(score.holds, OVERLAPS)):
        return np.stack([getattr(score, name) for name in OVERLAPS])
    if has_both_lists(entry, pair) and (crossed := Crossed.of(entry.read(Detail.TOP_TOKENS), pair)):
        found = crossed.overlap()
        return np.stack([found[name] for name in OVERLAPS])
    return np.full((len(OVERLAPS), entry.n_tokens), np.nan, np.float32)


def students_fields(student: Top, ids: Ints) -> dict[str, Floats]:
    """What the student's score stores beside its list, given the sampled ids."""
    return {"centred": centring.sharpening(student.logprob, student.column_of(ids)).sampled}


def fields_against(
    student: Top,
    teacher: Top,
    ids: Ints,
    teacher_at_students: Floats | None,
    student_at_teachers: Floats | None,
) -> dict[str, Floats]:
    """What a teacher's score stores of the comparison. A model that could not be asked has None."""
    crossed = Crossed(student, teacher)
    fields = crossed.overlap()
    if teacher_at_students is not None:
        fields["teacher_at_student_top"] = rest = teacher_at_students[~crossed.in_teachers]
        teacher_at_students = _gathered(teacher.logprob, crossed.places[0], rest)
    if student_at_teachers is not None:
        fields["student_at_teacher_top"] = rest = student_at_teachers[~crossed.in_students]
        student_at_teachers = _gathered(student.logprob, crossed.places[1], rest)
    known = crossed.teacher_at_students() if teacher_at_students is None else teacher_at_students
    fields["centred"] = centring.towards(student.logprob, known, student.column_of(ids)).sampled
    if teacher_at_students is not None:
        fields["reverse_kl"] = divergence.kl(student.logprob, teacher_at_students)
    if student_at_teachers is not None:
        fields["forward_kl"] = divergence.kl(teacher.logprob, student_at_teachers)
    if teacher_at_students is not None and student_at_teachers is not None:
        fields["jsd"] = divergence.jsd(
            student.logprob, teacher_at_students, teacher.logprob, student_at_teachers, ~crossed.in_students
        )
    return fields


def outdated_by(student: Score, record: Rollout) -> list[Score]:
    """Teachers' scores that were compared with other top lists than these, with that comparison removed."""
    before = record.score(STUDENT_PAIR)
    if before is not None and all(_same(getattr(before, n), getattr(student, n)) for n in _LISTS):
        return []
    return [
        msgspec.structs.replace(score, **dict.fromkeys(_AGAINST_STUDENT))
        for score in record.scores
        if not score.pair.is_student and score.holds("top_ids") and any(map(score.holds, _AGAINST_STUDENT))
    ]


def _same(one: Ints | Floats | None, other: Ints | Floats | None) -> bool:
    return one is other if one is None or other is None else np.array_equal(one, other, equal_nan=True)


def _places(one: Top, other: Top) -> tuple[Ints, Ints]:
    """Where each token of one list is in the other, and the reverse. -1 where it is absent."""
    if max(one.ids.shape[1], other.ids.shape[1]) > _LONG_LIST:
        return _searched(one.ids, other.ids), _searched(other.ids, one.ids)
    forward, backward = np.empty(one.ids.shape, np.int16), np.empty(other.ids.shape, np.int16)
    for start in range(0, len(forward), _ROWS_PER_BLOCK):
        rows = slice(start, start + _ROWS_PER_BLOCK)
        forward[rows], backward[rows] = _ranks(one.ids[rows], other.ids[rows])
    forward -= 1
    backward -= 1
    return forward, backward


def _ranks(one: Ints, other: Ints) -> tuple[Ints, Ints]:
    """Like `_places`, but from 1, with 0 for absent."""
    ours, theirs = (np.ascontiguousarray(ids.T) for ids in (one, other))  # long rows compare faster
    forward, backward = np.zeros(ours.shape, np.uint8), np.zeros(theirs.shape, np.uint8)
    ranks = np.arange(1, len(ours) + 1, dtype=np.uint8)[:, None]
    for rank, ids in enumerate(theirs):
        same = (ours == ids).view(np.uint8)
        np.maximum(forward, same * np.uint8(rank + 1), out=forward)
        backward[rank] = (same * ranks).max(0, initial=0)
    return forward.T, backward.T


def _searched(ids: Ints, among: Ints) -> Ints:
    if not among.size:
        return np.full(ids.shape, -1, np.int32)
    rows = np.arange(len(ids), dtype=np.int64)[:, None] << 32
    order = np.argsort(keys := (rows + among).ravel())
    found = order[np.minimum(np.searchsorted(keys[order], rows + ids), len(keys) - 1)]
    return np.where(keys[found] == rows + ids, found % among.shape[1], -1).astype(np.int32)


def _gathered(listed: Floats, places: Ints, rest: Floats | None) -> Floats:
    values: Floats = np.empty(places.shape, np.float32)
    for start in range(0, len(places) if listed.size else 0, _ROWS_PER_BLOCK):
        rows = slice(start, start + _ROWS_PER_BLOCK)
        firsts = np.arange(0, listed[rows].size, listed.shape[1])[:, None]
        listed[rows].take(
            firsts + places[rows], out=values[rows], mode="clip"
        )  # quicker than take_along_axis
    values.ravel()[np.flatnonzero(places < 0)] = np.nan if rest is None else rest
    return values


def _mass(logprob: Floats, where: Mask) -> Floats:
    mass: Floats = np.einsum("ij,ij->i", np.fmax(np.exp(logprob), 0), where.astype(np.float32))
    return mass
