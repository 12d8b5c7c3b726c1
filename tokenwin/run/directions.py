"""How a small step towards a teacher changes the log-prob of each sampled token, and so of each rollout.

A step of size e adds e times some direction to the student's logits: the delta, or what a loss asks for.
A token's log-prob then changes by e times its *centred* direction, whose mean over the tokens that could have
been sampled is 0. Without the centring, a sum over a rollout would mostly measure its length.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from tokenwin.run import centring
from tokenwin.run.centring import Direction
from tokenwin.run.contents import Contents
from tokenwin.run.delta import delta
from tokenwin.run.gradients import Shares, blocks, dot, total
from tokenwin.run.loss import follows_delta
from tokenwin.run.positions import Positions
from tokenwin.run.provenance import Provenance
from tokenwin.run.records import STUDENT_PAIR, Detail, Entry, Pair, Rollout
from tokenwin.run.signal import Signal
from tokenwin.run.top_tokens import Top, has_both_lists
from tokenwin.text.arrays import Floats, Mask
from tokenwin.text.segments import SEGMENTS, TOOL

_MOST_THREADS = 3  # each holds one rollout's top tokens
_LONG = 2000  # tokens. On shorter rollouts, threads only wait for each other
PARTS = ("think", "response", "answer", "stop")


@dataclass(frozen=True)
class Sampling:
    """How the rollouts were sampled. Temperature and top-p are taken as 1 if the run does not say."""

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

    def tilt(self, top: Top) -> tuple[Floats, Floats]:
        """Weights for a centred direction's mean under this sampling, and the chance of no top token."""
        tilt, unlisted = np.empty(top.logprob.shape, np.float32), np.empty(len(top.logprob))
        for rows in blocks(len(tilt), top.logprob.shape[1]):
            student = Shares.of(top.logprob[rows], ~np.isnan(top.logprob[rows]))
            shares = self.shares(student)
            tilt[rows] = (shares - student.plain * (shares[:, -1] / student.rest)[:, None])[:, :-1]
            unlisted[rows] = shares[:, -1]
        return tilt, unlisted


class Directions:
    """Each rollout's summed centred direction, or NaN if it is unknown."""

    def __init__(self, contents: Contents) -> None:
        self.sampling, self._contents = Sampling.of(contents.provenance), contents
        n = len(contents.index)
        self.by_part = {pair: np.full((n, len(SEGMENTS)), np.nan) for pair in contents.pairs}
        self.sharpening = np.full(n, np.nan)  # of a step that only makes the student surer of itself
        self._unlisted, self._n_tokens = np.zeros((2, n))
        rewards = dict[object, set[float | None]]()
        for entry in filter(_is_rewarded, contents.index):
            rewards.setdefault((entry.step, entry.problem), set()).add(entry.reward)
        self.has_varied_rewards = any(len(own) > 1 for own in rewards.values())  # within some problem

    @property
    def unlisted_share(self) -> float:
        """How much of the sampled distribution lies outside the student's top tokens, on average."""
        return float(self._unlisted.sum() / max(self._n_tokens.sum(), 1))

    @property
    def can_be_known(self) -> bool:
        loss = self._contents.signal.loss
        return bool(self.sampling.temperature) and not (loss and loss.discount)

    def add(self, row: int) -> None:
        contents, baseline = self._contents, self._contents.signal.baseline
        entry, pairs = contents.index[row], {STUDENT_PAIR, *contents.pairs, *map(baseline, contents.pairs)}
        if self._are_stored(entry, pairs):
            record = entry.read(Detail.AMOUNTS)
            centred = {pair: _stored(record, pair) for pair in pairs}
        else:
            has_lists = any(has_both_lists(entry, pair) for pair in contents.pairs)
            record = entry.read(Detail.TOP_TOKENS if has_lists else Detail.LOGPROBS)
            centred = self._from_lists(row, record, pairs, has_lists)
        counted = self._counted(record)
        self.sharpening[row] = _by_part(record, centred[STUDENT_PAIR], counted).sum()
        for pair in contents.pairs:
            net = centred[pair] - (0 if baseline(pair).is_student else centred[baseline(pair)])
            self.by_part[pair][row] = _by_part(record, net, counted)

    def _are_stored(self, entry: Entry, pairs: set[Pair]) -> bool:
        """A divergence reads the lists anyway, and its terms are kept from that one reading."""
        loss = self._contents.signal.loss
        if not self.sampling.is_plain or (loss and (loss.kind == "divergence" or not follows_delta(loss))):
            return False
        return all((score := entry.score(pair)) and score.holds("centred") for pair in pairs)

    def _from_lists(self, row: int, record: Rollout, pairs: set[Pair], has_lists: bool) -> dict[Pair, Floats]:
        signal, tilt = self._contents.signal, None
        directions = {p: _direction(record, p, signal, self.sampling) for p in pairs - {STUDENT_PAIR}}
        if has_lists and record.ids is not None and (top := Top.of(record, STUDENT_PAIR)):
            directions[STUDENT_PAIR] = centring.sharpening(top.logprob, top.column_of(record.ids))
            if not self.sampling.is_plain:
                tilt, unlisted = self.sampling.tilt(top)
                counted = self._counted(record)
                self._unlisted[row], self._n_tokens[row] = np.nansum(unlisted[counted]), counted.sum()
        centred = dict.fromkeys(pairs, np.full(record.n_tokens, np.nan))
        for pair, direction in directions.items():
            if direction is not None:
                mean = 0 if tilt is None else dot(tilt, direction.listed)
                centred[pair] = (direction.sampled - mean) / self.sampling.temperature
        return centred

    def _counted(self, record: Rollout) -> Mask:
        counted = np.zeros(record.n_tokens, bool)
        counted[self._contents.span(record)] = True
        counted &= record.segment != TOOL
        return counted


