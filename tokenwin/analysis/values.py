"""The per-token quantities that a picture can be coloured by. static/values.js mirrors this."""

import numpy as np

from tokenwin.run.delta import TIE, delta, winner_codes
from tokenwin.run.records import STUDENT_PAIR, Pair, Rollout
from tokenwin.text.arrays import Floats

SIGNED = ("delta", "winner", "gap")
# Those that only some runs hold: whether the student's score or the teacher's has it, and in which field.
OPTIONAL = {
    "student_entropy": (True, "entropy"),
    "teacher_entropy": (False, "entropy"),
    "reverse_kl": (False, "reverse_kl"),
    "forward_kl": (False, "forward_kl"),
    "jsd": (False, "jsd"),
}
METRICS = (*SIGNED, "student_logprob", "teacher_logprob", *OPTIONAL)


def stored(record: Rollout, metric: str, pair: Pair) -> Floats | None:
    of_student, name = OPTIONAL[metric]
    values: Floats | None = getattr(record.score(STUDENT_PAIR if of_student else pair), name, None)
    return values


def token_values(
    record: Rollout, metric: str, pair: Pair, tie: float, baseline: Pair = STUDENT_PAIR
) -> Floats:
    """NaN where unknown. With another teacher as `baseline`, the signed metrics compare the two."""
    if metric in OPTIONAL:
        values = stored(record, metric, pair)
        return np.full(record.n_tokens, np.nan, np.float32) if values is None else values
    if metric not in SIGNED:
        return record.logprob(STUDENT_PAIR if metric == "student_logprob" else pair)
    if metric == "gap":
        return np.exp(record.logprob(pair)) - np.exp(record.logprob(baseline))
    deltas = delta(record.logprob(baseline), record.logprob(pair))
    if metric == "delta":
        return deltas
    # +1, 0 or -1, whose mean is the winners' balance. Probability zero stays infinite, and out of the mean.
    return np.where(np.isfinite(deltas), winner_codes(deltas, tie) - TIE, deltas).astype(np.float32)
