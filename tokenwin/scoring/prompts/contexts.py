"""Contexts: the rules that make a teacher's prompt for a rollout. A new built-in one is an entry below."""

import contextlib
import copy
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jinja2
import jinja2.meta
import numpy as np
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tokenwin.backends.protocol import RequestFailed
from tokenwin.errors import InputError, count, gist, warn
from tokenwin.inputs.images import BadImage
from tokenwin.run.numbers import integers
from tokenwin.run.problem import Problem, UnreadImage
from tokenwin.run.provenance import AS_ASKED, HINT_MARK, IMAGES_MARK
from tokenwin.scoring.function_digests import hint_digest, note_use
from tokenwin.scoring.functions import function_name
from tokenwin.scoring.prompts.album import BLANK, NONE, OTHER, PRIVILEGED, SAME, NoSuchImage
from tokenwin.scoring.prompts.hints import OF_GRADE, OF_ROLLOUT, VARIABLES, Hints
from tokenwin.text.arrays import Ints
from tokenwin.text.chat import ChatTokenizer
from tokenwin.text.formats import THINK
from tokenwin.text.markers import count_markers, with_markers
from tokenwin.text.messages import Message, MessageDict
from tokenwin.text.pictures import MARKER, Picture

_JINJA = ImmutableSandboxedEnvironment(undefined=jinja2.StrictUndefined)
_COMES_FROM = {"masked_solution": "solution", "wrong_answer": "answer", "other_solution": "solution"}


class Lacking(RequestFailed):
    """The problem lacks what the context needs. Its score is then missing, never made without the hint."""


@dataclass(frozen=True)
class Request:
    """A prompt before the chat template: messages and what the response is to follow, or plain ids."""

    messages: list[MessageDict] = field(default_factory=list)
    prefill: str = ""
    ids: Ints | None = None
    images: tuple[Picture, ...] = ()  # one for each marker in the messages, or placeholder in the ids

    def showing(self, images: tuple[Picture, ...], problem: Problem, context: str) -> "Request":
        """With these images. The problem's markers are adjusted to their number; a context's must match."""
        if self.ids is not None or not (images or problem.images):
            return replace(self, images=images)
        if (marked := count_markers(self.messages)) not in (len(images), len(problem.images), 0):
            raise Lacking(
                "stray image markers",
                f"the context {context} gives {MARKER} {count(marked, 'time')} for "
                f"{count(len(images), 'image')}",
            )
        return replace(self, messages=with_markers(self.messages, len(images)), images=images)


