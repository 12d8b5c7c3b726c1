"""What an environment is. `--help` may import this, so it needs nothing heavy."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol

from tokenwin.run.problem import Problem
from tokenwin.text.pictures import Picture

# Each module has `factory(problem)`, and `check()`, which raises a `TokenwinError` if it cannot run here.
BUILT_IN = {"python": "tokenwin.scoring.environments.python"}
NO_IMAGES = "An observation can hold only text. Images can be part of the problem's prompt."

Content = str | list[dict[str, Any]]  # text is appended as it is, and messages go through the chat template


@dataclass(frozen=True)
class Observation:
    """An environment's reply to one turn of the model, with more about the tool call that it answers.

    An environment's `step` may return this in place of plain text or a list of messages. The report then
    knows which tokens were the call, and which come right after an error. Otherwise it guesses from the text.

    Args:
        content: Text, which is appended to the response as it is, or a list of chat messages, which the
            model's chat template formats.
        error: Whether the tool failed.
        call: The part of the model's turn that called the tool, exactly as the model wrote it.

    Example:
        >>> class Dictionary:
        ...     stop = ["</define>"]
        ...
        ...     def __init__(self, problem):
        ...         self.words = {"token": "a piece of text"}
        ...
        ...     def step(self, text):
        ...         if "<define>" not in text:
        ...             return None  # the model has finished
        ...         call = text[text.index("<define>") :]
        ...         meaning = self.words.get(call.removeprefix("<define>").partition("<")[0])
        ...         return tw.Observation(meaning or "Not found.", error=not meaning, call=call)
        >>> Dictionary(None).step("Let me look. <define>logit</define>")
        Observation(content='Not found.', error=True, call='<define>logit</define>')
        >>> run = tw.score(  # doctest: +SKIP
        ...     student="localhost:30000", teachers=["self"], dataset="gsm8k.jsonl", environment=Dictionary
        ... )
    """

    content: Content
    error: bool = False
    call: str | None = None


Reply = Observation | Content | None


class Environment(Protocol):
    """The environment of one episode. Any of its methods may be async, and these members are optional:

    - `stop`: strings that end a turn, read again before each turn.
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


def holds_image(value: Any) -> bool:
    """Whether this is or contains an image, or a chat message with an image in any usual form."""
    if isinstance(value, list | tuple):
        return any(map(holds_image, value))
    if not isinstance(value, dict):
        return isinstance(value, Picture) or any(
            kind.__module__ == "PIL.Image" for kind in type(value).__mro__
        )
    if "role" in value:
        parts = content if isinstance(content := value.get("content"), list) else []
        if value.get("images") or any(isinstance(p, dict) and "image" in str(p.get("type")) for p in parts):
            return True
    return holds_image(list(value.values()))
