"""The sentences that open a report: which teacher looks best, on what evidence, and what is unknown."""

from collections.abc import Iterator, Sequence
from enum import Enum

import numpy as np

from tokenwin.analysis import caveats, outcome, slope
from tokenwin.analysis.bootstrap import MIN_PROBLEMS, Estimate
from tokenwin.analysis.findings import Findings, is_null, step_of
from tokenwin.analysis.metrics import lead_over
from tokenwin.analysis.sums import NO_HINT
from tokenwin.errors import count
from tokenwin.run.records import STUDENT_PAIR, Pair

_LITTLE = 0.1  # a whole step that moves the reward by less than this many of its standard deviations
_MOST_TIMES_MORE = 100  # beyond it, the measured size is itself mostly noise
_NAMED = 3
_CONTROL_WORDS = {
    NO_HINT: "no hint",
    "wrong_answer": "a wrong answer",
    "other_solution": "another problem's solution",
}


class Effect(Enum):
    """Of a step towards one teacher and context on the reward."""

    HELPS = "helps"
    COPIES = "answer only"
    HARMS = "harms"
    LITTLE = "little effect"
    UNCLEAR = "cannot tell"
    NO_SIGNAL = "no signal"
    CONTROL = "control"
    UNKNOWN = "-"


_FINDINGS = {"reward_rises": Effect.HELPS, "reward_falls": Effect.HARMS, "copies_answer": Effect.COPIES}


