"""Contexts: the rules that turn a problem into a teacher's prompt."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jinja2
import jinja2.meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tokenwin.backends.protocol import RequestFailed
from tokenwin.errors import InputError
from tokenwin.run.problem import Problem

_JINJA = ImmutableSandboxedEnvironment(undefined=jinja2.StrictUndefined)


class Lacking(RequestFailed):
    """The problem lacks what the context needs. It is never scored without its hint instead."""


@dataclass(frozen=True)
class Context:
    name: str
    template: str  # gives the last user message; system prompts and earlier turns stay as they are

    def message(self, problem: Problem, instruction: str) -> str:
        given = {"answer": problem.answer, "solution": problem.solution}
        for name, value in given.items():
            if value is None and name in self.needs:
                raise Lacking(f"no {name}: the context {self.name} needs one")
        return self._compiled.render(question=problem.question, instruction=instruction, **given)

    @cached_property
    def needs(self) -> set[str]:
        return jinja2.meta.find_undeclared_variables(_JINJA.parse(self.template))

    @cached_property
    def _compiled(self) -> jinja2.Template:
        return _JINJA.from_string(self.template)


SAME_AS_STUDENT = Context("same_as_student", "{{ question }}{{ instruction }}")
ANSWER_ONLY = Context(
    "answer_only",
    "{{ question }}\n\nThe correct final answer is {{ answer }}. Reach it by your own reasoning."
    "{{ instruction }}",
)
_BUILT_IN = {context.name: context for context in (SAME_AS_STUDENT, ANSWER_ONLY)}
_ALIASES = {"noanswer": "same_as_student", "answeronly": "answer_only"}


def find_context(name: str) -> Context:
    if (context := _BUILT_IN.get(_ALIASES.get(name, name))) is None:
        raise InputError(f"There is no context {name!r}. The known ones: {', '.join(_BUILT_IN)}.")
    return context


def with_last_user_message(problem: Problem, content: str) -> list[dict[str, Any]]:
    last = max(i for i, message in enumerate(problem.messages) if message["role"] == "user")
    return [{**m, "content": content} if i == last else m for i, m in enumerate(problem.messages)]
