"""A row's prompt as messages, which are read back from it if a chat template has rendered it."""

from dataclasses import dataclass, field
from functools import lru_cache

from tokenwin.text.formats import is_empty_thinking, without_left_padding
from tokenwin.text.messages import MessageDict
from tokenwin.text.prompt_text import messages_in


@dataclass(frozen=True)
class Asked:
    """What is known of a rollout's prompt."""

    messages: list[MessageDict] = field(default_factory=list)
    known: str = "exact"  # the messages were in the file; else "rebuilt" from text, or only the "question"
    logged: str | None = None
    opening: str = ""  # what the prompt put in the model's own turn

    @property
    def thinking_off(self) -> bool:
        return is_empty_thinking(self.opening)


def question(text: str) -> Asked:
    return Asked([{"role": "user", "content": text}], "question")


@lru_cache(maxsize=1)  # the samples of a prompt are usually neighbours
def from_text(text: str, *, as_sent: bool) -> Asked:
    """`as_sent` says that even a text with no roles is what the model was given."""
    text = without_left_padding(text)
    if not (messages := messages_in(text)):
        return Asked(question(text).messages, "rebuilt", text) if as_sent else question(text)
    opening = messages.pop().text if messages[-1].role == "assistant" else ""
    return Asked([message.as_dict() for message in messages], "rebuilt", text, opening)
