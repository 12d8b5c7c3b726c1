"""Find where a teacher's values are shifted against the student's, from the values alone.

Models largely agree on which tokens are surprising. So, for each lag, every token votes: is the student's
value nearer to the teacher's at that lag, or to the teacher's at the same position? In an aligned rollout
a lag wins half of the votes at best, and a spike has one vote like any other token.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tokenwin.run.records import STUDENT_PAIR, Pair, Rollout
from tokenwin.text.arrays import Floats, Ints, Mask
from tokenwin.text.formats import thinking

MAX_LAG = 16

_SHORTEST = 16  # tokens
_SPREAD = 20  # levels to a standard deviation
_CERTAIN = 1e-3  # nats. Differences well below this are rounding
_WIN, _LOSS = 3, 5  # a stretch gains while the lag wins over 5 votes in 8
_MARGIN = 7.0  # nats of evidence, beyond what the best of all lags and starts has by chance
_SAMPLE, _LONGEST_LOOP = 256, 1024  # tokens
_HEAD, _WIDTHS = 64, (0.1, 0.3, 0.8)  # tokens pooled; how far apart agreeing ranks lie, in deviations
_MIN_CORRELATION, _RIVAL_SHARE = 0.4, 0.8
_BITS_SET = np.array([byte.bit_count() for byte in range(256)], np.int8)


@dataclass(frozen=True)
class Shift:
    """From about `start` to `stop`, the teacher's value for position i sits at i + `lag`."""

    start: int
    stop: int
    lag: int

    @classmethod
    def shared_by(cls, records: list[Rollout], pair: Pair) -> list[tuple[Rollout, "Shift"]]:
        """Finds a lag that rollouts share, as from a template, even if each is too short to show it."""
        records = [r for r in records if np.isfinite(r.logprob(STUDENT_PAIR) + r.logprob(pair)).any()]
        heads = np.full((2, len(records), _HEAD), np.nan, np.float32)
        for row, r in enumerate(records):
            heads[:, row, : r.n_tokens] = r.logprob(STUDENT_PAIR)[:_HEAD], r.logprob(pair)[:_HEAD]
        fits = np.array([_fit(heads[0, :, : _HEAD - lag], heads[1, :, lag:]) for lag in range(MAX_LAG + 1)])
        leads = fits - np.sort(fits, axis=0)[-2].clip(0)  # of each rollout's best lag, over its next
        support = leads[1:].clip(0, _MARGIN).sum(1)  # capped, so that no loop decides
        if support.max() <= 2 * np.sort(support)[-2] + _MARGIN:
            return []
        lag, clear = int(support.argmax()) + 1, 2 + np.log(len(records))
        # Qwen3 treats responses that close their thinking apart. Unclear ones go with the rest of their kind.
        kind = np.array([any(end < len(r.data) for _, end in thinking(r.data)) for r in records], int)
        late, level = (np.bincount(kind, leads[k].clip(0, _MARGIN))[kind] for k in (lag, 0))
        shifted = (leads[lag] > clear) | ((late > 10 * level + _MARGIN / 2) & (leads[0] < clear))
        return [(records[i], cls(0, records[i].n_tokens, lag)) for i in np.flatnonzero(shifted)]


def _fit(ours: Floats, theirs: Floats) -> Floats:
    """For each row, the log-likelihood ratio that the two agree in rank, against that they are unrelated."""
    known = np.isfinite(ours + theirs)
    apart = np.abs(_ranks(ours[known]) - _ranks(theirs[known])) * np.sqrt(known.sum())
    ratio = 0.1 + 0.6 * sum(np.exp(-apart / width) / width for width in _WIDTHS)
    return np.bincount(np.nonzero(known)[0], np.log(ratio), len(ours)).astype(np.float64)


def find_shift(student: Floats, teacher: Floats) -> Shift | None:
    """The earliest shifted stretch, if there is one."""
    if len(student) < _SHORTEST:
        return None
    chance = float(np.log(2 * MAX_LAG * len(student)))  # the evidence that some lag and start has by luck
    ours, theirs = _levels(student), _levels(teacher)
    leads = _leads(ours, theirs, np.isfinite(student), np.isfinite(teacher))
    found = []
    for row in _promising(leads, chance):
        shift = Shift(*_best_stretch(leads[row]), lag=int(row) - MAX_LAG)
        stretch = leads[row, shift.start : shift.stop]
        votes = _vote_evidence(stretch)
        # A short stretch has too few votes, but may match too closely for luck.
        convincing = votes >= chance + _MARGIN or (
            votes >= chance / 2 and _match_evidence(ours, theirs, shift, stretch) >= chance + 2 * _MARGIN
        )
        if convincing and _only_this_lag_fits(ours, theirs, shift):
            found.append(shift)
    return min(found, key=lambda shift: shift.start, default=None)


