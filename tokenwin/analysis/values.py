"""The per-token quantities that a picture can be coloured by. static/values.js mirrors this."""

import numpy as np

from tokenwin.run.delta import TIE, delta, winner_codes
from tokenwin.run.optional import OPTIONAL, stored_or_nan
from tokenwin.run.records import STUDENT_PAIR, Pair, Rollout
from tokenwin.run.spans import compared, inner_tokens, spread
from tokenwin.text.arrays import Floats, Mask

SIGNED = ("delta", "winner", "gap")
METRICS = (*SIGNED, "student_logprob", "teacher_logprob", *OPTIONAL)


def token_values(
    record: Rollout, metric: str, pair: Pair, tie: float, baseline: Pair = STUDENT_PAIR
) -> Floats:
    """NaN where unknown. With another teacher as `baseline`, the signed metrics compare the two.

    Across tokenizers, every token has the value of its span.
    """
    if metric in OPTIONAL:
        return stored_or_nan(record, metric, pair)
    if metric == "student_logprob":
        return record.logprob(STUDENT_PAIR)
    inner = joined_tokens(record, metric, pair, baseline)
    base, own = compared(record, pair, baseline if metric in SIGNED else pair)
    values = (
        own if metric not in SIGNED else np.exp(own) - np.exp(base) if metric == "gap" else delta(base, own)
    )
    if metric == "winner":
        # +1, 0 or -1, whose mean is the winners' balance. Probability zero stays infinite, and out of it.
        values = np.where(np.isfinite(values), winner_codes(values, tie) - TIE, values).astype(np.float32)
    shown: Floats = spread(values, inner)
    return shown


def joined_tokens(record: Rollout, metric: str, pair: Pair, baseline: Pair = STUDENT_PAIR) -> Mask | None:
    """The tokens that only repeat the value of their span, which must count once."""
    if metric in SIGNED:
        return inner_tokens(record, pair, baseline)
    return inner_tokens(record, pair) if metric == "teacher_logprob" else None
