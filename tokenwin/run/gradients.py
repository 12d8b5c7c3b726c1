"""A loss's term at each position, and its push on each token: minus the gradient on that token's logit.

Arrays have a row per position. They are float64, as the probability that is not stored is a small difference.
They lie in memory column by column, because numpy is slow on many short rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tokenwin.run.loss import Loss
from tokenwin.text.arrays import Floats, Mask

LOWEST = -600.0  # a log-prob that stands for probability 0. Its ratio to 1 still fits in a float
ROUNDING = 1e-6  # float32 log-probs of a whole vocabulary can miss a sum of 1 by nearly this
_TINY = 1e-290  # keeps a token that neither model counts from giving 0 / 0
_LEAST_REST = 1e-7  # as in TRL's own bucket
_VALUES_PER_BLOCK = 1 << 15  # these stay in the processor's cache


class Terms(NamedTuple):
    """A value per position."""

    loss: Floats
    push: Floats  # on the sampled token
    unclipped: Floats  # the loss without its caps and floor, so it differs where one of them binds
    left_out: Floats  # the probability on tokens that the loss needs and the run lacks; 0 where it is exact


class Listed(NamedTuple):
    """Both models' log-probs of the same few tokens."""

    student: Floats
    teacher: Floats
    known: Mask  # not where either value is unknown or zero, nor where a token is listed a second time
    ranked: slice  # the columns of the list that the loss takes its top k from, best first


class Gradient(NamedTuple):
    loss: Floats
    unclipped: Floats
    left_out: Floats
    steps: Floats  # push over probability: on each known token, and in a last column on any other


class Shares(NamedTuple):
    """One model's distribution over the listed tokens and, in the last column, all others together."""

    log: Floats
    plain: Floats

    @classmethod
    def of(cls, logprobs: Floats, known: Mask) -> "Shares":
        log = np.empty((len(logprobs), logprobs.shape[1] + 1), order="F")
        log[:, :-1], log[:, -1] = _only(logprobs, known), LOWEST
        plain = np.exp(log)
        plain[:, -1] = np.maximum(1 - total(plain), _LEAST_REST)
        log[:, -1] = np.log(plain[:, -1])
        return cls(log, plain)

    @property
    def rest(self) -> Floats:
        return self.plain[:, -1]

    def tempered(self, temperature: float) -> "Shares":
        """The other tokens are taken to be as few as they can be: each as likely as the last one listed."""
        if temperature == 1:
            return self
        rest, possible = self.log[:, -1], self.log > LOWEST
        each = np.clip((self.log * possible)[:, :-1].min(1, initial=0), rest - 12, rest)
        log = self.log / temperature
        log[:, -1] = np.where(
            self.rest < ROUNDING, np.minimum(rest, log[:, -1]), rest - each + each / temperature
        )
        log = _only(log - log.max(1, keepdims=True), possible)
        return Shares(log, np.exp(log)).rescaled(possible)

    def rescaled(self, kept: Mask) -> "Shares":
        plain = self.plain * kept
        sums = total(plain)[:, None]
        plain /= sums
        return Shares(_only(self.log - np.log(sums), kept), plain)


def _only(logprobs: Floats, kept: Mask) -> Floats:
    """LOWEST for the others, even for NaN. `np.where` is slow on a mask with no pattern."""
    values: Floats = np.fmin(logprobs, ~kept * logprobs.dtype.type(LOWEST))
    return np.maximum(values, LOWEST, out=values)


