"""A model under a context, and the prompt that it gets for each problem."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tokenwin.errors import InputError
from tokenwin.run.records import STUDENT_PAIR, Pair, Prompt, Rollout
from tokenwin.run.run import pair_name
from tokenwin.scoring.contexts import Context, Lacking, Request
from tokenwin.scoring.hints import Hints
from tokenwin.scoring.models import Model
from tokenwin.text import transcript
from tokenwin.text.chat import reasoning_of

# What a template may put after the assistant's header: an opened think block, or an empty one.
_THINK_SCAFFOLD = re.compile(r"<think>\s*(</think>\s*)?\Z")


@dataclass(frozen=True)
class Scorer:
    """The student as it was asked, or a (teacher, context) pair."""

    pair: Pair
    model: Model
    context: Context
    template_kwargs: dict[str, Any]
    hints: Hints
    shares_ids: bool = True  # with the student, so that they can be passed as they are
    is_asked_as_student: bool = False  # a teacher with no hint, and the student's template and settings

    def __str__(self) -> str:
        return (
            f"student {self.model.label}" if self.pair == STUDENT_PAIR else f"teacher {pair_name(self.pair)}"
        )

    def prompt(self, row: int) -> Prompt:
        request = self._request(row)
        text = self._text(request, row)
        return Prompt(
            ids=self.model.tokenizer.encode(text) if request.ids is None else request.ids, text=text
        )

    def prompt_text(self, row: int) -> str:
        return self._text(self._request(row), row)

    def turn_prompts(self, record: Rollout) -> Iterator[str] | None:
        """The text before each reply of an imported chat. None if no template is to say what that was."""
        request = self._request(record.problem)
        if record.transcript is None or request.ids is not None:
            return None
        later, tools = json.loads(record.transcript), record.as_problem().tools
        texts = transcript.contexts(
            self.model.tokenizer, request.messages, later, tools, self.template_kwargs
        )
        return (_with_prefill(text, request.prefill) for text in texts)

    def first_usable(self, rows: Iterable[int]) -> int | None:
        """The first of these problems that has what the context needs."""
        for row in rows:
            with contextlib.suppress(Lacking):
                self._request(row)
                return row
        return None

    def _request(self, row: int) -> Request:
        return self.context.request(
            self.hints.problems[row], lambda name: self.hints.value(name, row, self.model.tokenizer)
        )

    def _text(self, request: Request, row: int) -> str:
        tokenizer = self.model.tokenizer
        if request.ids is not None:
            return tokenizer.vocabulary.spell(request.ids)[0].decode(errors="replace")
        messages = transcript.fitted(tokenizer, request.messages)
        text = tokenizer.render(messages, self.template_kwargs, self.hints.problems[row].tools)
        # Templates drop roles that they do not know, and think blocks of earlier turns. A hint must survive.
        for message in request.messages:
            is_new = message is request.messages[-1] or message not in self.hints.problems[row].messages
            if is_new and any(
                part.strip() not in text for part in (message["content"], reasoning_of(message))
            ):
                raise InputError(
                    f"the chat template of {tokenizer.name} drops or rewrites the {message['role']} message "
                    f"of {self.context.name}"
                )
        return _with_prefill(text, request.prefill)


def _with_prefill(text: str, prefill: str) -> str:
    """Appended, never passed through the template, which would wrap or drop a think block."""
    return (_THINK_SCAFFOLD.sub("", text) if prefill.lstrip().startswith("<think>") else text) + prefill
