"""The per-token values that only some runs hold."""

import numpy as np

from tokenwin.run.records import STUDENT_PAIR, Detail, Entry, Pair, Rollout, detail_of
from tokenwin.text.arrays import Floats

# By the name of its column: whether it is in the student's score or the teacher's, and in which field.
OPTIONAL = {
    "student_entropy": (True, "entropy"),
    "teacher_entropy": (False, "entropy"),
    "reverse_kl": (False, "reverse_kl"),
    "forward_kl": (False, "forward_kl"),
    "jsd": (False, "jsd"),
}


def detail_for(metric: str) -> Detail:
    return detail_of(OPTIONAL[metric][1]) if metric in OPTIONAL else Detail.LOGPROBS


def stored(record: Rollout, name: str, pair: Pair) -> Floats | None:
    of_student, field = OPTIONAL[name]
    if pair == STUDENT_PAIR and not of_student:
        return None
    values: Floats | None = getattr(record.score(STUDENT_PAIR if of_student else pair), field, None)
    return values


def is_stored(entry: Entry, name: str, pair: Pair) -> bool:
    """From the index alone."""
    of_student, field = OPTIONAL[name]
    score = entry.score(STUDENT_PAIR if of_student else pair)
    return (of_student or pair != STUDENT_PAIR) and score is not None and score.holds(field)


def stored_or_nan(record: Rollout, name: str, pair: Pair) -> Floats:
    values = stored(record, name, pair)
    return np.full(record.n_tokens, np.nan, np.float32) if values is None else values
