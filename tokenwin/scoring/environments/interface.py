"""What an environment is. `--help` may import this, so it needs nothing heavy."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol

from tokenwin.run.problem import Problem

# Each module has `factory(problem)`, and `check()`, which raises a `TokenwinError` if it cannot run here.
BUILT_IN = {"python": "tokenwin.scoring.environments.python"}

Content = str | list[dict[str, Any]]  # text is appended as it is, and messages go through the chat template


@dataclass(frozen=True)
class Observation:
    """What an environment's `step` may return in place of bare text or messages, to say more about them.

    `error` marks the tool as having failed. `call` is the part of the model's turn that called the tool.
    """

    content: Content
    error: bool = False
    call: str | None = None


Reply = Observation | Content | None


class Environment(Protocol):
    """One episode's. Any of its methods may be async, and these members are optional:

    - `stop`: strings that end a turn, read before each.
    - `tools`: schemas, which the chat template shows the model.
    - `reward()`: a number, or a number and feedback.
    - `close()`: always called, and from another thread if `step` still hangs.
    """

    def step(self, text: str) -> Reply | Awaitable[Reply]:
        """`text` is what the model wrote since the last step, without its end-of-turn token.

        It may go on a little past a stop string, to the end of that token. None ends the episode, and ""
        lets the model go on with the same turn.
        """


Factory = Callable[[Problem], Environment | Awaitable[Environment]]
