"""A loss's term at each position, and its push on each token: minus the gradient on that token's logit.

Arrays have a row per position. They are float64, as the probability that is not stored is a small difference.
"""

from typing import NamedTuple

import numpy as np

from tokenwin.run.loss import Loss
from tokenwin.text.arrays import Floats, Mask

LOWEST = -600.0  # a log-prob that stands for probability 0. Its ratio to 1 still fits in a float
ROUNDING = 1e-6  # float32 log-probs of a whole vocabulary can miss a sum of 1 by nearly this
_LEAST_REST = 1e-7  # as in TRL's own bucket


class Terms(NamedTuple):
    """A value per position."""

    loss: Floats
    push: Floats  # on the sampled token
    unclipped: Floats  # the loss without its caps and floor, so it differs where one of them binds
    left_out: Floats  # the probability on tokens that the loss needs and the run lacks; 0 where it is exact


class Listed(NamedTuple):
    """Both models' log-probs of the same few tokens, with NaN where either is unknown."""

    student: Floats
    teacher: Floats
    top: slice | None = None  # the columns of the loss's top k, if the run holds that many


class Gradient(NamedTuple):
    loss: Floats
    unclipped: Floats
    left_out: Floats
    pushes: Floats  # a column per listed token, and a last one for all others together
    student: Floats  # its probability of the same


class Shares(NamedTuple):
    """One model's distribution over the listed tokens and, in the last column, all others together."""

    log: Floats
    plain: Floats

    @classmethod
    def of(cls, logprobs: Floats, known: Mask) -> "Shares":
        log = np.full((len(logprobs), logprobs.shape[1] + 1), LOWEST)
        np.copyto(log[:, :-1], logprobs, where=known)
        plain = np.exp(np.maximum(log, LOWEST, out=log))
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
        rest, listed = self.log[:, -1], self.log[:, :-1]
        each = np.clip(np.where(listed > LOWEST, listed, 0).min(1, initial=0), rest - 12, rest)
        log = self.log / temperature
        log[:, -1] = np.where(self.rest < ROUNDING, rest, rest - each + each / temperature)
        return Shares(log, self.plain).rescaled(self.log > LOWEST)

    def rescaled(self, kept: Mask) -> "Shares":
        log = np.where(kept, self.log, -np.inf)
        log = np.fmax(log - log.max(1, keepdims=True), LOWEST)
        plain = np.exp(log)
        sums = total(plain)[:, None]
        return Shares(np.maximum(log - np.log(sums), LOWEST), plain / sums)

    def bucketed(self, kept: Mask) -> "Shares":
        """With every token that is not kept counted among the others."""
        log, plain = np.where(kept, self.log, LOWEST), self.plain * kept
        plain[:, -1] = total(self.plain * ~kept)
        log[:, -1] = np.log(plain[:, -1])
        return Shares(log, plain)


def total(values: Floats) -> Floats:
    sums: Floats = np.einsum("ij->i", values)  # far quicker than sum(1) on short rows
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


@np.errstate(over="ignore", invalid="ignore")
def divergence(loss: Loss, listed: Listed) -> Gradient:
    known = ~np.isnan(listed.student + listed.teacher)
    student, teacher = Shares.of(listed.student, known), Shares.of(listed.teacher, known)
    left_out = np.maximum(student.rest, teacher.rest)
    left_out[left_out < ROUNDING] = 0
    p, q = student.tempered(loss.temperature), teacher.tempered(loss.temperature)
    counted = None  # all columns
    if loss.top_k:
        kept = np.zeros(p.log.shape, bool)
        kept[:, :-1][:, listed.top or slice(None)] = known[:, listed.top or slice(None)]
        if listed.top and (loss.temperature == 1 or loss.tail == "renorm"):
            left_out[known[:, listed.top].all(1)] = 0
        if loss.tail == "renorm":
            p, q = p.rescaled(kept), q.rescaled(kept)
        elif loss.tail == "drop":
            counted = kept
    shares = p.plain
    if bucket := loss.top_k and loss.tail == "bucket":
        p, q = p.bucketed(kept), q.bucketed(kept)

    parts, slopes = _parts(loss.beta, p, q)
    if counted is not None:
        parts, slopes = parts * counted, slopes * counted
    unclipped = whole = total(parts)
    if loss.entry_cap is not None:
        over = parts > loss.entry_cap
        over[:, -1] &= bool(
            bucket and listed.top
        )  # otherwise it is many entries, each too small to be capped
        slopes[over], parts[over] = 0, loss.entry_cap
        whole = total(parts)
    term, expected = _bounded(loss, whole), dot(p.plain, slopes)
    if bucket:
        slopes = np.where(kept, slopes, slopes[:, -1:])
    pushes = np.subtract(expected[:, None], slopes, out=slopes)
    pushes *= shares
    pushes *= np.where(term == whole, 1 / loss.temperature, 0)[:, None]
    if (blank := ~known.any(1)).any():
        term[blank] = unclipped[blank] = left_out[blank] = pushes[blank] = np.nan
    return Gradient(term, unclipped, left_out, pushes, student.plain)


def _parts(beta: float, p: Shares, q: Shares) -> tuple[Floats, Floats]:
    """Each token's part of the divergence, and how that changes with the student's probability of it."""
    delta = q.log - p.log
    if beta == 1:
        return -p.plain * delta, 1 - delta
    if beta == 0:
        return q.plain * delta, -np.exp(delta)
    over_mixture = -np.log(1 - beta + beta * np.exp(delta))  # log(p / m)
    slopes = (1 - beta) * over_mixture
    return p.plain * slopes + beta * q.plain * (delta + over_mixture), slopes


def _bounded(loss: Loss, terms: Floats) -> Floats:
    bounds = (-np.inf if loss.floor is None else loss.floor, np.inf if loss.cap is None else loss.cap)
    return np.clip(terms, *bounds)
