"""Give each teacher and context a verdict, and rank them from the most promising to the least.

The weight that each kind of evidence gets follows docs/reward-slope-trial.md.
"""

from collections.abc import Sequence
from enum import Enum

import numpy as np

from tokenwin.analysis import outcome, slope
from tokenwin.analysis.bootstrap import Estimate
from tokenwin.analysis.findings import Findings, is_null
from tokenwin.analysis.sums import NO_HINT
from tokenwin.run.records import Pair
from tokenwin.text.arrays import Floats

_LITTLE = 0.1  # a whole step that moves the reward by less than this many of its standard deviations


class Effect(Enum):
    """What a step towards one teacher and context does to the reward: the report's verdict."""

    HELPS = "promising"
    WEAKER = "answers worse"
    COPIES = "on the answer"
    HARMS = "harmful"
    LITTLE = "little effect"
    UNCLEAR = "cannot tell"
    NO_SIGNAL = "no signal"
    CONTROL = "control"
    UNKNOWN = "-"


_FINDINGS = {"reward_rises": Effect.HELPS, "reward_falls": Effect.HARMS, "copies_answer": Effect.COPIES}


class Ranking:
    """`effects` has each pair's verdict, and `leads` the pairs that one might train on, the best first."""

    def __init__(self, findings: Findings) -> None:
        self._findings, self._sums, self._of = findings, findings.sums, findings.figures
        # Pairs are ranked on the rollouts that all of them have scored.
        known = [np.isfinite(table["step"]) for table in self._sums.tables.values()]
        self._shared = np.all([rows for rows in known if rows.any()], axis=0)
        # The teachers that answer better than the student when they are given no hint.
        self.better = {
            pair.teacher: pair
            for rule, pair in findings.held
            if rule.name == "teacher_better" and pair.context == NO_HINT
        }
        self.effects = {pair: self._effect(pair) for pair in self._sums.run.contents.pairs}
        self.leads = self.with_effect(
            *(Effect.HELPS, Effect.COPIES, Effect.UNCLEAR, Effect.WEAKER),
            *(Effect.LITTLE, Effect.HARMS, Effect.UNKNOWN),
        )
        if Effect.HELPS not in self.effects.values():
            self.leads.sort(key=lambda pair: pair.teacher not in self.better)

    def _effect(self, pair: Pair) -> Effect:
        of = self._of[pair]
        if self._sums.is_only_control(pair) or is_null(pair, self._sums.run):
            return Effect.CONTROL
        if of.totals.table["all.n"].any() and not outcome.has_signal(of.totals):
            return Effect.NO_SIGNAL
        for name, effect in _FINDINGS.items():
            if self._findings.has(name, pair):
                is_weaker = effect is Effect.HELPS and self._findings.has("teacher_worse", pair)
                return Effect.WEAKER if is_weaker else effect
        if np.isnan((found := of("reward_slope")).value):
            return Effect.UNKNOWN
        loss = self._sums.signal.loss
        reach = 4 * self._sums.signal.scale if loss and loss.kind == "divergence" else 1  # of a whole step
        little = _LITTLE * reach * slope.spread_of_rewards(of.totals)
        return Effect.LITTLE if -little < found.low and found.high < little else Effect.UNCLEAR

    def with_effect(self, *effects: Effect) -> list[Pair]:
        """The pairs with each effect in turn: models that beat the student with no hint, then by slope."""

        def rank(pair: Pair) -> tuple[bool, float]:
            steepness = slope.estimate(self._of[pair].totals, self._learnable(pair)).value
            return pair.teacher not in self.better, -np.nan_to_num(steepness)

        ordered = sorted(self.effects, key=rank)
        return [pair for effect in effects for pair in ordered if self.effects[pair] is effect]

    def _learnable(self, pair: Pair) -> Floats:
        """Each rollout's step, without the final answer where a hint may have given it away."""
        table = self._sums.tables[pair]
        steps = table["step"] - (0 if pair.context == NO_HINT else table["step answer"])
        return np.where(self._shared, steps, np.nan) if self._shared.any() else steps

    def lead(self, pair: Pair, other: Pair) -> Estimate:
        """One pair's reward slope minus another's, problem by problem."""
        return slope.estimate(self._of[pair].totals, self._learnable(pair) - self._learnable(other))

    def picked_on_half(self, pairs: Sequence[Pair]) -> Estimate | None:
        """The slope of the pair that is best on half of the problems, measured on the other half.

        The highest of several figures is too high on average. None if both halves pick the first pair.
        """
        each = np.array([slope.per_problem(self._of[p].totals, self._learnable(p)) for p in pairs])
        each = each[:, ~np.isnan(each).any(0)]
        one, other = each[:, ::2], each[:, 1::2]
        if not other.size or not any(picks := (one.mean(1).argmax(), other.mean(1).argmax())):
            return None
        return Estimate.of_mean(np.concatenate([other[picks[0]], one[picks[1]]]))
