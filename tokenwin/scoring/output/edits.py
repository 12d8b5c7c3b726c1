"""Notice that a reward or hint function was edited since a run began, and clear what it computed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from tokenwin.run.provenance import Provenance
from tokenwin.run.records import NOT_SCORED, Pair, Rollout, Score
from tokenwin.scoring.grading.reasons import Unknown
from tokenwin.scoring.grading.rollouts import without_grade
from tokenwin.scoring.planning.plan import Plan


@dataclass(frozen=True)
class Edits:
    plan: Plan
    reward: bool
    hints: list[Pair]

    @classmethod
    def since(cls, earlier: Provenance, plan: Plan) -> "Edits":
        """An older run that stored no digests counts as unedited."""
        hints = [
            teacher.pair
            for teacher in plan.teachers
            if (stored := earlier.settings.of_pair(teacher.pair))
            and _differ(stored.function_digest, plan.settings_of(teacher).function_digest)
        ]
        return cls(plan, _differ(earlier.settings.reward_digest, plan.reward_digest), hints)

    def __bool__(self) -> bool:
        return self.reward or bool(self.hints)

    def __iter__(self) -> Iterator[str]:
        if self.reward:
            yield "the reward function was edited"
        for context in dict.fromkeys(pair.context for pair in self.hints):
            yield f"the function of the context {context} was edited"

    def undo(self, record: Rollout) -> Rollout:
        """Clears what the earlier functions gave, so that the run makes it again."""
        if self.reward:
            record.reward, record.reward_reason, record.correct = None, Unknown.NOT_YET.reason(), None
            record.feedback = self._given_feedback.get(record.rollout)
            record.branches = list(map(without_grade, record.branches))
        record.scores = [
            Score(teacher=s.teacher, context=s.context, reason=NOT_SCORED) if s.pair in self.hints else s
            for s in record.scores
        ]
        if self.plan.options.teacher_samples:  # an answer is graded as it arrives, so they are sampled again
            pairs = [teacher.pair for teacher in self.plan.teachers] if self.reward else self.hints
            record.teacher_samples = [
                s for s in record.teacher_samples if (s.teacher, s.context) not in pairs
            ]
        return record

    @cached_property
    def _given_feedback(self) -> dict[int, str | None]:
        return {entry.rollout: entry.feedback for entry in self.plan.given or ()}


def _differ(one: str | None, other: str | None) -> bool:
    return None not in (one, other) and one != other
