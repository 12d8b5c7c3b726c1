"""How a small step towards a teacher changes the log-prob of each sampled token, and so of each rollout.

A step of size e adds e times some direction to the student's logits: the delta, or what a loss asks for.
A token's log-prob then changes by e times its *centred* direction, whose mean over the tokens that could have
been sampled is 0. Without the centring, a sum over a rollout would mostly measure its length.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tokenwin.run import gradients
from tokenwin.run.contents import Contents
from tokenwin.run.delta import delta
from tokenwin.run.gradients import Shares, dot, total
from tokenwin.run.loss import Loss, follows_delta
from tokenwin.run.positions import Positions, blocks, column_of
from tokenwin.run.provenance import Provenance
from tokenwin.run.records import STUDENT_PAIR, Detail, Entry, Pair, Rollout
from tokenwin.run.signal import Signal
from tokenwin.run.top_tokens import Top, has_both_lists
from tokenwin.text.arrays import Floats, Ints, Mask
from tokenwin.text.segments import SEGMENTS, TOOL

PARTS = ("think", "response", "answer", "stop")


@dataclass(frozen=True)
class Sampling:
    """Taken to be plain where the run does not say."""

    temperature: float
    top_p: float

    @classmethod
    def of(cls, provenance: Provenance) -> "Sampling":
        settings = provenance.settings
        return cls(*(1.0 if value is None else value for value in (settings.temperature, settings.top_p)))

    @property
    def is_plain(self) -> bool:
        return self.temperature == 1 == self.top_p

    def shares(self, student: Shares) -> Floats:
        """The chance of sampling each of the student's top tokens, and then any other."""
        shares = student.tempered(self.temperature).plain
        if self.top_p == 1:
            return shares
        before = shares.cumsum(1) - shares
        shares = np.where(before < self.top_p, shares, 0)
        shares[:, -1] = np.maximum(self.top_p - before[:, -1], 0)
        return shares / total(shares)[:, None]


class _Direction(NamedTuple):
    """Centred under the student's own distribution."""

    sampled: Floats
    listed: Floats  # of the student's top tokens


class Steps:
    """Each rollout's summed centred direction, or NaN if it is unknown."""

    def __init__(self, contents: Contents) -> None:
        self.sampling, self._contents = Sampling.of(contents.provenance), contents
        n = len(contents.index)
        self.by_part = {pair: np.full((n, len(SEGMENTS)), np.nan) for pair in contents.pairs}
        self.sharpening = np.full(n, np.nan)  # of a step that only makes the student surer of itself
        self._unlisted, self._n_tokens = 0.0, 0
        rewards = dict[object, set[float | None]]()
        for entry in filter(_is_rewarded, contents.index):
            rewards.setdefault((entry.step, entry.problem), set()).add(entry.reward)
        self.has_varied_rewards = any(len(own) > 1 for own in rewards.values())  # within some problem

    @property
    def unlisted_share(self) -> float:
        """How much of the sampled distribution lies outside the student's top tokens, on average."""
        return self._unlisted / max(self._n_tokens, 1)

    def add(self, row: int, entry: Entry) -> None:
        contents, signal = self._contents, self._contents.signal
        pairs = [pair for pair in contents.pairs if has_both_lists(entry, pair)]
        record = entry.read(Detail.TOP_TOKENS if pairs else Detail.LOGPROBS)
        counted = np.zeros(record.n_tokens, bool)
        counted[contents.span(record)] = True
        counted &= record.segment != TOOL
        tilt = None
        if pairs and record.ids is not None and (top := Top.of(record, STUDENT_PAIR)):
            sharpening, tilt, unlisted = self._of_student(top, column_of(record.ids, top))
            self.sharpening[row] = _by_part(record, self._centred(sharpening, tilt), counted).sum()
            self._unlisted += np.nansum(unlisted[counted])
            self._n_tokens += int(counted.sum())
        centred = {
            pair: self._centred(_direction(record, pair, signal, self.sampling), tilt)
            for pair in {*contents.pairs, *map(signal.baseline, contents.pairs)} - {STUDENT_PAIR}
        }
        for pair in contents.pairs:
            net = centred[pair] - centred.get(signal.baseline(pair), 0)
            self.by_part[pair][row] = _by_part(record, np.broadcast_to(net, counted.shape), counted)

    def _of_student(self, top: Top, column: Ints) -> tuple[_Direction, Floats | None, Floats]:
        """Also the weights whose product with a direction is its mean under the sampled distribution."""
        sampled, unlisted = np.empty((2, len(column)))
        listed = np.empty(top.logprob.shape, np.float32)
        tilt = None if self.sampling.is_plain else np.empty_like(listed)
        for rows in blocks(*listed.shape):
            student = Shares.of(top.logprob[rows], ~np.isnan(top.logprob[rows]))
            shares = student.plain
            if tilt is not None:
                shares = self.sampling.shares(student)
                tilt[rows] = (shares - student.plain * (shares[:, -1] / student.rest)[:, None])[:, :-1]
            student.log[:, -1] = np.fmin(student.log[:, -1], top.logprob[rows, -1])
            sampled[rows], listed[rows] = _less_mean(student.log, student, column[rows])
            unlisted[rows] = shares[:, -1]
        sampled[np.isnan(top.logprob[:, 0])] = np.nan
        return _Direction(sampled, listed), tilt, unlisted

    def _centred(self, direction: _Direction | None, tilt: Floats | None) -> Floats:
        if direction is None:
            return np.full(1, np.nan)
        mean = 0 if tilt is None else dot(tilt, direction.listed)
        return (direction.sampled - mean) / self.sampling.temperature


