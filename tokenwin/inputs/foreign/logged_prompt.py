"""Turn a prompt that a trainer logged, templated or stripped of special tokens, back into messages."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

EMPTY_THINKING = re.compile(r"\s*<think>\s*</think>\s*")

_ROLE = "(system|developer|user|assistant|model|tool|ipython)"
_SAME_ROLE = {"developer": "system", "model": "assistant", "ipython": "tool"}
_BAR = "\uff5c"  # DeepSeek's tokens have a full-width bar
_BEGIN = re.compile(rf"\A(?:<\|begin_of_text\|>|<bos>|<s>|<{_BAR}begin\u2581of\u2581sentence{_BAR}>)+")
# What opens a turn and what ends it, in ChatML, Llama 3, Gemma and DeepSeek.
_TEMPLATES = [
    (re.compile(opening), ending)
    for opening, ending in (
        (rf"<\|im_start\|>{_ROLE}(?:\n|\Z)", "<|im_end|>"),
        (rf"<\|start_header_id\|>{_ROLE}<\|end_header_id\|>\n{{0,2}}", "<|eot_id|>"),
        (rf"<start_of_turn>{_ROLE}(?:\n|\Z)", "<end_of_turn>"),
        (rf"<{_BAR}(User|Assistant){_BAR}>", f"<{_BAR}end\u2581of\u2581sentence{_BAR}>"),
    )
]
# The same without special tokens. Llama 3 leaves nothing between a turn and the next role.
_ROLE_LINES = re.compile(r"(?:\A|\n)(system|user|assistant|model)(?=\n|\Z)")
_LLAMA_ROLES = re.compile(r"(system|user|assistant)\n(?=\n)")
_FOLLOWS = {None: ("system", "user"), "system": ("user",), "user": ("assistant",), "assistant": ("user",)}

Turns = list[tuple[str, str]]


@dataclass(frozen=True)
class Asked:
    """What is known of a rollout's prompt."""

    messages: list[dict[str, Any]] = field(default_factory=list)
    known: str = "exact"  # the messages were in the file; else "rebuilt" from text, or only the "question"
    logged: str | None = None
    opening: str = ""  # what the prompt put in the model's own turn

    @property
    def thinking_off(self) -> bool:
        return EMPTY_THINKING.fullmatch(self.opening) is not None


def question(text: str) -> Asked:
    return Asked([{"role": "user", "content": text}], "question")


@lru_cache(maxsize=1)  # the samples of a prompt are usually neighbours
def from_text(text: str, *, as_sent: bool) -> Asked:
    """`as_sent` says that even a text with no roles is what the model was given."""
    turns = _templated(text) or _stripped(text)
    if not turns:
        return Asked(question(text).messages, "rebuilt", text) if as_sent else question(text)
    opening = turns.pop()[1] if turns[-1][0] == "assistant" else ""
    return Asked([{"role": role, "content": content} for role, content in turns], "rebuilt", text, opening)


def _templated(text: str) -> Turns:
    for opening, ending in _TEMPLATES:
        before, *parts = opening.split(_BEGIN.sub("", text))
        # Only DeepSeek leaves its system text bare. Elsewhere, such text only quotes a template.
        if not parts or (before.strip() and _BAR not in ending):
            continue
        turns = [("system", before)] if before.strip() else []
        for role, body in zip(map(str.lower, parts[::2]), parts[1::2], strict=True):
            content = body.rpartition(ending)[0] if body.rstrip().endswith(ending) else body
            turns.append((_SAME_ROLE.get(role, role), content))
        return turns
    return []


def _stripped(text: str) -> Turns:
    """A role's word counts only where that role can speak next, since a question may hold such a line."""
    llama = text.endswith("assistant\n\n") and text.startswith(("system\n\n", "user\n\n"))
    roles: list[str] = []
    marks: list[re.Match[str]] = []
    for mark in (_LLAMA_ROLES if llama else _ROLE_LINES).finditer(text):
        role, last = _SAME_ROLE.get(mark[1], mark[1]), roles[-1] if roles else None
        if role == last == "assistant":
            marks[-1] = mark
        elif role in _FOLLOWS[last]:
            roles.append(role)
            marks.append(mark)
    if not marks or marks[0].start() or roles[-1] != "assistant":
        return []
    ends = [mark.start() for mark in marks[1:]] + [len(text)]
    return [(role, text[mark.end() + 1 : end]) for role, mark, end in zip(roles, marks, ends, strict=True)]