@dataclass(frozen=True)
class TemplateContext:
    """A context that is a Jinja template, as all the built-in ones are."""

    name: str
    template: str  # gives the last user message; system prompts and earlier turns stay as they are
    prefill: str = ""
    hint: str = ""  # plain text. It is a value of the template, so Jinja never reads it
    images: tuple[str, ...] = (SAME,)  # in order: the names that `Album` knows, or columns

    @property
    def source(self) -> str:
        if self.images != (SAME,):
            return f"{replace(self, images=(SAME,)).source}{IMAGES_MARK}{', '.join(self.images)}"
        if self.hint:
            return f"{self.template}{HINT_MARK}{self.hint}"
        return f"{self.template}\n[prefill]\n{self.prefill}" if self.prefill else self.template

    @property
    def shows_other_images(self) -> bool:
        return not {SAME, NONE}.issuperset(self.images)

    @property
    def sees_rollout(self) -> bool:
        return not self.needs.isdisjoint(OF_ROLLOUT)

    @property
    def sees_grade(self) -> bool:
        return not self.needs.isdisjoint(OF_GRADE)

    def request(self, hints: Hints, row: int, tokenizer: ChatTokenizer | None) -> Request:
        problem = _readable(hints.problem(row))
        try:
            images = hints.album.chosen(self.images, row, problem, hints.seed)
        except NoSuchImage as error:
            raise Lacking(error.kind, error.detail or f"the context {self.name} needs one") from None
        return self._in_words(hints, row, tokenizer).showing(images, problem, self.name)

    def _in_words(self, hints: Hints, row: int, tokenizer: ChatTokenizer | None) -> Request:
        problem = hints.problem(row)
        if self is SAME_AS_STUDENT and problem.messages and not problem.question:
            return Request(problem.messages)  # a system prompt alone may set the task
        given = {
            name: value for name in self.needs if (value := hints.value(name, row, tokenizer)) is not None
        }
        try:
            message, prefill = (template.render(given, hint=self.hint) for template in self._compiled)
        except jinja2.UndefinedError as error:
            name = re.findall(r"'([^']+)'", str(error))[-1:] or ["value"]
            what = name[0] if str(error).endswith("is undefined") else f"metadata.{name[0]}"
            if what in _COMES_FROM:
                what = what.replace("_", " ") if getattr(problem, _COMES_FROM[what]) else _COMES_FROM[what]
            what = "right sibling" if what == "sibling_solution" else what
            raise Lacking(f"no {what}", f"the context {self.name} needs one") from None
        except Exception as error:  # a template can raise anything
            raise InputError(f"the context {self.name} failed: {gist(error)}") from error
        return Request(_with_last_user_message(problem, message), prefill)

    def check(self) -> None:
        try:
            unknown = self.needs - set(VARIABLES)
            _ = self._compiled
        except jinja2.TemplateSyntaxError as error:
            raise InputError(
                f"The context {self.name}, line {error.lineno}, is not valid Jinja: {error.message}. If a "
                "LaTeX brace touches a variable, write it as in \\boxed{ {{- answer -}} }."
            ) from error
        if unknown:
            raise InputError(
                f"The context {self.name} uses {min(unknown)!r}. A template can use: {', '.join(VARIABLES)}."
            )
        if not self.needs:
            raise InputError(
                f"The context {self.name} has no variable, so every problem would get the same prompt. "
                "Write variables in double braces, as in {{ question }}."
            )
        if not self.needs & {"question", "metadata"}:
            warn(
                f"The context {self.name} replaces the user's message, so its teacher will not see the "
                "question. Add {{ question }}, unless that is the experiment."
            )

    @cached_property
    def needs(self) -> set[str]:
        used = jinja2.meta.find_undeclared_variables(_JINJA.parse(self.template + self.prefill))
        return used - {*_JINJA.globals, *(["hint"] if self.hint else [])}

    @cached_property
    def _compiled(self) -> tuple[jinja2.Template, jinja2.Template]:
        # Jinja drops one line break at the end, as editors add one. A prefill keeps its own.
        return _JINJA.from_string(self.template), _JINJA.from_string(self.prefill + "\n")


