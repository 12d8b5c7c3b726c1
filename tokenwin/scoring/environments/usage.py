"""Notice a run that looks whole, but in which the tools were never used or never worked."""

from dataclasses import dataclass

from tokenwin.errors import warn
from tokenwin.run.records import Rollout
from tokenwin.scoring.environments.source import Source

_ENOUGH = 8  # rollouts or calls. With fewer, it may be chance


@dataclass
class Usage:
    offered: int = 0  # rollouts whose environment does nothing but answer calls
    calling: int = 0  # those of them that made one
    answers: int = 0
    errors: int = 0
    example: int | None = None  # a rollout with an error

    def add(self, record: Rollout, source: Source) -> None:
        answered = record.turns[:-1]
        if not source.is_users_own:
            self.offered += 1
            self.calling += bool(answered) or any(turn.call_start is not None for turn in record.turns)
        self.answers += len(answered)
        self.errors += sum(turn.failed for turn in answered)
        if self.errors and self.example is None:
            self.example = record.rollout

    def warn(self) -> None:
        if self.offered >= _ENOUGH and not self.calling:
            warn(
                f"The student called no tool in any of the {self.offered:,} rollouts. To make it use one, "
                "ask for that in the prompt, or show it examples."
            )
        if self.errors == self.answers >= _ENOUGH:
            warn(
                f"All {self.errors:,} of the environment's replies were errors, so a tool may be broken. To "
                f"read one, run `tokenwin show --rollout {self.example}` on this run."
            )
