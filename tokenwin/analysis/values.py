"""The per-token quantities that a picture can be coloured by. static/values.js mirrors this."""

from dataclasses import dataclass

import numpy as np

from tokenwin.run.delta import TIE, delta, winner_codes
from tokenwin.run.optional import OPTIONAL, stored_or_nan
from tokenwin.run.records import STUDENT_PAIR, Pair, Rollout
from tokenwin.run.signal import PLAIN, Signal
from tokenwin.run.spans import compared, inner_tokens, spread
from tokenwin.text.arrays import Floats, Mask

SIGNED = ("delta", "winner", "gap")
OF_LOSS = ("push", "loss")
METRICS = (*SIGNED, "student_logprob", "teacher_logprob", *OPTIONAL)


@dataclass(frozen=True)
class Measure:
    """With another teacher as `baseline`, the signed metrics compare the two."""

    metric: str
    pair: Pair
    tie: float
    baseline: Pair = STUDENT_PAIR
    signal: Signal = PLAIN

    def values(self, record: Rollout) -> Floats:
        """NaN where unknown. Across tokenizers, every token has the value of its span."""
        if self.metric in OPTIONAL:
            return stored_or_nan(record, self.metric, self.pair)
        if self.metric == "student_logprob":
            return record.logprob(STUDENT_PAIR)
        if self.metric == "loss":
            return self.signal.terms(record, self.pair).loss
        shown: Floats = spread(self._of_spans(record), self.joined_tokens(record))
        return shown

    def joined_tokens(self, record: Rollout) -> Mask | None:
        """The tokens that only repeat the value of their span, which must count once."""
        if self.metric in SIGNED:
            return inner_tokens(record, self.pair, self.baseline)
        return inner_tokens(record, self.pair) if self.metric == "teacher_logprob" else None

    def _of_spans(self, record: Rollout) -> Floats:
        if self.metric == "teacher_logprob":
            return compared(record, self.pair, self.pair)[1]
        if self.metric == "gap":
            base, own = compared(record, self.pair, self._start)
            return np.exp(own) - np.exp(base)
        if self.metric == "delta" or not self.signal.loss:
            values = delta(*compared(record, self.pair, self._start))
        else:
            values = self.signal.values(record, self.pair)
            if not self.baseline.is_student:
                values = delta(self.signal.values(record, self.baseline), values)
        if self.metric != "winner":
            return values
        # +1, 0 or -1, whose mean is the winners' balance. Probability zero stays infinite, and out of it.
        codes = winner_codes(values, self.tie * self.signal.scale)
        return np.where(np.isfinite(values), codes - TIE, values).astype(np.float32)

    @property
    def _start(self) -> Pair:
        return self.signal.baseline(self.pair) if self.baseline.is_student else self.baseline
