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
from tokenwin.text import formats
from tokenwin.text.arrays import Ints
from tokenwin.text.chat import ChatTokenizer
from tokenwin.text.formats import THINK, Marks, opens_thinking
from tokenwin.text.growing import rendered_up_to
from tokenwin.text.markers import has_parts
from tokenwin.text.messages import Message, MessageDict, ToolCall
from tokenwin.text.tokenizer import MARK

CallStyle = Literal["text", "object", "none"]
CALL_ID = "a12345678"  # Mistral's templates want nine letters and digits
_QUESTION = {"role": "user", "content": "Hello"}


def contexts(
    tokenizer: ChatTokenizer,
    opening: Sequence[MessageDict],
    transcript: Sequence[MessageDict],
    tools: list[Any] | None,
    options: Mapping[str, Any],
) -> Iterator[str]:
    """The prompt before each of the transcript's assistant messages."""
    messages = fitted(tokenizer, [*opening, *transcript])
    ends = [end for end in range(len(opening), len(messages)) if messages[end]["role"] == "assistant"]
    yield from rendered_up_to(lambda some: tokenizer.render(some, options, tools), messages, ends)


def reply(tokenizer: ChatTokenizer, message: Message, context: str, *, finished: bool) -> Ints:
    """An assistant message as the model wrote it after `context`. Only a `finished` one gains an ending."""
    message = Message.of(_fitted(tokenizer, message))
    text = _words(message, tokenizer.marks or THINK, opens_thinking(context), finished)
    if opens_thinking(context):
        text = formats.without_opening(text)
    elif formats.without_scaffold(context) != context:  # thinking is off
        text = formats.without_empty_thinking(text)
    if message.calls:
        calls = _written_calls(tokenizer, message.calls)
        if message.thinking:  # Command's template writes a block of its own before each call
            calls = formats.without_empty_thinking(calls)
        # A server may leave the line break before a call in the content.
        text += calls.lstrip() if calls.startswith("\n") and not text[-1:].strip() else calls
        end = tokenizer.format.end_of_call or tokenizer.plain.end_of_turn
        return tokenizer.encode(text + end if finished else text)
    ids = tokenizer.encode(tokenizer.plain.without_padding(text, finished))
    return tokenizer.plain.ended(ids) if finished else ids


def rendered(messages: list[Message], *, finished: bool) -> str:
    """For reading, until a tokenizer's template gives the real text."""
    blocks: list[str] = []
    for message in messages:
        lines = [f"[{message.role}]"] if blocks else []
        if message.thinking:
            is_closed = finished or message.text or message.calls or len(blocks) < len(messages) - 1
            lines.append(
                THINK.block(message.thinking).rstrip() if is_closed else THINK.begun(message.thinking)
            )
        if message.text:
            lines.append(message.text)
        for call in message.calls:
            lines.append(f"[call] {call.name}({_as_text(call)})")
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def is_cut_in_thinking(message: Message) -> bool:
    marks = formats.opened_by(message.text)
    return marks is not None and marks.closing not in message.text


def _words(message: Message, marks: Marks, opened: bool, finished: bool) -> str:
    """Puts together what a server split into reasoning and content, with the marks that it took out."""
    content, thoughts = message.text, message.thinking.strip("\n")
    inline = formats.opened_by(content) or marks
    if inline.closing in content and thoughts.strip() in content.partition(inline.closing)[0]:
        return content  # it holds the thinking itself
    if marks.header and message.calls:  # its template takes words beside a call for thinking
        return "".join(marks.block(part) for part in (thoughts, content) if part)
    is_bare = not (is_cut_in_thinking(message) or content.startswith(marks.header))
    header = marks.header if is_bare or (finished and not content) else ""
    if not finished and not (thoughts and (content or message.calls)):
        return marks.begun(thoughts) if thoughts else content and header + content
    if thoughts or (opened and not is_cut_in_thinking(message)):
        return marks.block(thoughts) + header + content.lstrip("\n")
    return header + content


