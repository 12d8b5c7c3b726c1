"""A problem: what the student is asked, and what a teacher may be told."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class UnreadImage:
    """Stands for the images of a logged rollout that could not be read, which is then never scored."""

    reason: str


@dataclass(frozen=True)
class Problem:
    """A prompt as chat messages, with an optional answer, reference solution and metadata."""

    messages: list[dict[str, Any]]
    answer: str | None = None
    solution: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    tools: list[Any] | None = None  # the definitions that the chat template shows the model
    images: list[Any] = field(default_factory=list)  # one for each <image> in the messages, in order
    image_columns: dict[str, list[Any]] = field(default_factory=dict)  # others, which a context may show

    @property
    def question(self) -> str:
        """The last user message."""
        return next((m["content"] for m in reversed(self.messages) if m["role"] == "user"), "")
