"""The per-token quantities that a picture can be coloured by. static/values.js mirrors this."""

import numpy as np

from tokenwin.run.delta import TIE, delta, winner_codes
from tokenwin.run.optional import OPTIONAL, stored_or_nan
from tokenwin.run.records import STUDENT_PAIR, Pair, Rollout
from tokenwin.text.arrays import Floats

SIGNED = ("delta", "winner", "gap")
METRICS = (*SIGNED, "student_logprob", "teacher_logprob", *OPTIONAL)


def token_values(
    record: Rollout, metric: str, pair: Pair, tie: float, baseline: Pair = STUDENT_PAIR
) -> Floats:
    """NaN where unknown. With another teacher as `baseline`, the signed metrics compare the two."""
    if metric in OPTIONAL:
        return stored_or_nan(record, metric, pair)
    if metric not in SIGNED:
        return record.logprob(STUDENT_PAIR if metric == "student_logprob" else pair)
    if metric == "gap":
        return np.exp(record.logprob(pair)) - np.exp(record.logprob(baseline))
    deltas = delta(record.logprob(baseline), record.logprob(pair))
    if metric == "delta":
        return deltas
    # +1, 0 or -1, whose mean is the winners' balance. Probability zero stays infinite, and out of the mean.
    return np.where(np.isfinite(deltas), winner_codes(deltas, tie) - TIE, deltas).astype(np.float32)
