"""A model under a context, and the prompt that it gets for each problem or rollout."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any

from tokenwin.errors import InputError
from tokenwin.run.provenance import day_of
from tokenwin.run.records import STUDENT_PAIR, Detail, Entry, Pair, Prompt, Rollout
from tokenwin.scoring.planning.models import Model
from tokenwin.scoring.prompts.attempts import Attempt
from tokenwin.scoring.prompts.contexts import Context, Lacking, Request
from tokenwin.scoring.prompts.hints import Hints
from tokenwin.text import transcript
from tokenwin.text.arrays import Ints
from tokenwin.text.formats import with_prefill
from tokenwin.text.markers import as_parts, with_markers
from tokenwin.text.messages import Message, MessageDict
from tokenwin.text.pictures import MARKER
from tokenwin.text.prompt_text import on_day


@dataclass(frozen=True)
class Scorer:
    """A model with its way of being prompted: the student, or one teacher under one context."""

    pair: Pair
    model: Model
    context: Context
    template_kwargs: dict[str, Any]
    hints: Hints
    day: date  # for a template that prints it
    shares_ids: bool = True  # with the student, so that they can be passed as they are
    is_asked_as_student: bool = False  # a teacher with no hint, and the student's template and settings
    rejected: dict[int, str] = field(default_factory=dict)  # why it cannot be asked these problems

    def __str__(self) -> str:
        return f"student {self.model.label}" if self.pair == STUDENT_PAIR else f"teacher {self.pair}"

    @property
    def template_options(self) -> dict[str, Any]:
        return on_day(self.template_kwargs, self.day)

    def about(self, record: Entry, attempt: Attempt | None = None) -> "Scorer":
        """This scorer with that rollout's own hint and date, since joined shards may differ in date."""
        day = day_of(record.read(Detail.LOGPROBS)) if self.model.tokenizer.prints_date else None
        return replace(self, day=day or self.day, hints=self.hints.about(record, attempt))

    def prompt(self, row: int) -> Prompt:
        try:
            request = self.request(row)
            # Preflight has proven every other prompt.
            text = self.checked(request, row)[1] if self.context.sees_rollout else self._text(request, row)
        except InputError as error:
            raise Lacking("cannot be rendered", f"{error}") from error
        ids = self.model.tokenizer.encode(text) if request.ids is None else request.ids
        return Prompt(ids=ids, text=text, images=list(request.images))

    def prompt_text(self, row: int) -> str:
        return self._text(self.request(row), row)

    def checked(self, request: Request, row: int) -> tuple[Ints, str]:
        """The prompt's ids and text, after checking that the ids decode to the text."""
        text = self._text(request, row)
        ids = self.model.tokenizer.check_spelling(text) if request.ids is None else request.ids
        self.model.tokenizer.check_placeholders(ids, len(request.images))
        return ids, text

    def turn_prompts(self, record: Rollout) -> Iterator[str] | None:
        """The text before each reply of an imported chat. None if no template is to say what that was."""
        request = self.request(record.problem)
        if record.transcript is None or request.ids is not None:
            return None
        later, tools = json.loads(record.transcript), record.as_problem().tools
        texts = transcript.contexts(
            self.model.tokenizer, _for_template(request), later, tools, self.template_options
        )
        return (with_prefill(text, request.prefill, self.model.tokenizer.marks) for text in texts)

    def first_usable(self, rows: Iterable[int]) -> int | None:
        """The first of these problems that has what the context needs."""
        for row in rows:
            with contextlib.suppress(Lacking):
                self.request(row)
                return row
        return None

    def request(self, row: int) -> Request:
        if row in self.rejected:
            raise Lacking("cannot be rendered", f"{self.rejected[row]}")
        request = self.context.request(self.hints, row, self.model.tokenizer)
        if request.images and not self.model.sees_images:
            return replace(request, messages=with_markers(request.messages, 0), images=())
        return request

    def _text(self, request: Request, row: int) -> str:
        tokenizer = self.model.tokenizer
        if request.ids is not None:
            return tokenizer.vocabulary.spell(request.ids)[0].decode(errors="replace")
        messages = transcript.fitted(tokenizer, _for_template(request))
        text = tokenizer.render(messages, self.template_options, self.hints.problem(row).tools)
        # Templates drop roles that they do not know, and think blocks of earlier turns. A hint must survive.
        for message in request.messages:
            is_new = message is request.messages[-1] or message not in self.hints.problem(row).messages
            said = Message.of(message)
            parts = said.text.split(MARKER) if request.images else [said.text]
            if is_new and any(part.strip() not in text for part in (*parts, said.thinking)):
                raise InputError(
                    f"the chat template of {tokenizer.name} drops or rewrites the {said.role} message "
                    f"of {self.context.name}"
                )
        # Appended, never passed through the template, which would wrap or drop a think block.
        return with_prefill(text, request.prefill, tokenizer.marks)


def _for_template(request: Request) -> list[MessageDict]:
    return as_parts(request.messages) if request.images else request.messages
