"""The environment of plain Python functions, which the model calls in its chat template's own syntax."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tokenwin.errors import InputError, gist
from tokenwin.run.problem import Problem
from tokenwin.scoring.environments.calling import Caller, error_text
from tokenwin.scoring.environments.interface import NO_IMAGES, Observation, holds_image
from tokenwin.text.calls import Call, Syntax, syntax_of, syntax_reading, typed, written_call
from tokenwin.text.chat import ChatTokenizer

_HOW_TO_CALL = "To call one, write this and end your turn:\n"
_EXAMPLE = Call("NAME", {"ARGUMENT": "VALUE"})


class _ImageReturned(InputError):
    """The user's mistake, where any other exception of a tool is the model's to see."""


class Toolbox:
    """The functions, and the schemas that transformers makes of their type hints and docstrings."""

    def __init__(self, functions: Sequence[Callable[..., Any]]) -> None:
        self.schemas = [_schema(function) for function in functions]
        names = [schema["function"]["name"] for schema in self.schemas]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise InputError(f"Two tools are called {twice}. Rename one.")
        self.functions = dict(zip(names, functions, strict=True))
        self.parameters = {
            name: schema["function"]["parameters"].get("properties", {})
            for name, schema in zip(names, self.schemas, strict=True)
        }


class Tools:
    """The environment of one episode, which ends at the first turn with no call."""

    def __init__(self, toolbox: Toolbox, tokenizer: ChatTokenizer, problem: Problem) -> None:
        self.tools, self._toolbox = toolbox.schemas, toolbox
        self._syntax, self._caller = _described_syntax(problem) or syntax_of(tokenizer), Caller()

    async def step(self, text: str) -> Observation | None:
        calls, written = self._syntax.calls_in(text)
        if not calls:
            return None
        messages, failed = [], False
        for call in calls:  # in order, as one may depend on what another has changed
            try:
                content = await self._result(call)
            except _ImageReturned:
                raise
            except Exception as error:
                content, failed = error_text(error), True
            messages.append({"role": "tool", "name": call.name, "content": content})
        return Observation(messages, failed, written)

    async def close(self) -> None:
        self._caller.release()

    async def _result(self, call: Call) -> str:
        functions = self._toolbox.functions
        if call.fault:
            raise ValueError(f"the call cannot be read: {call.fault}")
        if call.name not in functions:
            raise LookupError(f"there is no tool {call.name}. The tools are: {', '.join(functions)}")
        schemas = self._toolbox.parameters[call.name]
        arguments = {name: typed(value, schemas.get(name, {})) for name, value in call.arguments.items()}
        result = await self._caller.call(functions[call.name], **arguments)
        if holds_image(result):
            raise _ImageReturned(f"The tool {call.name} returned an image. {NO_IMAGES}")
        if isinstance(result, dict | list):
            return json.dumps(result, ensure_ascii=False, default=str)
        return str(result)


def shows_tools(tokenizer: ChatTokenizer, tools: list[Any]) -> bool:
    question = [{"role": "user", "content": "Hello"}]
    return tokenizer.render(question, {}, tools) != tokenizer.render(question, {})


def with_tools_described(problem: Problem, tokenizer: ChatTokenizer) -> Problem:
    """Moves the tools into the system message, for a chat template that would not show them."""
    schemas = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in problem.tools or ())
    example = written_call(tokenizer, _EXAMPLE.name, _EXAMPLE.arguments)
    text = f"You can call these tools:\n{schemas}\n\n{_HOW_TO_CALL}{example}"
    (first, *rest), problem = problem.messages, replace(problem, tools=None)
    if first["role"] == "system":
        return replace(problem, messages=[first | {"content": f"{first['content']}\n\n{text}"}, *rest])
    return replace(problem, messages=[{"role": "system", "content": text}, first, *rest])


def mentions_tools(problem: Problem) -> bool:
    return bool(problem.tools or _described_syntax(problem))


def _described_syntax(problem: Problem) -> Syntax | None:
    """A teacher reads the same system message as the student, so it is asked for the student's syntax too."""
    system = next((str(m["content"]) for m in problem.messages if m["role"] == "system"), "")
    _, found, example = system.rpartition(_HOW_TO_CALL)
    return syntax_reading(example, _EXAMPLE) if found else None


def _schema(function: Callable[..., Any]) -> dict[str, Any]:
    from transformers.utils.chat_template_utils import get_json_schema

    try:
        schema: dict[str, Any] = get_json_schema(function)
    except Exception as error:  # it raises kinds of its own
        raise InputError(
            f"The tool {getattr(function, '__name__', function)} cannot be described to a model: "
            f"{gist(error)}. Give each argument a type hint, and a line under `Args:` in the docstring."
        ) from error
    return schema
