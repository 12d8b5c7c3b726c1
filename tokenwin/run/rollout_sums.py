"""A few sums over a rollout's tokens, which a file's index holds so that training curves need no token.

A `Rollout` never carries them. They are worked out whenever one is written, so they cannot go stale.
"""

from typing import Any

import msgspec
import numpy as np

from tokenwin.run.contents import Contents
from tokenwin.run.delta import delta
from tokenwin.run.directions import Directions
from tokenwin.run.numbers import finite_or_none
from tokenwin.run.optional import stored_or_nan
from tokenwin.run.records import STUDENT_PAIR, Detail, Entry, Pair, Rollout
from tokenwin.run.repeats import repeated
from tokenwin.text.arrays import Floats, Ints, Mask
from tokenwin.text.pieces import token_texts
from tokenwin.text.segments import STOP, TOOL


class StudentSums(msgspec.Struct, frozen=True, gc=False):
    """Each sum follows the number of tokens that it is over."""

    n_identified: float = 0  # by an id or a text
    repeated: float = 0
    n_logprob: float = 0
    logprob: float = 0
    n_entropy: float = 0
    entropy: float = 0
    n_gap: float = 0
    gap: float = 0  # of the sizes of `sampler_gaps`


class PairSums(msgspec.Struct, frozen=True, gc=False):
    """Under a loss, `size` and `stop` are of the push."""

    n: float = 0
    delta: float = 0
    size: float = 0
    n_stop: float = 0
    stop: float = 0
    direction: float | None = None  # summed and centred, for the reward slope


Sums = tuple[StudentSums, dict[Pair, PairSums]]


def sums_to_store(record: Rollout) -> Sums:
    record = msgspec.structs.replace(record, misaligned=False) if record.misaligned else record
    return sums_of(record, Contents.of([record]))


def sums_of(entry: Entry, contents: Contents) -> Sums:
    """The sums under the window, control and loss of `contents`, which holds this rollout alone."""
    record, directions = entry.read(Detail.AMOUNTS), Directions(contents)
    counted = np.zeros(record.n_tokens, bool)
    counted[contents.span(record)] = True
    counted &= record.segment != TOOL
    ids = token_numbers(record)
    repeats = np.full(record.n_tokens, np.nan) if ids is None else repeated(ids)[0]
    own = StudentSums(
        *_summed(repeats, counted),
        *_summed(record.logprob(STUDENT_PAIR), counted),
        *_summed(stored_or_nan(record, "student_entropy", STUDENT_PAIR), counted),
        *_summed(np.abs(sampler_gaps(record)), counted),
    )
    if contents.pairs and record.reward is not None and directions.can_be_known:
        directions.add(0)
    of_pairs = {}
    for pair in contents.pairs:
        values = contents.signal.values(record, pair)
        known = counted & np.isfinite(values)
        n, size = _summed(np.abs(values), known)
        of_pairs[pair] = PairSums(
            n,
            _summed(contents.signal.deltas(record, pair) if contents.signal.loss else values, known)[1],
            size,
            *_summed(values, known & (record.segment == STOP)),
            finite_or_none(directions.by_part[pair].sum()),
        )
    return own, of_pairs


def sampler_gaps(record: Rollout) -> Floats:
    """The sampler's log-prob less the trainer's. Unknown if the student's are not the trainer's own."""
    score = record.score(STUDENT_PAIR)
    if record.sampler_logprob is None or score is None or score.source in ("sampler", "pass"):
        return np.full(record.n_tokens, np.nan, np.float32)
    return delta(record.logprob(STUDENT_PAIR), record.sampler_logprob)


def token_numbers(record: Rollout) -> Ints | None:
    """A number for each token of this rollout, which is the same for equal tokens."""
    if record.ids is not None or record.byte_len is None:
        return record.ids
    numbers: Ints = token_texts(record.data, record.byte_len).dictionary_encode().indices.to_numpy()
    return numbers


def _summed(values: Any, counted: Mask) -> tuple[float, float]:
    known = values[counted & np.isfinite(values)]
    return float(len(known)), float(known.sum(dtype=np.float64))