def blocks(length: int, width: int) -> Iterator[slice]:
    step = max(_VALUES_PER_BLOCK // max(width, 1), 1)
    return (slice(start, start + step) for start in range(0, length, step))


def total(values: Floats) -> Floats:
    sums: Floats = np.einsum("ij->i", values)
    return sums


def dot(one: Floats, other: Floats) -> Floats:
    products: Floats = np.einsum("ij,ij->i", one, other)
    return products


@np.errstate(over="ignore", invalid="ignore")
def advantages(loss: Loss, deltas: Floats) -> tuple[Floats, Floats, Floats]:
    """For a loss on the sampled token: its term, that term unclipped, and the weight on the log-prob."""
    if loss.kind == "k1":  # the clipped term is itself the advantage, so a clip does not silence a token
        term = _bounded(loss, -deltas)
        return term, -deltas, -term
    weight = deltas if loss.kind == "k2" else np.expm1(deltas)
    unclipped = deltas**2 / 2 if loss.kind == "k2" else np.where(deltas == np.inf, np.inf, weight - deltas)
    term = _bounded(loss, unclipped)
    return term, unclipped, np.where((term != unclipped) & ~np.isnan(term), 0, weight)


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def divergence(loss: Loss, listed: Listed) -> Gradient:
    kept, whole = _kept(loss, listed)
    student, teacher = Shares.of(listed.student, kept[:, :-1]), Shares.of(listed.teacher, kept[:, :-1])
    p, q = student.tempered(loss.temperature), teacher.tempered(loss.temperature)
    left_out, tail = np.maximum(student.rest, teacher.rest), loss.tail if loss.top_k else None
    left_out[left_out < ROUNDING] = 0
    if loss.temperature == 1 or tail == "renorm":  # otherwise it takes every token to scale the kept ones
        left_out[whole] = 0
    if tail == "renorm":
        p, q = p.rescaled(kept), q.rescaled(kept)

    parts, slopes = _parts(loss.beta, p, q)
    if loss.beta in (0, 1) and (tail == "drop" or loss.entry_cap is not None):
        slopes += 2 * loss.beta - 1  # a KL's constant, which cancels only while every part counts
    if tail == "drop":
        parts[:, -1] = slopes[:, -1] = 0
    unclipped = summed = total(parts)
    if loss.entry_cap is not None:
        over = parts > loss.entry_cap
        over[:, -1] &= tail == "bucket"  # otherwise it is many entries, taken to be too small for the cap
        slopes[over], parts[over] = 0, loss.entry_cap
        summed = total(parts)
    term = _bounded(loss, summed)
    steps = np.subtract(dot(p.plain, slopes)[:, None], slopes, out=slopes)
    if p is not student:
        steps *= p.plain
        steps /= student.plain * loss.temperature
    if loss.top_k:
        np.copyto(steps[:, :-1], steps[:, -1:], where=listed.known > kept[:, :-1])
    steps[term != summed] = 0
    blank = ~kept.any(1)
    term[blank] = unclipped[blank] = left_out[blank] = steps[blank] = np.nan
    return Gradient(term, unclipped, left_out, steps)


def _kept(loss: Loss, listed: Listed) -> tuple[Mask, Mask]:
    """The columns that the loss surely tells apart, and the positions where those are its whole top k."""
    n, width = listed.known.shape
    kept, whole = np.zeros((n, width + 1), bool, "F"), np.zeros(n, bool)
    if not loss.top_k:
        kept[:, :-1] = listed.known
        return kept, whole
    start, stored = listed.ranked.start, listed.ranked.stop - listed.ranked.start
    top = slice(start, start + min(loss.top_k, stored))
    kept[:, top] = listed.known[:, top]
    if loss.top_k <= stored:
        return kept, kept[:, top].all(1, out=whole)
    # What the stored list leaves over holds only so many tokens as likely as a given one.
    ranker = listed.student if loss.top_of == "student" else listed.teacher
    least = Shares.of(ranker[:, top], ranker[:, top] > LOWEST).rest / (loss.top_k - stored + 1)
    kept[:, :-1] |= listed.known & (ranker > np.log(least).astype(ranker.dtype)[:, None])
    return kept, whole


def _parts(beta: float, p: Shares, q: Shares) -> tuple[Floats, Floats]:
    """Each token's part of the divergence, and its slope in the student's probability of that token.

    The slopes lack their common constant, so that they are exactly 0 where the two models agree.
    """
    if beta == 1:
        lead = p.log - q.log
        return p.plain * lead, lead
    if beta == 0:
        return q.plain * (q.log - p.log), (p.plain - q.plain) / (p.plain + _TINY)
    ours, theirs = (1 - beta) * p.plain, beta * q.plain
    mixture = np.log(ours + theirs + _TINY)
    above = p.log - mixture
    return ours * above + theirs * (q.log - mixture), (1 - beta) * above


def _bounded(loss: Loss, terms: Floats) -> Floats:
    bounds = (-np.inf if loss.floor is None else loss.floor, np.inf if loss.cap is None else loss.cap)
    return np.clip(terms, *bounds)
