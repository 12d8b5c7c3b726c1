"""The per-token quantities that a picture can be coloured by. static/values.js mirrors this."""

import itertools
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
    """With another teacher as `baseline`, the signed metrics and the push are this pair's less that one's."""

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
            return inner_tokens(record, *itertools.chain(*self._sides))
        return inner_tokens(record, self.pair) if self.metric == "teacher_logprob" else None

    def _of_spans(self, record: Rollout) -> Floats:
        if self.metric == "teacher_logprob":
            return compared(record, self.pair, self.pair)[1]
        if self.signal.loss and self.metric in ("push", "winner"):
            values = self.signal.values(record, self.pair)
            if not self.baseline.is_student:
                values = delta(self.signal.values(record, self.baseline), values)
        else:
            values, *of_controls = (self._difference(record, *side) for side in self._sides)
            values = delta(of_controls[0], values) if of_controls else values
        if self.metric != "winner":
            return values
        # +1, 0 or -1, whose mean is the winners' balance. Probability zero stays infinite, and out of it.
        codes = winner_codes(values, self.tie * self.signal.scale)
        return np.where(np.isfinite(values), codes - TIE, values).astype(np.float32)

    def _difference(self, record: Rollout, pair: Pair, baseline: Pair) -> Floats:
        base, own = compared(record, pair, baseline)
        return np.exp(own) - np.exp(base) if self.metric == "gap" else delta(base, own)

    @property
    def _sides(self) -> list[tuple[Pair, Pair]]:
        """Whom to set against whom. Two pairs differ by what they do, less what their controls do."""
        if self.baseline.is_student:
            return [(self.pair, self.signal.baseline(self.pair))]
        controls = self.signal.baseline(self.pair), self.signal.baseline(self.baseline)
        return [(self.pair, self.baseline), *([controls] if self.signal.control else [])]
