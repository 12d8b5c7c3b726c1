"""The sentences that open a report: which teacher looks best, on what evidence, and what is unknown."""

from collections.abc import Iterator, Sequence

import numpy as np

from tokenwin.analysis import caveats, slope
from tokenwin.analysis.bootstrap import MIN_PROBLEMS, Estimate
from tokenwin.analysis.branches import agreement, all_pivots
from tokenwin.analysis.findings import Findings, is_null, is_students_model, step_of, whole_step
from tokenwin.analysis.ranking import Effect, Ranking
from tokenwin.analysis.sums import IMAGE_CONTROLS, NO_HINT
from tokenwin.errors import count, listed
from tokenwin.run.records import STUDENT_PAIR, Pair

_MOST_TIMES_MORE = 100  # beyond it, the measured size is itself mostly noise
_NAMED = 2
_CONTROL_WORDS = {
    NO_HINT: "no hint",
    "wrong_answer": "a wrong answer",
    "other_solution": "another problem's solution",
}


class Conclusion:
    def __init__(self, findings: Findings) -> None:
        self._findings, self._sums, self._of = findings, findings.sums, findings.figures
        self._ranking = ranking = Ranking(findings)
        self.effects, self.leads, self._ranked = ranking.effects, ranking.leads, ranking.with_effect

    def sentences(self) -> list[str]:
        """A paragraph for each thing that is said."""
        if not self.effects:
            return []
        is_promising = bool(self._ranked(Effect.HELPS))
        parts = [
            self._best() if is_promising else self._better_model(leads=True),
            self._better_model(leads=False) if is_promising else self._without_slope(),
            self._weaker(),
            self._copies(),
            self._harms(),
            self._hint(),
            self._seeing(),
            self._undecided(),
            self._limits(),
        ]
        return [text for part in parts if (text := " ".join(part))]

    def _change(self, pair: Pair, teacher: str) -> str:
        figure = slope.per_step(self._of[pair]("reward_slope"))
        return f"{step_of(self._sums.signal, teacher)} changes expected reward by {figure}"

    def _best(self) -> Iterator[str]:
        best, *others = self._ranked(Effect.HELPS)
        of, tests = self._of[best], len(others) * (len(others) + 1) // 2
        others = [
            other
            for other in others
            if (other.teacher in self._ranking.better) == (best.teacher in self._ranking.better)
        ]
        rivals = [other for other in others if not self._ranking.lead(best, other).differs_from(0, tests)]
        alone = len(self.leads) == 1
        net = f"Measured against {control}, " if (control := self._sums.signal.control) else ""
        yield f"{net}{best} {'points towards reward' if alone else 'looks best'}: {self._change(best, 'it')}."
        if best.context != NO_HINT:
            if np.isnan(of("reward_slope_answer").value):
                yield (
                    "No final answer is marked among these tokens, so part of that gain may come from "
                    "copying the answer out of the hint."
                )
            else:
                before = slope.per_step(of("reward_slope_reasoning"))
                yield f"Of that, {before} comes from the tokens before the final answer."
        if rivals:
            yield f"It cannot be told apart from {_named(rivals)}."
            if (fresh := self._ranking.picked_on_half([best, *rivals])) is not None:
                yield (
                    "If the best is picked on half of the problems and measured on the other half, its gain "
                    f"is {slope.per_step(fresh)}."
                )
        elif others:
            lead = slope.per_step(self._ranking.lead(best, others[0]))
            hinted = any(pair.context != NO_HINT for pair in (best, others[0]))
            aside = ", not counting any final answer that a hint may have given away" if hinted else ""
            yield f"It leads {others[0]} by {lead}{aside}."
        own, free = of("reward_alignment").value, self._of[STUDENT_PAIR]("sharpening_alignment").value
        if not np.isnan(own + free):
            yield (
                f"Its alignment with reward, a correlation, is {own:+.2f}"
                f"{', but' if free > own + 0.01 else '. For comparison,'} simply lowering the student's "
                f"temperature gives {free:+.2f} and needs no teacher."
            )

    def _without_slope(self) -> Iterator[str]:
        """What can be said if no slope is positive, or if none is known and only weaker evidence is left."""
        if (quiet := self._ranked(Effect.NO_SIGNAL)) and not self.leads:
            yield f"There is nothing to learn from {_named(quiet)}, because every token is a tie."
        if not (unknown := self._ranked(Effect.UNKNOWN)):
            if len(self.leads) > 1 and not self._ranked(Effect.WEAKER):
                beyond = ", except through the final answer" if self._ranked(Effect.COPIES) else ""
                yield f"No teacher is shown to raise the reward in a small step towards it{beyond}."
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
                f"{best} {'is best at ranking' if len(unknown) > 1 else 'ranks'} the rollouts by their "
                f"reward. Its {name} is {_bracketed(own)}, compared with {student.value:.2f} for the "
                f"student's own log-prob and {length.value:.2f} for length. That is weaker evidence than a "
                "reward slope."
            )
        elif any(not np.isnan(self._of[pair](measure).low) for pair in unknown):
            yield (
                "No teacher is shown to rank the rollouts by reward better than their length or the "
                "student's own log-prob does."
            )

    def _better_model(self, *, leads: bool) -> Iterator[str]:
        better = sorted(self._ranking.better.values(), key=lambda p: -self._of[p]("accuracy_gain").value)
        for pair in better[:1]:
            is_best = leads and self.effects[pair] is not Effect.HARMS
            opening = (
                f"{pair.teacher} looks best. With no hint, it" if is_best else f"With no hint, {pair.teacher}"
            )
            yield f"{opening} answers better than the student ({self._accuracies(pair)})."

    def _weaker(self) -> Iterator[str]:
        if weaker := self._ranked(Effect.WEAKER):
            yield (
                f"{weaker[0]} points towards reward, but it answers worse than the student "
                f"({self._accuracies(weaker[0])}), so training towards it may well do harm."
            )
            if weaker[1:]:
                yield f"The same holds for {_named(weaker[1:])}."

    def _accuracies(self, pair: Pair) -> str:
        return "{:.0%} right, against the student's {:.0%}".format(
            *(self._of[pair](f"{n}accuracy").value for n in ("teacher_", ""))
        )

    def _copies(self) -> Iterator[str]:
        if not (pairs := self._ranked(Effect.COPIES)):
            return
        there, before = (self._of[pairs[0]](f"reward_slope_{part}") for part in ("answer", "reasoning"))
        is_open = before.high > there.value / 2
        yield (
            f"{pairs[0]} gains {'' if is_open else 'only '}on the final answer, which a teacher can copy "
            f"from its hint: {step_of(self._sums.signal, 'it')} changes expected reward by "
            f"{slope.per_step(there)} through the answer's tokens"
            + ("." if np.isnan(before.value) else f", and by {slope.per_step(before)} through the reasoning.")
        )
        if is_open:
            yield "There are too few rollouts to tell whether the reasoning gains too."
        if pairs[1:]:
            yield f"For {_named(pairs[1:])} as well, the only clear gain is on the final answer."

    def _harms(self) -> Iterator[str]:
        if pairs := self._ranked(Effect.HARMS)[::-1]:
            yield f"{pairs[0]} points away from reward: {self._change(pairs[0], 'it')}."
            if pairs[1:]:
                yield f"The same holds for {_named(pairs[1:])}."

    def _hint(self) -> Iterator[str]:
        """What the hint adds: for the most promising pair with controls, and for the most telling hint."""
        for pair in self.leads:
            if gains := list(self._net_gains(pair, "net_reward_slope")):
                yield f"For {pair}, the hint changes the gain from a 10% step by {', and by '.join(gains)}."
                if not np.isnan(self._of[pair]("reward_slope_answer").value):
                    clear = list(self._net_gains(pair, "net_reward_slope_reasoning", only_clear=True))
                    before = f"the change is {', and '.join(clear)}" if clear else "there is no clear change"
                    yield f"Without the final answer, which can be copied from the hint, {before}."
                break
        aurocs = {
            (pair, rule.control): self._of[pair]("net_auroc", rule.control)
            for rule, pair in self._findings.held
            if rule.name == "hint_informs" and rule.control
        }
        if aurocs:
            pair, control = max(aurocs, key=lambda key: aurocs[key].value)
            yield (
                f"For {pair}, the teacher does use what the hint says. Its log-probs with the hint, minus "
                f"those with {_CONTROL_WORDS[control]}, separate right rollouts from wrong ones with AUROC "
                f"{_bracketed(aurocs[pair, control])}. The student's own log-prob gives "
                f"{self._of[pair]('auroc_student').value:.2f}."
            )

    def _seeing(self) -> Iterator[str]:
        """How much each teacher's log-probs change when the problem's image is replaced."""
        if not self._sums.signal.is_plain:
            return
        for pair in (pair for pair in self.effects if pair.context in IMAGE_CONTROLS):
            if NO_HINT in self._sums.controls_of(pair):
                change = self._of[pair]("contrast", NO_HINT)
            elif is_students_model(pair, self._sums.run):
                change = self._of[pair]("mean_delta")
            else:
                continue
            if not np.isnan(change.value):
                figure = f"{change.value:.2f}" if np.isnan(change.low) else _bracketed(change)
                yield (
                    f"With {IMAGE_CONTROLS[pair.context or '']} in place of the real one, the log-prob that "
                    f"{pair.teacher} gives a token changes by {figure} nats on average."
                )

    def _net_gains(self, pair: Pair, metric: str, *, only_clear: bool = False) -> Iterator[str]:
        of = self._of[pair]
        for control in self._sums.controls_of(pair):
            # Against the student itself, all that was said of the pair is the hint's doing.
            is_student = is_null(Pair(pair.teacher, control), self._sums.run)
            if not (is_student or np.isnan((net := of(metric, control)).low)):
                doubt = "" if of.is_clear(metric, 0, control) else " (which may be chance)"
                if not (doubt and only_clear):
                    yield f"{slope.per_step(net)} compared with {_CONTROL_WORDS[control]}{doubt}"

    def turning_points(self) -> Iterator[str]:
        contents = self._sums.run.contents
        if not (found := all_pivots(contents)):
            return
        largest = max(found, key=lambda pivot: abs(pivot.change))
        yield (
            f"Sampled continuations confirm {count(len(found), 'turning point')}, where one token changes "
            f"the student's chance of success. The largest change is at position {largest.position} of "
            f"rollout {largest.rollout}, from {largest.before.share:.0%} to {largest.after.share:.0%}."
        )
        each = {pair: agreement(contents, found, pair, self._sums.tie) for pair in self.leads}
        parts = [
            f"{own.right_way} of {own.n} for {pair} ({own.by_chance:.1f} by chance)"
            + (", which is significantly more than chance" if own.p_value * len(each) <= 0.05 else "")
            for pair, own in each.items()
            if own.n
        ]
        if parts:
            yield (
                "A teacher should lower such a token if it hurts, and raise it if it helps. That happens at "
                f"{'; '.join(parts)}."
            )

    def _undecided(self) -> Iterator[str]:
        if little := self._ranked(Effect.LITTLE):
            yield (
                f"{little[0]} differs from the student in ways that hardly affect the reward: "
                f"{self._change(little[0], 'it')}."
            )
            if little[1:]:
                yield f"The same holds for {_named(little[1:])}."
        if unclear := self._ranked(Effect.UNCLEAR):
            yield f"Cannot tell whether a step towards {_named(unclear, 'or')} raises or lowers the reward."
            yield self._needed(unclear)
        if unknown := self._ranked(Effect.UNKNOWN):
            some = any(not np.isnan(self._of[pair]("reward_slope").value) for pair in self.effects)
            whom = _named(unknown, "or") if some else "a teacher"
            why = caveats.why_no_slope(self._sums, unknown[0]) or "The reward slope is unknown."
            yield f"Cannot tell whether a step towards {whom} raises the reward. {why}"

    def _needed(self, pairs: Sequence[Pair]) -> str:
        """How much more data would decide, for the pair that needs the least."""
        times = {
            pair: slope.times_more_needed(found, self._of[pair].tests("reward_slope"))
            for pair in pairs
            if not np.isnan((found := self._of[pair]("reward_slope")).error)
        }
        if not times:
            mixed = self._of[pairs[0]]("reward_slope").n_problems
            return (
                f"That needs at least {MIN_PROBLEMS} problems whose rollouts differ in reward, and this run "
                f"has {mixed}."
            )
        pair = min(times, key=times.__getitem__)
        n, whose = (
            int(np.isfinite(self._sums.tables[pair]["step"]).sum()),
            "it" if len(pairs) == 1 else str(pair),
        )
        needed = float(f"{n * np.clip(times[pair], 1.5, _MOST_TIMES_MORE):.2g}")
        found = self._of[pair]("reward_slope")
        is_apart = found.low > 0 or found.high < 0
        among = ", but with so many comparisons that may be chance" if is_apart else ""
        return (
            f"In this sample, {self._change(pair, whose)}{among}. Confirming an effect of that size would "
            f"take {'over' if times[pair] > _MOST_TIMES_MORE else 'about'} {needed:,.0f} rollouts, and this "
            f"estimate has {n:,}."
        )

    def _limits(self) -> Iterator[str]:
        sloped = [pair for pair in self.effects if not np.isnan(self._of[pair]("reward_slope").low)]
        if not sloped:
            return
        yield (
            f"A 10% step moves the student's log-probs a tenth of {whole_step(self._sums.signal)}. Its "
            "effect, the reward slope, describes the student as it is now and is no forecast of training. In "
            "a small trial, many teachers with a positive slope still did harm, so use it to choose what to "
            "try in a short training run."
        )
        yield from caveats.of_slope(self._sums, sloped[0])
        n, enough = self._of[sloped[0]]("reward_slope").n_problems, caveats.ENOUGH_PROBLEMS
        if n < enough:
            yield f"With only {count(n, 'problem')}, its interval can be too narrow. Use {enough} or more."


def _bracketed(e: Estimate) -> str:
    return f"{e.value:.2f} [{e.low:.2f}, {e.high:.2f}]"


def _named(pairs: Sequence[Pair], word: str = "and") -> str:
    names = [str(pair) for pair in pairs]
    if len(names) > _NAMED:
        names[_NAMED - 1 :] = [f"{'any of ' if word == 'or' else ''}{len(names) - _NAMED + 1} other pairs"]
    return listed(names, word)