def _levels(logprob: Floats) -> Ints:
    """Log surprise, standardised so that a temperature or a harsher teacher drops out. Bytes, for speed."""
    known = np.isfinite(logprob)
    if not known.any():
        return np.zeros(len(logprob), np.int8)
    level = np.log(np.abs(logprob) + np.float32(_CERTAIN))
    centred = np.where(known, level - level[known].mean(), np.float32(0))
    scale = _SPREAD / max(float(centred.std()), 0.1)
    levels: Ints = np.rint(centred * scale).clip(-63, 63).astype(np.int8)
    return levels


def _leads(ours: Ints, theirs: Ints, ours_known: Mask, theirs_known: Mask) -> Ints:
    """How much nearer each lag is than none, at each token, with a row per lag from -MAX_LAG on."""
    distance = np.abs(sliding_window_view(np.pad(theirs, MAX_LAG), len(ours)) - ours)
    voters = sliding_window_view(np.pad(theirs_known, MAX_LAG), len(ours)) & (ours_known & theirs_known)
    leads: Ints = (distance[MAX_LAG] - distance) * voters.view(np.int8)
    return leads


def _promising(leads: Ints, chance: float) -> Ints:
    """The rows worth a closer look, judged eight tokens at a time."""
    won, lost = (_BITS_SET.take(np.packbits(votes, axis=1)) for votes in (leads > 0, leads < 0))
    total = np.cumsum(_WIN * won - _LOSS * lost, axis=1, dtype=np.int32)
    gain = (total - np.minimum(np.minimum.accumulate(total, axis=1), 0)).max(axis=1)
    return np.flatnonzero(gain >= _WIN * chance)


def _best_stretch(leads: Ints) -> tuple[int, int]:
    gains = leads.clip(-_SPREAD, _SPREAD) * np.where(leads > 0, _WIN, _LOSS)
    total = np.concatenate([[0], np.cumsum(gains)])
    stop = int(np.argmax(total - np.minimum.accumulate(total)))
    return stop - int(np.argmin(total[stop::-1])), stop


def _vote_evidence(leads: Ints) -> float:
    """The log-likelihood ratio of the votes against a fair coin."""
    wins, losses = np.count_nonzero(leads > 0), np.count_nonzero(leads < 0)
    if wins <= losses:
        return 0.0
    return float(sum(k * np.log(2 * k / (wins + losses)) for k in (wins, losses) if k))


def _match_evidence(ours: Ints, theirs: Ints, shift: Shift, leads: Ints) -> float:
    """The log-likelihood ratio of the voters' rank correlation at the lag, against that without one."""
    voters = shift.start + np.flatnonzero(leads)
    student, *teacher = map(_ranks, (ours[voters], theirs[voters + shift.lag], theirs[voters]))
    lagged, level = (np.clip(student @ ranks, 0, 0.99) for ranks in teacher)
    return float((len(voters) - 3) / 2 * np.log((1 - level**2) / (1 - lagged**2)))


def _ranks(values: Ints | Floats) -> Floats:
    """Centred and of length 1, so that a dot product is a correlation. Equal values share a rank."""
    ordered = np.sort(values)
    ranks = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right") - len(values)
    scaled: Floats = ranks / max(float(np.linalg.norm(ranks)), 1)
    return scaled


def _only_this_lag_fits(ours: Ints, theirs: Ints, shift: Shift) -> bool:
    """A loop repeats one chance match many times. It shows by matching a period further on as well."""
    # Steps from token to token, as a slow drift would fit every lag.
    steps = np.diff(ours.astype(np.float32))
    padded = np.pad(np.diff(theirs.astype(np.float32)), _LONGEST_LOOP)
    own = _LONGEST_LOOP + shift.lag
    pieces = max((shift.stop - shift.start) // _SAMPLE, 1)
    for positions in np.array_split(np.arange(shift.start, shift.stop - 1), pieces):
        sample = steps[positions]
        around = padded[positions[0] : positions[-1] + 1 + 2 * _LONGEST_LOOP]
        # Where the sample overhangs the rollout's end, only the part inside counts.
        inside = np.correlate((around != 0).astype(np.float32), sample**2).clip(sample @ sample / 2)
        energy = np.correlate(around**2, np.ones_like(sample))
        fit = np.correlate(around, sample) / np.sqrt((inside * energy).clip(1))
        if fit[own] > _MIN_CORRELATION and np.delete(fit, own).max() < _RIVAL_SHARE * fit[own]:
            return True
    return False