@dataclass(frozen=True)
class FunctionContext:
    """`function(problem)` or `function(problem, rollout)` returns messages, a prefill, ids, or None.

    To show other images, it returns a `Problem`.
    """

    name: str
    function: Callable[..., Any]
    named: str | None = None  # as module:function, unless it came as a callable
    shows_other_images = False  # as far as is known before it is called

    @property
    def source(self) -> str:
        return function_name(self.function)

    @cached_property
    def sees_rollout(self) -> bool:
        """A second argument that has a default is the function's own, unless it is called rollout."""
        try:
            second = list(inspect.signature(self.function).parameters.values())[1]
        except (IndexError, ValueError):  # it has one argument, or no signature
            return False
        is_positional = second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
        return is_positional and (second.default is second.empty or second.name == "rollout")

    @property
    def sees_grade(self) -> bool:
        return self.sees_rollout

    @cached_property
    def digest(self) -> str | None:
        """Only for a function of the rollout. An edit to any other shows in the digest of its prompts."""
        return hint_digest(self.function, self.named) if self.sees_rollout else None

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Around all calls of the function, which may keep a cache or a count."""
        digest = self.digest
        try:
            yield
        finally:
            if digest:
                note_use(self.function, self.named, digest)

    def request(self, hints: Hints, row: int, tokenizer: ChatTokenizer | None) -> Request:
        if self.sees_rollout and hints.attempt is None:
            raise Lacking(
                "no rollout yet", f"the context {self.name} is called only after the rollout is sampled"
            )
        problem = _readable(hints.problem(row))
        arguments = [problem, hints.attempt][: 1 + self.sees_rollout]
        try:
            result = self.function(*copy.deepcopy(arguments))  # it may well edit the messages in place
        except KeyError as error:
            raise Lacking(f"no {error}", f"the context {self.name} needs one") from None
        except Exception as error:
            raise InputError(
                f"the context {self.name} raised {type(error).__name__}: {gist(error)}"
            ) from error
        images = tuple(problem.images)
        if isinstance(result, Problem):
            try:
                images, result = hints.album.pictures(result.images), result.messages
            except BadImage as error:
                raise Lacking("bad image", f"of the context {self.name}. {error}".rstrip(".")) from None
        return self._as_request(result, hints, row, tokenizer).showing(images, problem, self.name)

    def _as_request(self, result: Any, hints: Hints, row: int, tokenizer: ChatTokenizer | None) -> Request:
        if result is None or (isinstance(result, str) and not result):
            raise Lacking("no hint", f"the context {self.name} returned {result!r}")
        if isinstance(result, str):
            return Request(SAME_AS_STUDENT.request(hints, row, tokenizer).messages, prefill=result)
        if isinstance(result, list | tuple) and result and all(map(_is_message, result)):
            if result[-1]["role"] == "assistant" and len(result) > 1:
                return Request(list(result[:-1]), prefill=_as_prefill(Message.of(result[-1])))
            return Request(list(result))
        try:
            if np.size(result):
                return Request(ids=integers("ids", result, np.int32))
        except ValueError:
            pass
        raise InputError(
            f"the context {self.name} must return messages, text that starts the reply, or token ids, not "
            f"{result!r:.80}"
        )


Context = TemplateContext | FunctionContext


def _told(name: str, hint: str) -> TemplateContext:
    return TemplateContext(name, "{{ question }}\n\n" + hint + "{{ instruction }}")


def _thought(name: str, hint: str) -> TemplateContext:
    return TemplateContext(name, SAME_AS_STUDENT.template, prefill=THINK.block(hint))


# A control has the wording of the context that it controls for.
_ANSWER = "The correct final answer is {{ %s }}. Reach it by your own reasoning."
_SOLUTION = "Here is a reference solution:\n{{ %s }}\n\nNow solve the problem by your own reasoning."
# A solution written by a thinking model has tags of its own, which would close the block early.
_WITHOUT_THINK_TAGS = "{{ solution | replace('<think>', '') | replace('</think>', '') | trim }}"

SAME_AS_STUDENT = TemplateContext("same_as_student", AS_ASKED)
BUILT_IN = {
    context.name: context
    for context in (
        SAME_AS_STUDENT,
        _told("answer_only", _ANSWER % "answer"),
        _told("full", _SOLUTION % "solution"),
        _told(
            "masked_reasoning",
            _SOLUTION.replace("solution:", "solution, with parts masked:") % "masked_solution",
        ),
        _thought("hidden_think", "I have worked this out, and the final answer is {{ answer }}."),
        _thought("hidden_think_full", _WITHOUT_THINK_TAGS),
        _told("pi", "{{ metadata.pi_instruction }}"),
        _told("conciseness", "Be brief: give only the steps that are needed, and do not repeat yourself."),
        _told("wrong_answer", _ANSWER % "wrong_answer"),
        _told("other_solution", _SOLUTION % "other_solution"),
        _told(
            "feedback",
            "An earlier attempt got this feedback:\n{{ feedback }}\n\n"
            "Now solve the problem by your own reasoning.",
        ),
        _told("sibling_solution", _SOLUTION % "sibling_solution"),
        replace(SAME_AS_STUDENT, name="privileged_image", images=(PRIVILEGED,)),
        replace(SAME_AS_STUDENT, name="blank_image", images=(BLANK,)),
        replace(SAME_AS_STUDENT, name="other_image", images=(OTHER,)),
    )
}


def hinted(name: str, text: str) -> TemplateContext:
    """Plain text, where the built-in contexts put their hint. With none, it is the student's prompt."""
    return (
        replace(_told(name, "{{ hint }}"), hint=text) if text.strip() else replace(SAME_AS_STUDENT, name=name)
    )


def _readable(problem: Problem) -> Problem:
    """A log's rollout is kept although its images could not be read."""
    if problem.images and isinstance(problem.images[0], UnreadImage):
        raise Lacking("bad image", problem.images[0].reason.rstrip("."))
    return problem


def _as_prefill(message: Message) -> str:
    return (THINK.block(message.thinking) if message.thinking else "") + message.text


def _is_message(value: Any) -> bool:
    return (
        isinstance(value, Mapping)
        and isinstance(value.get("role"), str)
        and isinstance(value.get("content"), str)
    )


def _with_last_user_message(problem: Problem, content: str) -> list[MessageDict]:
    last = max((i for i, message in enumerate(problem.messages) if message["role"] == "user"), default=None)
    if last is None:
        raise Lacking("no question", "these rollouts hold no user message")
    return [{**m, "content": content} if i == last else m for i, m in enumerate(problem.messages)]
