"""Why a reward is unknown. Runs store only a reason's text, which is written and read back here alone."""

from enum import Enum

from tokenwin.errors import Failure
from tokenwin.run.records import NO_REWARD_GIVEN


class Unknown(Enum):
    NOT_YET = "not graded yet"
    NO_LABEL = "no answer to grade by"
    UNGRADABLE = "not graded"
    DECLINED = "the reward function returned None"
    NOT_GIVEN = NO_REWARD_GIVEN
    FAILED = "grader failed"
    TIMED_OUT = "grading timed out"

    def reason(self, detail: str = "") -> str:
        return f"{self.value}: {detail}" if detail else self.value

    @classmethod
    def of(cls, reason: str | None) -> "Unknown | None":
        return next((kind for kind in cls if kind.value == Failure.stored_as(reason or "").kind), None)


_EARLIER = "; the reward before was "


def is_gap(reason: str | None) -> bool:
    """Whether grading failed or timed out, so that it is worth retrying."""
    return Unknown.of(reason) in (Unknown.FAILED, Unknown.TIMED_OUT)


def with_earlier_reward(reason: str, reward: float | None, earlier_reason: str | None) -> str:
    """For a regrade that failed. The old reward is on another scale, so it is kept here and not counted."""
    earlier = (earlier_reason or "").partition(_EARLIER)[2] if reward is None else repr(reward)
    return reason + _EARLIER + earlier if earlier else reason
