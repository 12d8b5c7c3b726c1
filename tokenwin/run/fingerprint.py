"""A model's log-probs of a fixed text, which tell its weights from others served under the same name."""

from collections.abc import Sequence
from enum import Enum
from itertools import pairwise

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

# All in nats, as the mean over the text's tokens of the absolute difference.
FLOOR = 5e-4  # float32 stays under this on any hardware, and bfloat16's rounding does not
NOISE_FACTOR = 3.0  # the noise is measured on a few passes, and a run makes thousands
BEYOND_ROUNDING = 0.25  # no batch moves the values this far

Values = Sequence[float | None]  # None where a value is not finite


class Fingerprint(Struct, frozen=True):
    logprobs: list[float | None]
    noise: float = 0.0  # the largest gap to a pass in a batch, or with another length

    @property
    def tolerance(self) -> float:
        return max(FLOOR, NOISE_FACTOR * self.noise)


class Match(Enum):
    SAME = "same"
    NEAR = "near"  # always off by the same, but by no more than rounding: another GPU, or a very near model
    OTHER = "other"


def gap(one: ArrayLike | Values, other: ArrayLike | Values) -> float:
    """How far two fingerprints differ, over the tokens that both have."""
    first, second = np.asarray(one, float), np.asarray(other, float)
    with np.errstate(invalid="ignore"):
        differences = np.abs(first[: len(second)] - second[: len(first)])
    differences = differences[np.isfinite(differences)]
    return float(differences.mean()) if len(differences) else np.inf


def compare(known: Fingerprint, passes: Sequence[ArrayLike | Values]) -> Match:
    """Whether successive passes over the fixed text come from the model with the known fingerprint."""
    nearest = min(gap(known.logprobs, values) for values in passes)
    if nearest <= FLOOR:
        return Match.SAME
    # Other clients may keep a server busy that was quiet before. Then its passes differ among themselves.
    jitter = min((gap(*two) for two in pairwise(passes)), default=0.0)
    if nearest > max(known.tolerance, min(NOISE_FACTOR * jitter, BEYOND_ROUNDING)):
        return Match.OTHER
    return Match.NEAR if len(passes) > 1 and jitter <= FLOOR else Match.SAME


def key_of(teacher: str | None) -> str:
    """A model's name among a run's fingerprints, and in messages."""
    return "student" if teacher is None else f"teacher {teacher}"