class Answer:
    def __init__(self, findings: Findings) -> None:
        self._findings, self._sums, self._of = findings, findings.sums, findings.figures
        self.effects = {pair: self._effect(pair) for pair in self._sums.run.contents.pairs}

    def sentences(self) -> list[str]:
        """A paragraph for each thing that is said."""
        if not self.effects:
            return []
        leads = [
            *self._ranked(Effect.HELPS),
            *self._ranked(Effect.COPIES, Effect.UNCLEAR, Effect.LITTLE, Effect.HARMS, Effect.UNKNOWN),
        ]
        parts = [
            self._best() if self._ranked(Effect.HELPS) else self._without_slope(),
            self._copies(),
            self._harms(),
            self._hint(next((pair for pair in leads if self._sums.controls_of(pair)), None)),
            self._undecided(),
            self._limits(),
        ]
        return [text for part in parts if (text := " ".join(part))]

    def _effect(self, pair: Pair) -> Effect:
        of = self._of[pair]
        if self._sums.is_decoy(pair) or is_null(pair, self._sums.run):
            return Effect.CONTROL
        if of.totals.table["all.n"].any() and not outcome.has_signal(of.totals):
            return Effect.NO_SIGNAL
        for name, effect in _FINDINGS.items():
            if self._findings.has(name, pair):
                return effect
        if np.isnan((found := of("reward_slope")).value):
            return Effect.UNKNOWN
        loss, rollouts = self._sums.signal.loss, self._sums.rollouts
        reach = 4 * self._sums.signal.scale if loss and loss.kind == "divergence" else 1  # of a whole step
        little = _LITTLE * reach * rollouts["reward"][rollouts["rewarded"]].std()
        return Effect.LITTLE if -little < found.low and found.high < little else Effect.UNCLEAR

    def _ranked(self, *effects: Effect) -> list[Pair]:
        """Effect by effect, the steepest first."""
        return [
            pair
            for effect in effects
            for pair in sorted(self.effects, key=lambda p: -np.nan_to_num(self._of[p]("reward_slope").value))
            if self.effects[pair] is effect
        ]

    def _change(self, pair: Pair, teacher: str) -> str:
        figure = slope.per_step(self._of[pair]("reward_slope"))
        return f"{step_of(self._sums.signal, teacher)} changes expected reward by {figure}"

    def _best(self) -> Iterator[str]:
        best, *others = self._ranked(Effect.HELPS)
        of, tests = self._of[best], len(others) * (len(others) + 1) // 2
        rivals = [other for other in others if not self._lead(best, other).differs_from(0, tests)]
        alone = len(self._ranked(*set(Effect) - {Effect.CONTROL})) == 1
        yield f"{best} {'points towards reward' if alone else 'looks best'}: {self._change(best, 'it')}."
        if best.context != NO_HINT:
            if np.isnan(of("reward_slope_answer").value):
                yield "No rollout marks a final answer, so this may include copying one from a hint."
            else:
                yield f"Of that, {slope.per_step(of('reward_slope_reasoning'))} comes before the final answer."
        if rivals:
            yield f"It cannot be told apart from {_listed(rivals)}."
            if (fresh := self._picked_on_half([best, *rivals])) is not None:
                yield f"The best of these on half of the problems gives {slope.per_step(fresh)} on the others."
        elif others:
            lead = slope.per_step(self._lead(best, others[0]))
            yield f"It leads {others[0]}, which helps too, by {lead}."
        own, free = of("reward_alignment").value, self._of[STUDENT_PAIR]("sharpening_alignment").value
        if not np.isnan(own + free):
            yield (
                f"Its alignment with reward is {own:+.2f}, {'against' if own > free else 'but it is'} "
                f"{free:+.2f} for only making the student surer of itself, which needs no teacher."
            )

    def _lead(self, pair: Pair, other: Pair) -> Estimate:
        return lead_over(self._sums.tables[other]["step"]).estimate(self._of[pair].totals)

    def _picked_on_half(self, pairs: Sequence[Pair]) -> Estimate | None:
        """The highest of several figures is too high on average. None if both halves pick the first."""
        each = np.array([slope.per_problem(self._of[p].totals, self._sums.tables[p]["step"]) for p in pairs])
        each = each[:, ~np.isnan(each).any(0)]
        one, other = each[:, ::2], each[:, 1::2]
        if not other.size or not any(picks := (one.mean(1).argmax(), other.mean(1).argmax())):
            return None
        return Estimate.of_mean(np.concatenate([other[picks[0]], one[picks[1]]]))

    def _without_slope(self) -> Iterator[str]:
        """Where no slope is positive, or none is known and only the weaker evidence is left."""
        if quiet := self._ranked(Effect.NO_SIGNAL):
            if len(quiet) == len(self._ranked(*set(Effect) - {Effect.CONTROL})):
                yield f"There is nothing to learn from {_listed(quiet)}: every token is a tie."
                return
        if not (unknown := self._ranked(Effect.UNKNOWN)):
            if len(self._ranked(Effect.COPIES, Effect.HARMS, Effect.LITTLE, Effect.UNCLEAR)) > 1:
                beyond = ", other than on the final answer" if self._ranked(Effect.COPIES) else ""
                yield f"No teacher and context is shown to raise the reward{beyond}."
            return
        measure, name, finding = (
            ("rank_correlation", "rank correlation", "favours_high_reward")
            if self._sums.run.contents.verdicts.rewards_only
            else ("auroc", "AUROC", "favours_right")
        )
        if favouring := [pair for pair in unknown if self._findings.has(finding, pair)]:
            best = max(favouring, key=lambda pair: self._of[pair](measure).value)
            own, student, length = (self._of[best](f"{measure}{n}") for n in ("", "_student", "_length"))
            yield (
                f"{best} ranks the rollouts by their reward{' best' if len(unknown) > 1 else ''}: {name} "
                f"{_bracketed(own)}, against {student.value:.2f} for the student's own log-prob and "
                f"{length.value:.2f} for length. That is weaker evidence than a reward slope."
            )
        elif any(not np.isnan(self._of[pair](measure).low) for pair in unknown):
            yield "No teacher is shown to rank the rollouts better than their length or their own log-prob do."

    def _copies(self) -> Iterator[str]:
        if pairs := self._ranked(Effect.COPIES):
            there, before = (self._of[pairs[0]](f"reward_slope_{part}") for part in ("answer", "reasoning"))
            yield (
                f"{pairs[0]} gains only on the final answer, as a teacher does that copies it from a hint: "
                f"{step_of(self._sums.signal, 'it')} changes expected reward by {slope.per_step(there)} there"
                + ("." if np.isnan(before.value) else f", and by {slope.per_step(before)} in the reasoning.")
            )
            if pairs[1:]:
                yield f"The same holds for {_listed(pairs[1:])}."

    def _harms(self) -> Iterator[str]:
        if pairs := self._ranked(Effect.HARMS)[::-1]:
            yield f"{pairs[0]} points away from reward: {self._change(pairs[0], 'it')}."
            if pairs[1:]:
                yield f"The same holds for {_listed(pairs[1:])}."

    def _hint(self, pair: Pair | None) -> Iterator[str]:
        """Of the first pair that has controls. The table has the others."""
        for control in self._sums.controls_of(pair) if pair else ():
            assert pair
            net, auroc = (self._of[pair](name, control) for name in ("net_reward_slope", "net_auroc"))
            if is_null(Pair(pair.teacher, control), self._sums.run) or np.isnan([net.low, auroc.low]).all():
                continue  # against the student itself, all that was said is the hint's doing
            claims = []
            if not np.isnan(net.low):
                doubt = (
                    "" if self._of[pair].is_clear("net_reward_slope", 0, control) else " (not clearly any)"
                )
                claims.append(f"adds {slope.per_step(net)} to a 10% step{doubt}")
            if not np.isnan(auroc.low):
                claims.append(f"tells right from wrong with AUROC {_bracketed(auroc)}")
            yield f"Against {_CONTROL_WORDS[control]}, the hint of {pair} {', and '.join(claims)}."

    def _undecided(self) -> Iterator[str]:
        if little := self._ranked(Effect.LITTLE):
            yield (
                f"{little[0]} differs from the student in ways that hardly bear on reward: "
                f"{self._change(little[0], 'it')}."
            )
            if little[1:]:
                yield f"The same holds for {_listed(little[1:])}."
        if unclear := self._ranked(Effect.UNCLEAR):
            yield f"Cannot tell whether {_listed(unclear, 'or')} helps or harms. {self._needed(unclear)}"
        if unknown := self._ranked(Effect.UNKNOWN):
            some = any(not np.isnan(self._of[pair]("reward_slope").value) for pair in self.effects)
            yield (
                f"Cannot tell whether a step towards {_listed(unknown, 'or') if some else 'a teacher'} raises "
                f"the reward: the reward slope {caveats.why_no_slope(self._sums, unknown[0]) or 'is unknown'}."
            )

    def _needed(self, pairs: Sequence[Pair]) -> str:
        """For the one that is nearest to being told."""
        times = {
            pair: slope.times_more_needed(found, self._of[pair].tests("reward_slope"))
            for pair in pairs
            if not np.isnan((found := self._of[pair]("reward_slope")).error)
        }
        if not times:
            mixed = self._of[pairs[0]]("reward_slope").n_problems
            return f"That needs {MIN_PROBLEMS} problems whose rollouts differ in reward, and this run has {mixed}."
        pair = min(times, key=times.__getitem__)
        n, whose = (
            int(np.isfinite(self._sums.tables[pair]["step"]).sum()),
            "it" if len(pairs) == 1 else str(pair),
        )
        needed = float(f"{n * np.clip(times[pair], 1.5, _MOST_TIMES_MORE):.2g}")
        measured = self._change(pair, whose)
        return (
            f"As measured, {measured}; to confirm an effect of that size would take "
            f"{'over' if times[pair] > _MOST_TIMES_MORE else 'about'} {needed:,.0f} rollouts, not {n:,}."
        )

    def _limits(self) -> Iterator[str]:
        sloped = [pair for pair in self.effects if not np.isnan(self._of[pair]("reward_slope").low)]
        if not sloped:
            return
        yield "A slope holds where the student stands now. It is no forecast of training."
        for caveat in caveats.of_slope(self._sums, sloped[0]):
            yield f"Here it is {caveat}." if ":" in caveat else f"{caveat.capitalize()}."
        if (n := self._of[sloped[0]]("reward_slope").n_problems) < caveats.ENOUGH_PROBLEMS:
            yield f"From {count(n, 'problem')} its interval can be too narrow: use {caveats.ENOUGH_PROBLEMS} or more."


def _bracketed(e: Estimate) -> str:
    return f"{e.value:.2f} [{e.low:.2f}, {e.high:.2f}]"


def _listed(pairs: Sequence[Pair], word: str = "and") -> str:
    names = [str(pair) for pair in pairs]
    if len(names) > _NAMED:
        names[_NAMED - 1 :] = [f"{'any of ' if word == 'or' else ''}{len(names) - _NAMED + 1} others"]
    return f" {word} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