def directions_of(contents: Contents) -> Directions:
    """Reads nothing unless rewards differ within some problem, as there is no slope otherwise."""
    directions, index = Directions(contents), contents.index
    if directions.has_varied_rewards and directions.can_be_known:
        are_long = sum(entry.n_tokens for entry in index) > _LONG * len(index)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS) if are_long else 1) as threads:
            list(threads.map(directions.add, (row for row, entry in enumerate(index) if _is_rewarded(entry))))
    return directions


def _stored(record: Rollout, pair: Pair) -> Floats:
    score = record.score(pair)
    assert score and score.centred is not None
    return _where_scored(score.centred, record, pair)


def _where_scored(values: Floats, record: Rollout, pair: Pair) -> Floats:
    return np.where(np.isnan(record.logprob(STUDENT_PAIR) + record.logprob(pair)), np.nan, values)


def _is_rewarded(entry: Entry) -> bool:
    return entry.reward is not None and not entry.misaligned


def _direction(record: Rollout, pair: Pair, signal: Signal, sampling: Sampling) -> Direction | None:
    loss = signal.loss if signal.loss and not follows_delta(signal.loss) else None
    positions = Positions.of(record, pair) if has_both_lists(record, pair) else None
    if positions is None:
        has_own_ids = signal.inner_tokens(record, pair) is not None
        if loss is None or loss.kind != "k3" or not sampling.is_plain or has_own_ids:
            return None
        # Without its cap, k3's weight has a mean of 0 already.
        deltas = delta(record.logprob(STUDENT_PAIR), record.logprob(pair)).astype(np.float64)
        return Direction(np.expm1(np.minimum(deltas, 50)), np.empty((record.n_tokens, 0)))
    if signal.loss and signal.loss.kind == "divergence":
        steps, column = signal.steps(positions)  # also where it goes unused, as this keeps the terms
        if loss:
            return Direction(steps[np.arange(len(column)), column], positions.at_students_top(steps, loss))
    top = positions.crossed.student.logprob
    sampled, listed = centring.towards(top, positions.teacher_at_students, positions.sampled_column, loss)
    return Direction(_where_scored(sampled, record, pair), listed)


def _by_part(record: Rollout, values: Floats, counted: Mask) -> Floats:
    """All NaN if no token that counts has a value."""
    known = counted & np.isfinite(values)
    sums = np.bincount(record.segment[known], values[known], len(SEGMENTS)).astype(np.float64)
    return sums if known.any() or not counted.any() else sums + np.nan
