"""A logged chat, turn by turn: what a model was given before each reply, and what it wrote.

A rendered conversation is not what the model saw: templates drop or rewrite the thinking of earlier turns.
So each context is rendered from the messages before it, and no reply's words pass through a template.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

from tokenwin.errors import InputError
from tokenwin.text.answers import opens_thinking
from tokenwin.text.chat import MARK, ChatTokenizer, Message, reasoning_of, think_block

CallStyle = Literal["text", "object", "none"]
_QUESTION = {"role": "user", "content": "Hello"}


def contexts(
    tokenizer: ChatTokenizer,
    opening: Sequence[Message],
    transcript: Sequence[Message],
    tools: list[Any] | None,
    options: Mapping[str, Any],
) -> Iterator[str]:
    """The prompt before each of the transcript's assistant messages."""
    messages = fitted(tokenizer, [*opening, *transcript])
    for end in range(len(opening), len(messages)):
        if messages[end]["role"] == "assistant":
            yield tokenizer.render(messages[:end], options, tools)


def reply(tokenizer: ChatTokenizer, message: Message, context: str) -> str:
    """An assistant message as the model wrote it after `context`, without the EOS."""
    message = fitted(tokenizer, [message])[0]
    thoughts = reasoning_of(message).strip("\n")
    text: str = (think_block(thoughts) if thoughts else "") + message["content"]
    if opens_thinking(context) and text.startswith("<think>"):
        text = text.removeprefix("<think>").removeprefix("\n")
    if message.get("tool_calls"):
        calls = _written_calls(tokenizer, message["tool_calls"])
        text += calls if message["content"] else calls.lstrip()
    return text


def fitted(tokenizer: ChatTokenizer, messages: Sequence[Message]) -> list[Message]:
    """With tool calls in the form that this template renders faithfully."""
    return [_with_calls(m, call_style(tokenizer)) if m.get("tool_calls") else m for m in messages]


@lru_cache(16)
def call_style(tokenizer: ChatTokenizer) -> CallStyle:
    """Templates paste arguments that are JSON text, or want an object, or ignore calls altogether."""
    arguments = {"key": MARK}
    tries: dict[CallStyle, Any] = {"text": json.dumps(arguments), "object": arguments}
    for style, given in tries.items():
        call = {"id": "a12345678", "type": "function", "function": {"name": "f", "arguments": given}}
        with suppress(InputError):
            if (given if style == "text" else MARK) in _exchange(tokenizer, "", [call]):
                return style
    return "none"


def _with_calls(message: Message, style: CallStyle) -> Message:
    if style == "text":
        return message
    calls = [call | {"function": _parsed(call.get("function") or call)} for call in message["tool_calls"]]
    if style == "object":
        return message | {"tool_calls": calls}
    blocks = [
        f"<tool_call>\n{json.dumps(call['function'], ensure_ascii=False)}\n</tool_call>" for call in calls
    ]
    rest = {name: value for name, value in message.items() if name != "tool_calls"}
    return rest | {"content": "\n".join(filter(None, [message["content"], *blocks]))}


def _parsed(function: Mapping[str, Any]) -> dict[str, Any]:
    arguments = function.get("arguments")
    with suppress(TypeError, ValueError):  # an object already, or a model's broken JSON
        arguments = json.loads(arguments)  # type: ignore[arg-type]
    return {"name": function.get("name"), "arguments": arguments}


def _written_calls(tokenizer: ChatTokenizer, calls: list[Any]) -> str:
    """Only the template knows the model's syntax for a call."""
    text = _exchange(tokenizer, MARK, calls)
    if MARK in text:
        written = text.partition(MARK)[2]
    else:  # some templates drop the words beside a call
        written = text.removeprefix(tokenizer.render([_QUESTION], {}))
    body, end, _ = written.rpartition(tokenizer.end_of_turn_text or MARK)
    return body if end else written


def _exchange(tokenizer: ChatTokenizer, content: str, calls: list[Any]) -> str:
    answer = {"role": "assistant", "content": content, "tool_calls": calls}
    return tokenizer.render([_QUESTION, answer], {}, to_continue=False)
