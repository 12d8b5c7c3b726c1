"""The text that a chat template renders: how to read its turns back, and the day that it prints."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache
from typing import Any

from tokenwin.text.formats import FORMATS, LLAMA, ChatFormat, without_empty_thinking
from tokenwin.text.messages import Message

CLOCK = "strftime_now"  # the function from which a template learns the date
TODAY = "tokenwin_today"  # the option that stops that clock
_DIRECTIVES = ("-d", "-m", *"aAbBcdDeFHIjmMpSTxXyYzZ")

_SAME_ROLE = {"developer": "system", "model": "assistant", "ipython": "tool"}
_SAME_ROLE |= {"system_prompt": "system", "inst": "user", "/inst": "assistant"}
# Any model's BOS, or a pad token: a name in angle brackets.
_SPECIAL_TOKENS = re.compile(r"(?:<[^<>\s]+>)*")
_DEEPSEEK_BOS = re.compile("\\A(?:<\uff5cbegin\u2581of\u2581sentence\uff5c>)+")
# Headers without their special tokens. Llama 3 leaves nothing between a turn and the next role.
_ROLE_LINES = re.compile(r"(?:\A|\n)(system|user|assistant|model)(?=\n|\Z)")
_LLAMA_ROLES = re.compile(r"(system|user|assistant)\n(?=\n)")
_TOOL_TURN = re.compile(r"\nuser\n(?=<tool_response>)")
_AFTER_TOOLS = re.compile(r"</tool_response>(?:\nassistant(?:\n|\Z)|\s*\Z)")
_FOLLOWS = {None: ("system", "user"), "system": ("user",), "user": ("assistant",), "assistant": ("user",)}


def messages_in(prompt: str) -> list[Message]:
    """Empty if the text has no turns. A last message of the assistant is what the prompt put in its turn."""
    found = (_templated(prompt, family) for family in FORMATS if family.header)
    return next(filter(None, found), None) or _stripped(prompt)


def replies_in(output: str, thinking_off: bool) -> list[Message]:
    """An output without its special tokens, where tools' turns have left only their roles."""
    first, *others = _TOOL_TURN.split(output)
    replies = [Message.saying("assistant", first)]
    for stretch in others:
        results, *after = _AFTER_TOOLS.split(stretch.removeprefix("<tool_response>"), maxsplit=1)
        for result in results.split("</tool_response>\n<tool_response>"):
            replies.append(Message.saying("tool", result.removeprefix("\n").removesuffix("\n")))
        # With thinking off, the template wrote an empty block.
        if reply := without_empty_thinking("".join(after)) if thinking_off else "".join(after):
            replies.append(Message.saying("assistant", reply))
    return replies


def printed_day(prompt: str) -> date | None:
    found = (re.search(family.date, prompt) for family in FORMATS if family.date)
    first = min(filter(None, found), key=lambda match: match.start(), default=None)
    return _parsed(first[1]) if first else None


def on_day(options: Mapping[str, Any], day: date) -> dict[str, Any]:
    """A template's options, with its clock stopped. A user's `date_string` sets it for every template."""
    return {**options, TODAY: _parsed(options.get("date_string")) or day}


@lru_cache(16)
def with_stopped_clock(template: str, day: date) -> str:
    """With a macro that hides transformers' function, since only plain data may be passed to a template."""
    filters = "".join(f" | replace('%{code}', '{day.strftime(f'%{code}')}')" for code in _DIRECTIVES)
    return f"{{% macro {CLOCK}(format) %}}{{{{ format{filters} }}}}{{% endmacro %}}\n{template}"


def _parsed(text: Any) -> date | None:
    for layout in ("%Y-%m-%d", "%d %b %Y", "%d %B %Y"):
        with suppress(TypeError, ValueError):
            return datetime.strptime(text, layout).date()
    return None


def _templated(text: str, family: ChatFormat) -> list[Message]:
    own = re.sub(family.boilerplate, "", text) if family.boilerplate else text
    before, *parts = re.split(family.header, _DEEPSEEK_BOS.sub("", own))
    if _SPECIAL_TOKENS.fullmatch(before.strip()):
        before = ""
    if not parts or (before and not family.bare_system):  # such text only quotes a template
        return []
    messages = [Message.saying("system", before)] if before else []
    for role, body in zip(map(str.lower, parts[::2]), parts[1::2], strict=True):
        end = next((end for end in (*family.ends, family.other_end) if body.rstrip().endswith(end)), "")
        messages.append(Message.saying(_SAME_ROLE.get(role, role), body.rpartition(end)[0] if end else body))
    return messages if own == text else _without_empty_system(messages)


def _stripped(text: str) -> list[Message]:
    """A role's word counts only where that role can speak next, since a question may hold such a line."""
    llama = text.endswith("assistant\n\n") and text.startswith(("system\n\n", "user\n\n"))
    own = re.sub(LLAMA.boilerplate, "", text, count=1) if llama else text
    roles: list[str] = []
    marks: list[re.Match[str]] = []
    for mark in (_LLAMA_ROLES if llama else _ROLE_LINES).finditer(own):
        role, last = _SAME_ROLE.get(mark[1], mark[1]), roles[-1] if roles else None
        if role == last == "assistant":
            marks[-1] = mark
        elif role in _FOLLOWS[last]:
            roles.append(role)
            marks.append(mark)
    if not marks or marks[0].start() or roles[-1] != "assistant":
        return []
    ends = [mark.start() for mark in marks[1:]] + [len(own)]
    texts = (own[mark.end() + 1 : end] for mark, end in zip(marks, ends, strict=True))
    messages = list(map(Message.saying, roles, texts))
    return messages if own == text else _without_empty_system(messages)


def _without_empty_system(messages: list[Message]) -> list[Message]:
    """Where it held nothing but the template's own words."""
    return [message for message in messages if message.role != "system" or message.text]