def fitted(tokenizer: ChatTokenizer, messages: Sequence[MessageDict]) -> list[MessageDict]:
    """With tool calls and thinking in the form that this template renders faithfully."""
    return [
        _fitted(tokenizer, Message.of(m)) if m["role"] == "assistant" and not has_parts([m]) else m
        for m in messages
    ]


@lru_cache(16)
def call_style(tokenizer: ChatTokenizer) -> CallStyle:
    """Whether the template takes a call's arguments as JSON text or as an object, or ignores calls.

    Text keeps the model's own spacing, so it is preferred. But Gemma 4 and DeepSeek V4 accept text and then
    wrap it in a call that no model writes, so text must give the same call as an object does.
    """

    def written(arguments: Any) -> str:
        with suppress(InputError):
            return _exchange(tokenizer, "", [call_of("f", arguments)])
        return ""

    arguments = {"key": MARK}
    of_text, of_object = written(json.dumps(arguments)), written(arguments)
    alike = len({re.sub(r"[\s'\"]", "", text) for text in (of_text, of_object)}) == 1
    if json.dumps(arguments) in of_text and (alike or MARK not in of_object):
        return "text"
    return "object" if MARK in of_object else "none"


def call_of(name: str, arguments: Any, call_id: str = CALL_ID) -> dict[str, Any]:
    """An item of a message's `tool_calls`."""
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def has_broken_call(message: Message) -> bool:
    """Whether the arguments of any call are not a JSON object."""
    return any(not isinstance(_parsed(call), dict) for call in message.calls)


def _fitted(tokenizer: ChatTokenizer, message: Message) -> MessageDict:
    fields = message.as_dict()
    if message.thinking:
        fields[tokenizer.format.reasoning_key] = message.thinking
    if not message.calls:
        return fields
    style = call_style(tokenizer)
    if style == "text" or (style == "object" and not has_broken_call(message)):
        given = ((call, _as_text(call) if style == "text" else _parsed(call)) for call in message.calls)
        calls = [{**call.logged, "function": {"name": call.name, "arguments": its}} for call, its in given]
        return fields | {"tool_calls": calls}
    del fields["tool_calls"]
    return fields | {"content": "\n".join(filter(None, [message.text, *map(_in_tags, message.calls)]))}


def _as_text(call: ToolCall) -> str:
    given = call.arguments
    return given if isinstance(given, str) else json.dumps(given, ensure_ascii=False, default=str)


def _parsed(call: ToolCall) -> Any:
    with suppress(TypeError, ValueError):  # an object already, or a model's broken JSON
        return json.loads(call.arguments)
    return call.arguments


def _in_tags(call: ToolCall) -> str:
    name, arguments = json.dumps(call.name, ensure_ascii=False), _parsed(call)
    written = call.arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return f'<tool_call>\n{{"name": {name}, "arguments": {written}}}\n</tool_call>'


def _written_calls(tokenizer: ChatTokenizer, calls: list[ToolCall]) -> str:
    """Only the template knows the model's syntax for a call."""
    own_end = tokenizer.format.end_of_call  # such templates move the words that are beside a call
    text = _exchange(tokenizer, "" if own_end else MARK, [call.logged for call in calls])
    if MARK in text:
        written = text.partition(MARK)[2]
    else:  # some templates drop those words
        written = text.removeprefix(formats.without_scaffold(tokenizer.render([_QUESTION], {})))
    end = own_end if own_end and own_end in written else tokenizer.plain.end_of_turn
    return written.rpartition(end)[0] if end and end in written else written


def _exchange(tokenizer: ChatTokenizer, content: str, calls: list[Any]) -> str:
    answer = {"role": "assistant", "content": content, "tool_calls": calls}
    return tokenizer.render([_QUESTION, answer], {}, to_continue=False)
