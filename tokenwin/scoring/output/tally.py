"""Count what a finished run lacks, by reason, and warn of it."""

import re
from collections import Counter
from dataclasses import dataclass, field

from tokenwin.errors import Failure, count, warn
from tokenwin.run.records import Rollout
from tokenwin.scoring.environments.usage import Usage
from tokenwin.scoring.grading.reasons import Unknown, is_gap
from tokenwin.scoring.grading.rollouts import lacks_its_reward_function
from tokenwin.scoring.passes.scores import lacks_values, needs_pass
from tokenwin.scoring.planning.plan import Plan

_KEPT = "pass failed: the values stored before are kept"
_CAUSES_PER_KIND = 3
_LIMITS = {
    "turns": ("ran out of turns", "--max-turns"),
    "observation": ("ended because a tool's output was too long", "--max-observation-tokens"),
    "time": ("ran out of time in the environment", "--environment-timeout"),
}


@dataclass
class Tally:
    rollouts: int = 0
    cut: int = 0
    limited: Counter[str] = field(default_factory=Counter)  # episodes, by their other limits
    unsampled: Counter[str] = field(default_factory=Counter)
    unscored: Counter[str] = field(default_factory=Counter)
    unanswered: Counter[str] = field(default_factory=Counter)  # teacher samples
    ungraded: Counter[str] = field(default_factory=Counter)  # failed grades, of teacher samples too
    ungradable: Counter[str] = field(default_factory=Counter)  # these need --reward, so are no gaps
    usage: Usage = field(default_factory=Usage)
    _problems: set[int] = field(default_factory=set)

    def add(self, record: Rollout, plan: Plan) -> Rollout:
        self.rollouts += 1
        if plan.environment and plan.given is None:
            self.usage.add(record, plan.environment)
        if record.limit in _LIMITS:
            self.limited[record.limit] += 1
        else:
            self.cut += record.finish == "length"
        self.unscored.update(filter(None, (record.why_missing(score.pair) for score in record.scores)))
        # An older output is whole without the values that are stored today. --rollouts is how to add them.
        is_lacking = lacks_values if plan.given is None else needs_pass
        for scorer in plan.scorers:
            has_values = record.n_tokens and not record.why_missing(scorer.pair)
            if has_values and is_lacking(record, scorer, plan):
                self.unscored[_KEPT] += 1
        if record.problem not in self._problems:  # each of its rollouts repeats them
            self._problems.add(record.problem)
            self.unanswered.update(s.reason or "" for s in record.teacher_samples if s.n_tokens is None)
            if plan.options.teacher_samples:
                self.ungraded.update(s.reason or "" for s in record.teacher_samples if is_gap(s.reason))
        reason = record.reward_reason or ""
        if is_gap(reason):
            (self.ungradable if lacks_its_reward_function(plan) else self.ungraded)[reason] += 1
        elif Unknown.of(reason) is Unknown.UNGRADABLE:
            self.ungradable[reason] += 1
        return record

    @property
    def is_whole(self) -> bool:
        return not (self.unsampled or self.unscored or self.unanswered or self.ungraded)


def warn_of_gaps(tally: Tally) -> None:
    if tally.cut:
        warn(
            f"{tally.cut} of {count(tally.rollouts, 'rollout')} reached the length limit and were cut. "
            "Raise --max-new-tokens, or the server's context length, to see how they end."
        )
    for limit, times in tally.limited.items():
        what, flag = _LIMITS[limit]
        warn(f"{times} of {count(tally.rollouts, 'rollout')} {what}. Raise {flag} to see how they end.")
    tally.usage.warn()
    for reasons, what in (
        (tally.unsampled, "rollout"),
        (tally.unscored, "score"),
        (tally.unanswered, "teacher sample"),
        (tally.ungraded, "grade"),
    ):
        if reasons:
            warn(
                f"{count(reasons.total(), what)} missing. To retry, fix the cause and run the same command "
                f"without --overwrite. The causes:{by_kind(reasons)}"
            )
    if tally.ungradable:
        unknown = count(tally.ungradable.total(), "reward")
        warn(
            f"{unknown} unknown. To grade those responses, give your own function with --reward. The "
            f"causes:{by_kind(tally.ungradable)}"
        )


def by_kind(reasons: Counter[str]) -> str:
    """A line for each of a kind's commonest causes. Those that differ only in numbers count as one."""
    kinds: dict[str, Counter[str]] = {}
    examples: dict[tuple[str, str], str] = {}
    for reason, times in reasons.most_common():
        kind = Failure.stored_as(reason).kind
        example = examples.setdefault((kind, re.sub(r"\d+", "", reason)), reason)
        kinds.setdefault(kind, Counter())[example] += times
    lines = []
    for kind, causes in kinds.items():
        lines += causes.most_common(_CAUSES_PER_KIND)
        if rest := causes.most_common()[_CAUSES_PER_KIND:]:
            lines.append((f"{kind}, for other causes", sum(times for _, times in rest)))
    return "".join(f"\n  {times} x {cause}" for cause, times in lines)
