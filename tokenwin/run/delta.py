"""A token's delta (the teacher's log-prob minus the student's), and its winner (which model is higher)."""

import numpy as np

from tokenwin.errors import InputError
from tokenwin.text.arrays import Floats, Ints

DEFAULT_TIE = 0.05
WINNERS = ("student", "tie", "teacher")
TIE = WINNERS.index("tie")
UNSCORED = -1


def delta(student: Floats, teacher: Floats) -> Floats:
    """NaN where either value is unknown, or both are probability zero."""
    with np.errstate(invalid="ignore"):
        return teacher - student


def check_tie(tie: float) -> float:
    if not 0 <= tie < np.inf:
        raise InputError(f"The tie threshold must be 0 or more nats, not {tie}.")
    return tie


def winner_codes(deltas: Floats, tie: float) -> Ints:
    """An index into WINNERS for each token, or UNSCORED."""
    bound = np.float32(check_tie(tie))
    codes = TIE + (deltas > bound).view(np.int8) - (deltas < -bound).view(np.int8)
    codes[np.isnan(deltas)] = UNSCORED
    return codes
