"""Decide which rollouts are right. The rule is chosen once for a whole run, and every view of it uses it."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

from tokenwin.run.provenance import Provenance
from tokenwin.run.records import Branch, Entry, TeacherSample

NOT_PASS_OR_FAIL = "the rewards are not pass or fail. Set a threshold for right answers with --right-above"


@dataclass(frozen=True)
class Verdicts:
    """A correctness column decides, else rewards that are plainly pass or fail, else the threshold."""

    has_column: bool
    has_rewards: bool
    pass_or_fail: bool
    teachers_pass_or_fail: bool  # the rewards of their own answers, which no column covers
    threshold: float | None

    @classmethod
    def of_run(cls, records: Iterable[Entry]) -> "Verdicts":
        has_column, text = False, None
        own: set[float | None] = set()
        teachers: set[float | None] = set()
        for record in records:
            has_column, text = has_column or record.correct is not None, text or record.provenance
            own.add(record.reward)
            teachers.update(sample.reward for sample in record.teacher_samples)
        has_rewards, provenance = bool(own - {None}), Provenance.of(text or "{}")
        if (
            provenance.settings.reward or provenance.settings.environment
        ):  # one function graded both, on one scale
            own = teachers = own | teachers
        threshold = provenance.right_above
        return cls(
            has_column,
            has_rewards,
            _are_pass_or_fail(own),
            _are_pass_or_fail(teachers),
            threshold if is_threshold(threshold) else None,
        )

    def of(self, record: Entry) -> bool | None:
        """None is neither right nor wrong."""
        return record.correct if self.has_column else self._judge(record.reward, self.pass_or_fail)

    def of_teacher(self, sample: TeacherSample) -> bool | None:
        return self._judge(sample.reward, self.teachers_pass_or_fail)

    def of_branch(self, branch: Branch) -> bool | None:
        """A log's own column covers no continuation, so the grade that it got here decides."""
        plain = self.has_column or self.pass_or_fail
        return self._judge(branch.reward, plain and branch.reward in (-1, 0, 1))

    def _judge(self, reward: float | None, pass_or_fail: bool) -> bool | None:
        bar = 0 if pass_or_fail else self.threshold
        return None if reward is None or bar is None else reward > bar

    @property
    def by_threshold(self) -> bool:
        return not (self.has_column or self.pass_or_fail or self.threshold is None)

    @property
    def rewards_only(self) -> bool:
        """There are rewards, but nothing says which of them are right."""
        return self.has_rewards and not (self.has_column or self.pass_or_fail or self.by_threshold)

    @property
    def teachers_rewards_only(self) -> bool:
        return not self.teachers_pass_or_fail and self.threshold is None

    @property
    def meaning(self) -> str | None:
        """Completes "Right is ...". None if no rollout is right or wrong."""
        if self.has_column:
            return "what the correctness column says"
        if not self.has_rewards or self.rewards_only:
            return None
        return "a reward of 1" if self.pass_or_fail else f"a reward above {self.threshold:.12g}"

    @property
    def unused_threshold(self) -> str | None:
        """What to tell someone whose threshold decides nothing about the rollouts."""
        if self.threshold is None or (self.has_rewards and self.by_threshold):
            return None
        if self.has_column:
            why = "the run has a correctness column, which takes precedence"
        else:
            why = (
                "the rewards are pass or fail, so 1 is right" if self.has_rewards else "there are no rewards"
            )
        return f"--right-above {self.threshold:.12g} is not used for these rollouts, because {why}."


def kind_of(record: Entry) -> Hashable:
    """Groups rollouts so that one from each group gives the same `Verdicts` as the whole run."""
    own, *teachers = (
        reward if reward in (None, -1, 0, 1) else "other"
        for reward in (record.reward, *(sample.reward for sample in record.teacher_samples))
    )
    return record.correct is not None, own, frozenset(teachers)


def is_threshold(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _are_pass_or_fail(rewards: set[float | None]) -> bool:
    """Three levels are not: of -1, 0 and 1, the 0 may be a pass, a fail or half of one."""
    return rewards <= {None, 0, 1} or rewards <= {None, -1, 1}
