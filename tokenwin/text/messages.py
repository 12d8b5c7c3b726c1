"""A chat message, as the parts that it is made of.

Chat templates, stored runs and users' functions take a message as a dict. `Message.of` and `as_dict` are the
only places that know that dict's keys.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from tokenwin.text.pictures import MARKER

MessageDict = dict[str, Any]

REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Thinking:
    """Reasoning that was kept beside the text, without its marks."""

    text: str


@dataclass(frozen=True)
class ToolCall:
    name: str | None
    arguments: Any  # JSON text or an object, as it was logged: the two give different tokens
    logged: Mapping[str, Any]  # the whole call, since a template may print its id

    @classmethod
    def of(cls, call: Mapping[str, Any]) -> "ToolCall":
        """Servers log a call that has no arguments with "", or with none."""
        function = call.get("function") or call
        return cls(function.get("name"), function.get("arguments") or {}, call)


@dataclass(frozen=True)
class Image:
    """In the text it is a marker."""

    source: Any = None  # None where another column holds it
    text: ClassVar[str] = MARKER


Part = Text | Image | Thinking | ToolCall
_SHOWN = (Text, Image)


@dataclass(frozen=True)
class Message:
    role: str  # system, user, assistant or tool
    parts: tuple[Part, ...] = ()
    extras: Mapping[str, Any] = field(default_factory=dict)  # such as a tool's name or call id
    # As it was read, since runs digest the dict.
    key_order: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def saying(cls, role: str, text: str) -> "Message":
        return cls(role, (Text(text),))

    @classmethod
    def of(cls, message: Mapping[str, Any]) -> "Message":
        """From a dict whose content is text."""
        thoughts = next((str(message[key]) for key in REASONING_KEYS if message.get(key)), "")
        parts: list[Part] = [Thinking(thoughts)] if thoughts else []
        parts += [Text(message["content"]), *(ToolCall.of(call) for call in message.get("tool_calls") or ())]
        known = ("role", "content", "tool_calls", *REASONING_KEYS)
        extras = {key: value for key, value in message.items() if key not in known}
        return cls(message["role"], tuple(parts), extras)

    @property
    def text(self) -> str:
        return "".join([part.text for part in self.parts if isinstance(part, _SHOWN)])

    @property
    def has_images(self) -> bool:
        return Image in map(type, self.parts)

    @property
    def thinking(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Thinking))

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    def as_dict(self) -> MessageDict:
        """With plain text as its content, since some chat templates silently drop a list of parts."""
        message = {"role": self.role, "content": self.text, **self.extras}
        if self.thinking:  # never an empty one, with which Qwen3's template would miss inline thinking
            message["reasoning_content"] = self.thinking
        if self.calls:
            message["tool_calls"] = [dict(call.logged) for call in self.calls]
        return {key: message[key] for key in self.key_order if key in message} | message
