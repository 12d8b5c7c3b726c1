"""A logged chat, turn by turn: what a model was given before each reply, and what it wrote.

A rendered conversation is not what the model saw: templates drop or rewrite the thinking of earlier turns.
So each context is rendered from the messages before it, and no reply's words pass through a template.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

from tokenwin.errors import InputError
from tokenwin.text.chat import MARK, ChatTokenizer, Message, reasoning_of, think_block
from tokenwin.text.formats import opens_thinking

CallStyle = Literal["text", "object", "none"]
_EMPTY_THINKING = re.compile(r"<think>\s*</think>\s*")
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


def reply(tokenizer: ChatTokenizer, message: Message, context: str, *, cut: bool = False) -> str:
    """An assistant message as the model wrote it after `context`, without the EOS."""
    message = fitted(tokenizer, [message])[0]
    text = _words(message, opens_thinking(context), cut)
    if opens_thinking(context):
        text = without_opening(text)
    elif _EMPTY_THINKING.fullmatch(context, max(context.rfind("<think>"), 0)):  # thinking is off
        text = text[block.end() :] if (block := _EMPTY_THINKING.match(text)) else text
    if message.get("tool_calls"):
        calls = _written_calls(tokenizer, message["tool_calls"])
        # A server may leave the line break before a call in the content.
        text += calls if text[-1:].strip() else calls.lstrip()
    return text


def without_opening(text: str) -> str:
    """For a reply whose <think> the prompt has written."""
    return text.removeprefix("<think>").removeprefix("\n") if text.startswith("<think>") else text


def is_cut_in_thinking(message: Message) -> bool:
    content: str = message["content"]
    return content.lstrip().startswith("<think>") and "</think>" not in content


def _words(message: Message, opened: bool, cut: bool) -> str:
    """Puts together what a server split into reasoning and content, with the tags that it took out."""
    content: str = message["content"]
    thoughts = reasoning_of(message).strip("\n")
    if thoughts.strip() in content.partition("</think>")[0] and "</think>" in content:
        return content  # it holds the thinking itself
    if cut and not (thoughts and (content or message.get("tool_calls"))):
        return f"<think>\n{thoughts}" if thoughts else content
    if thoughts or (opened and not is_cut_in_thinking(message)):
        return think_block(thoughts) + content.lstrip("\n")
    return content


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


def has_broken_call(message: Message) -> bool:
    """Whether the arguments of any call are not a JSON object."""
    return any(not isinstance(_parsed(_function(call)), dict) for call in message.get("tool_calls", ()))


def _with_calls(message: Message, style: CallStyle) -> Message:
    calls = [call | {"function": _function(call)} for call in message["tool_calls"]]
    if style == "text":
        return message | {"tool_calls": calls}
    if style == "object" and not has_broken_call(message):
        calls = [c | {"function": c["function"] | {"arguments": _parsed(c["function"])}} for c in calls]
        return message | {"tool_calls": calls}
    blocks = [_in_tags(call["function"]) for call in calls]
    rest = {name: value for name, value in message.items() if name != "tool_calls"}
    return rest | {"content": "\n".join(filter(None, [message["content"], *blocks]))}


def _function(call: Mapping[str, Any]) -> dict[str, Any]:
    """Servers log a call that has no arguments with "", or with none."""
    function = call.get("function") or call
    return {"name": function.get("name"), "arguments": function.get("arguments") or {}}


def _parsed(function: Mapping[str, Any]) -> Any:
    with suppress(TypeError, ValueError):  # an object already, or a model's broken JSON
        return json.loads(function["arguments"])
    return function["arguments"]


def _in_tags(function: Mapping[str, Any]) -> str:
    name, arguments = json.dumps(function["name"], ensure_ascii=False), _parsed(function)
    written = (
        function["arguments"] if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    )
    return f'<tool_call>\n{{"name": {name}, "arguments": {written}}}\n</tool_call>'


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
