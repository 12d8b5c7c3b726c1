"""A row's prompt as messages. If a chat template has rendered it, the messages are parsed back out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from tokenwin.inputs.images.expanded import collapsed_text, has_image_tokens, marked_text
from tokenwin.text.formats import is_empty_thinking, without_left_padding
from tokenwin.text.messages import Image, Message, MessageDict, Text
from tokenwin.text.pictures import MARKER
from tokenwin.text.prompt_text import messages_in


@dataclass(frozen=True)
class Asked:
    """What is known of a rollout's prompt."""

    messages: list[MessageDict] = field(default_factory=list)
    known: str = "exact"  # the messages were in the file; else "rebuilt" from text, or only the "question"
    logged: str | None = None
    opening: str = ""  # what the prompt put in the model's own turn
    # For each marker, what the chat holds there or None. Empty if it shows no image.
    images: Sequence[Any] = ()

    @property
    def thinking_off(self) -> bool:
        return is_empty_thinking(self.opening)


def from_chat(messages: Sequence[Message], opening: str = "") -> Asked:
    images: list[Any] = []
    if any(message.has_images for message in messages):
        for part in (part for message in messages for part in message.parts):
            if isinstance(part, Image):
                images.append(part.source)
            elif isinstance(part, Text):
                images += [None] * part.text.count(MARKER)
    return Asked([message.as_dict() for message in messages], opening=opening, images=images)


def question(text: str) -> Asked:
    return Asked([{"role": "user", "content": text}], "question")


@lru_cache(maxsize=1)  # the samples of a prompt are usually neighbours
def from_text(text: str, *, as_sent: bool) -> Asked:
    """`as_sent` says that even a text with no roles is what the model was given."""
    text = without_left_padding(text)
    if has_image_tokens(text) and (as_sent or messages_in(text)):
        marked = marked_text(text := collapsed_text(text))
        return replace(_from_text(marked, True), logged=text, images=[None] * marked.count(MARKER))
    return _from_text(text, as_sent)


def _from_text(text: str, as_sent: bool) -> Asked:
    if not (messages := messages_in(text)):
        return Asked(question(text).messages, "rebuilt", text) if as_sent else question(text)
    opening = messages.pop().text if messages[-1].role == "assistant" else ""
    return Asked([message.as_dict() for message in messages], "rebuilt", text, opening)