def steps_of(contents: Contents) -> Steps:
    """Reads the top tokens only if rewards differ within some problem, as there is no slope otherwise."""
    steps, loss = Steps(contents), contents.signal.loss
    if steps.has_varied_rewards and steps.sampling.temperature and not (loss and loss.discount):
        for row, entry in enumerate(contents.index):
            if _is_rewarded(entry):
                steps.add(row, entry)
    return steps


def _is_rewarded(entry: Entry) -> bool:
    return entry.reward is not None and not entry.misaligned


def _direction(record: Rollout, pair: Pair, signal: Signal, sampling: Sampling) -> _Direction | None:
    loss = signal.loss if signal.loss and not follows_delta(signal.loss) else None
    positions = Positions.of(record, pair) if has_both_lists(record, pair) else None
    if positions is None:
        has_own_ids = signal.inner_tokens(record, pair) is not None
        if loss is None or loss.kind != "k3" or not sampling.is_plain or has_own_ids:
            return None
        # Without its cap, k3's weight has a mean of 0 already.
        deltas = delta(record.logprob(STUDENT_PAIR), record.logprob(pair)).astype(np.float64)
        return _Direction(np.expm1(np.minimum(deltas, 50)), np.empty((record.n_tokens, 0)))
    if signal.loss and signal.loss.kind == "divergence":
        steps, column = signal.steps(positions)  # also where it goes unused, as this keeps the terms
        if loss:
            return _Direction(steps[np.arange(len(column)), column], positions.at_students_top(steps, loss))
    return _bucketed(positions, loss)


def _bucketed(positions: Positions, loss: Loss | None) -> _Direction:
    """The tokens outside the student's top k move as one, so that the mean can be known exactly."""
    own, theirs = positions.crossed.student.logprob, positions.teacher_at_students
    sampled, listed = np.empty(len(own)), np.empty(own.shape, np.float32)
    for rows in blocks(*own.shape):
        known = ~np.isnan(own[rows] + theirs[rows])
        student, teacher = Shares.of(own[rows], known), Shares.of(theirs[rows], known)
        direction = teacher.log - student.log
        if not known.all():
            np.copyto(direction[:, :-1], direction[:, -1:], where=~known)
        if loss:
            direction = gradients.advantages(loss, direction)[2]
        sampled[rows], listed[rows] = _less_mean(direction, student, positions.sampled_column[rows])
    record = positions.record
    sampled[np.isnan(record.logprob(STUDENT_PAIR) + record.logprob(positions.pair))] = np.nan
    return _Direction(sampled, listed)


def _less_mean(direction: Floats, student: Shares, column: Ints) -> _Direction:
    mean = dot(student.plain, direction)
    return _Direction(direction[np.arange(len(column)), column] - mean, direction[:, :-1] - mean[:, None])


def _by_part(record: Rollout, values: Floats, counted: Mask) -> Floats:
    """All NaN if no token that counts has a value."""
    known = counted & np.isfinite(values)
    sums = np.bincount(record.segment[known], values[known], len(SEGMENTS)).astype(np.float64)
    return sums if known.any() or not counted.any() else sums + np.nan
