"""Tell from a trajectory's text where the model called a tool, and whether the tool failed."""

import re
from collections.abc import Iterable

from tokenwin.text.formats import FORMATS, Span
from tokenwin.text.messages import Message

_BAR, _GAP = "\uff5c", "\u2581"  # in DeepSeek's tokens
# A call that is never closed runs to the end of its turn.
_CALL_MARKS = {
    "<tool_call>": "</tool_call>",
    "<|tool_call>": "<tool_call|>",
    "<|tool_call_start|>": "<|tool_call_end|>",
    "<seed:tool_call>": "</seed:tool_call>",
    "<function_calls>": "</function_calls>",
    "<atem:function_calls>": "</atem:function_calls>",
    "<|START_ACTION|>": "<|END_ACTION|>",
    f"<{_BAR}tool{_GAP}calls{_GAP}begin{_BAR}>": f"<{_BAR}tool{_GAP}calls{_GAP}end{_BAR}>",
    f"<{_BAR}DSML{_BAR}": "",
    "[TOOL_CALLS]": "",
    "<|python_tag|>": "",
    "<|channel|>commentary to=": "",
    " to=functions.": "",
}
_CALLS = re.compile(
    "|".join(
        re.escape(opening) + (rf".*?(?:{re.escape(closing)}|\Z)" if closing else ".*")
        for opening, closing in _CALL_MARKS.items()
    ).encode()
    + rb'|\A\s*\{"name": "[^"]*", "parameters":.*',  # Llama's has no mark
    re.DOTALL,
)
_BLOCKS = re.compile(rb"<code>.*?</code>|<search>.*?</search>|```.*?```", re.DOTALL)
_RESULT = re.compile(r"```output|<(?:interpreter|information|\|?tool_response)>|^Observation\b", re.MULTILINE)
_HEADERS = [re.compile(family.header) for family in FORMATS if family.header]
_MARKUP = re.compile(
    r"<[^<>\s]{1,40}>(?:(?:user|assistant|model|tool|ipython)\b)?"
    r"|\[/?[A-Z_]{4,}\]|```(?:output)?|^Observation:",
    re.MULTILINE,
)
_RAISED = re.compile(r"[\w.]*[a-zA-Z](?:Error|Exception)(?::|$)")
_REPORTED = re.compile(
    r"\"?(?:error|exception)(?::(?!\s*(?:[-+\d.e]+%?|none)\s*(?:\n|$))"
    r"| (?:executing|calling|in|when|while)\b)"
    r"|\{\s*[\"']error[\"']\s*:(?!\s*(?:null|none|false|\"\"|''|[-+\d.e]+\s*[,}]))",
    re.IGNORECASE,
)


def marked_calls(turn: bytes, start: int = 0) -> list[Span]:
    """Calls in a chat format's own syntax, from the byte `start` on."""
    return [(start + call.start(), start + call.end()) for call in _CALLS.finditer(turn[start:])]


def last_block(turn: bytes) -> list[Span]:
    """The code or the query that a harness would have run, if there is one."""
    return [block.span() for block in _BLOCKS.finditer(turn)][-1:]


def is_users(between: str) -> bool:
    """Whether the text between two turns is a user's message, and not a tool's output."""
    roles = (found[1].lower() for header in _HEADERS for found in header.finditer(between))
    return not _RESULT.search(between) and any(role in ("user", "inst") for role in roles)


def are_users(messages: Iterable[Message]) -> bool:
    return all(message.role != "tool" and not _RESULT.search(message.text) for message in messages)


def reports_error(message: Message) -> bool:
    """By the log's own flag, where it has one."""
    flag = next((message.extras[key] for key in ("is_error", "isError") if key in message.extras), None)
    status = str(message.extras.get("status")).lower()
    if flag is None and status in ("success", "error", "failed"):
        flag = status != "success"
    return looks_like_error(message.text) if flag is None else bool(flag)


def looks_like_error(output: str) -> bool:
    """Only by how an output starts or ends: a page that was found, or a residual, may speak of errors too."""
    parts = filter(None, map(str.strip, _MARKUP.split(output)))
    return any(
        _REPORTED.match(part) or _RAISED.match(part.rpartition("\n")[2]) or part.startswith("Traceback (most")
        for part in parts
    )
