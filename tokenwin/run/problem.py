"""A problem: what the student is asked, and what a teacher may be told."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class UnreadImage:
    """Stands for the images of a logged rollout that could not be read, which is then never scored."""

    reason: str


@dataclass(frozen=True)
class Problem:
    """One problem of a data set: the prompt that the student gets, and what a teacher may be told.

    `tw.load_problems` returns these, and `tw.score` takes a list of them as its `dataset`.

    Args:
        messages: The prompt, as chat messages with a "role" and a "content".
        answer: The reference answer, which responses are graded against and contexts may show the teacher.
        solution: A worked solution, which contexts may show the teacher.
        metadata: Any other fields, for your own reward function or context to use.
        tools: The tool definitions that the chat template shows the model.
        images: One image for each <image> in the messages, in order.
        image_columns: Further images by name, which a context may show the teacher.

    Example:
        >>> problem = tw.Problem([{"role": "user", "content": "What is 7 x 8?"}], answer="56")
        >>> problem.question
        'What is 7 x 8?'
    """

    messages: list[dict[str, Any]]
    answer: str | None = None
    solution: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    tools: list[Any] | None = None
    images: list[Any] = field(default_factory=list)
    image_columns: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def question(self) -> str:
        """The last user message."""
        return next((m["content"] for m in reversed(self.messages) if m["role"] == "user"), "")
