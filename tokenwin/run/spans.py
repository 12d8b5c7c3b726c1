"""Compare two models' log-probs. If their tokenizers differ, only sums over matching spans are compared."""

from typing import Any

import numpy as np

from tokenwin.run.records import STUDENT_PAIR, Pair, Rollout
from tokenwin.text.arrays import Floats, Mask


def inner_tokens(record: Rollout, *pairs: Pair) -> Mask | None:
    """The tokens that do not end a span, for any of these scores. None if all have the student's tokens."""
    inner = None
    for score in map(record.score, pairs):
        if score is not None and score.span_ends is not None:
            own = np.ones(record.n_tokens, bool)
            own[score.span_ends - 1] = False
            inner = own if inner is None else inner | own
    return inner


def compared(record: Rollout, pair: Pair, baseline: Pair = STUDENT_PAIR) -> tuple[Floats, Floats]:
    """The baseline's log-probs and the pair's. A span's sums are on its last token; the rest are NaN."""
    if (inner := inner_tokens(record, pair, baseline)) is None:
        return record.logprob(baseline), record.logprob(pair)

    def sums(scorer: Pair) -> Floats:
        own = inner_tokens(record, scorer)
        return summed(
            record.logprob(scorer) if own is None else np.where(own, 0, record.logprob(scorer)), inner
        )

    return sums(baseline), sums(pair)


def summed(values: Floats, inner: Mask) -> Floats:
    sums = np.full(len(values), np.nan, np.float32)
    sums[~inner] = np.bincount(np.cumsum(~inner) - ~inner, values)
    return sums


def spread(values: Any, inner: Mask | None) -> Any:
    """Every token with the value of its span."""
    return values if inner is None else values[~inner][np.cumsum(~inner) - ~inner]
