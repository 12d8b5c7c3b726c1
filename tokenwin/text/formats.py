"""What each family of models writes around the words of a chat. A new family is one entry in `FORMATS`.

A logged text does not say which model wrote it, so the functions here go by the marks that they find in it.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

Span = tuple[int, int]  # byte offsets, end excluded


@dataclass(frozen=True)
class Marks:
    """The tags around a family's thinking.

    A reply is: opening, after_opening, THOUGHT, before_closing, closing, after_closing, header, ANSWER.
    """

    opening: str
    closing: str
    after_opening: str = ""
    before_closing: str = ""
    after_closing: str = ""
    header: str = ""  # where the answer is a message of its own. Then `closing` ends other messages too
    switch: str = ""  # the model thinks only if this is in its prompt

    def begun(self, thought: str) -> str:
        return self.opening + self.after_opening + thought

    def block(self, thought: str) -> str:
        return self.begun(thought) + self.before_closing + self.closing + self.after_closing

    def is_in(self, text: str) -> bool:
        return self.opening in text or (not self.header and self.closing in text)

    @cached_property
    def tags(self) -> re.Pattern[bytes]:
        """Finds either mark. The answer's header counts as part of the closing one."""
        rest = f"(?:{re.escape(self.after_closing)}(?:{re.escape(self.header)})?)?" if self.header else ""
        return re.compile(f"{re.escape(self.opening)}|{re.escape(self.closing)}{rest}".encode())


@dataclass(frozen=True)
class ChatFormat:
    name: str
    thinking: Marks | None = None
    header: str = ""  # a pattern for what opens a turn, with the role as its one group
    ends: tuple[str, ...] = ()  # tokens with which the model stops, the usual one first
    end_of_call: str = ""  # the token with which it stops after calling a tool, if that is another
    other_end: str = ""  # ends a message, but not the model's turn
    pads: tuple[str, ...] = ()
    bare_system: bool = False  # its system text has no header
    boilerplate: str = ""  # a pattern for what its template adds to the messages
    date: str = ""  # a pattern for the day that its template prints, as its one group
    reasoning_key: str = "reasoning_content"  # where its template looks for a message's thinking


THINK = Marks("<think>", "</think>", "\n", "\n", "\n\n")  # also for a model that has no marks of its own

_ROLE = "(system|developer|user|assistant|model|tool|ipython)"
_BAR = "\uff5c"  # DeepSeek's tokens have a full-width bar

LLAMA = ChatFormat(
    "Llama",
    header=rf"<\|start_header_id\|>{_ROLE}<\|end_header_id\|>\n{{0,2}}",
    ends=("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"),
    pads=("<|finetune_right_pad_id|>",),
    boilerplate=r"Cutting Knowledge Date: [\w ]+\nToday Date: [\w ]+\n\n",
    date=r"\nToday Date: (?!26 Jul 2024)(\d+ \w+ \d{4})\n",  # Llama 3.1 prints that day, whatever the date
)
FORMATS = (
    ChatFormat(
        "Qwen",
        THINK,
        header=rf"<\|im_start\|>{_ROLE}(?:\n|\Z)",
        ends=("<|im_end|>", "<|endoftext|>"),
        pads=("<|vision_pad|>", "<|PAD_TOKEN|>"),
    ),
    ChatFormat(
        "DeepSeek",
        THINK,
        header=rf"<{_BAR}(System|User|Assistant){_BAR}>",
        ends=(f"<{_BAR}end\u2581of\u2581sentence{_BAR}>",),
        pads=(f"<{_BAR}\u2581pad\u2581{_BAR}>",),
        bare_system=True,
    ),
    LLAMA,
    ChatFormat(
        "Gemma", header=rf"<start_of_turn>{_ROLE}(?:\n|\Z)", ends=("<end_of_turn>", "<eos>"), pads=("<pad>",)
    ),
    ChatFormat(
        "Gemma 4",
        Marks("<|channel>thought", "<channel|>", "\n", "\n", switch="<|think|>"),
        header=rf"<\|turn>{_ROLE}(?:\n|\Z)",
        ends=("<turn|>", "<eos>"),
        end_of_call="<|tool_response>",
        pads=("<pad>",),
    ),
    ChatFormat(
        "gpt-oss",
        Marks(
            "<|channel|>analysis<|message|>",
            "<|end|>",
            after_closing="<|start|>assistant",
            header="<|channel|>final<|message|>",
        ),
        header=rf"<\|start\|>{_ROLE}(?:(?:<\|channel\|>final)?<\|message\|>(?!\Z))?",
        ends=("<|return|>", "<|call|>", "<|endoftext|>"),
        end_of_call="<|call|>",
        other_end="<|end|>",
        boilerplate=r"\A<\|start\|>system<\|message\|>[^<]*# Valid channels[^<]*<\|end\|>"
        r"|(?<=developer<\|message\|>)# Instructions\n\n|\n\n(?=<\|end\|><\|start\|>user)",
        date=r"Knowledge cutoff: [\d-]+\nCurrent date: ([\d-]{10})",
        reasoning_key="thinking",
    ),
    ChatFormat(
        "Mistral",
        Marks("[THINK]", "[/THINK]"),
        header=r" ?\[(SYSTEM_PROMPT|INST|/INST)\] ?",
        ends=("</s>",),
        other_end="[/SYSTEM_PROMPT]",
        pads=("<pad>", "[PAD]"),
        boilerplate=r"\[MODEL_SETTINGS\][^\[]*\[/MODEL_SETTINGS\]",
        date=r"\nThe current date is ([\d-]{10})\.",
    ),
    ChatFormat("Seed", Marks("<seed:think>", "</seed:think>")),
    ChatFormat("Command", Marks("<|START_THINKING|>", "<|END_THINKING|>")),
)
MARKS = tuple(dict.fromkeys(family.thinking for family in FORMATS if family.thinking))
ENDS = tuple(dict.fromkeys(end for family in FORMATS for end in family.ends))
PADS = tuple(dict.fromkeys(pad for family in FORMATS for pad in family.pads))

# gpt-oss, decoded without its special tokens, leaves the names of its channels.
_BARE_OPENING, _BARE_CLOSING = b"analysis", b"assistantfinal"


def format_of(template: str) -> ChatFormat:
    found = (family for family in FORMATS if family.ends and family.ends[0] in template)
    return next(found, ChatFormat("another family"))


def marks_of(template: str, added_tokens: Collection[str]) -> Marks | None:
    """A model's own marks: those that its template names, else those that it has tokens for."""
    named = [marks for marks in MARKS if marks.is_in(template)]
    tokenised = [marks for marks in named or MARKS if has_tokens_for(marks, added_tokens)]
    return next(iter(tokenised or named), None)


def has_tokens_for(marks: Marks, added_tokens: Collection[str]) -> bool:
    return all(first_token(mark) in added_tokens for mark in (marks.opening, marks.closing))


def first_token(mark: str) -> str:
    return mark[: mark.find(">") + 1] or mark


def marks_in(data: bytes, starts_inside: bool = False) -> Marks | None:
    """The marks of a response. A model has one kind, so any others in its text are only quoted."""
    if marks := opened_by(data[:256].decode(errors="replace")):
        return marks
    for marks in MARKS:
        if (starts_inside or not marks.header) and marks.closing.encode() in data:
            return marks
    return next((marks for marks in MARKS if marks.opening.encode() in data), None)


def opened_by(reply: str) -> Marks | None:
    """The marks of the thinking that a reply begins with."""
    start = reply.lstrip()
    return next((marks for marks in MARKS if start.startswith(marks.opening)), None)


def opens_thinking(prompt: str) -> bool:
    """Some chat templates end the prompt inside a think block."""
    return prompt.rstrip().endswith(tuple(marks.opening for marks in MARKS))


def thinking(data: bytes, starts_inside: bool = False) -> list[Span]:
    """Think blocks with their marks. One that is never closed runs to the end."""
    spans: list[Span] = []
    start = 0 if starts_inside else None
    if marks := marks_in(data, starts_inside):
        opening = marks.opening.encode()
        for tag in marks.tags.finditer(data):
            if tag.group() == opening:
                start = tag.start() if start is None else start
            elif start is not None or not (spans or marks.header):  # a first mark that closes: the prompt's
                spans.append((start or 0, tag.end()))
                start = None
    elif data.startswith(_BARE_OPENING) and (at := data.rfind(_BARE_CLOSING)) > 0:
        return [(0, at + len(_BARE_CLOSING))]
    return spans if start is None else [*spans, (start, len(data))]


def openings(data: bytes) -> list[Span]:
    """Each mark that opens thinking, with the white space after it."""
    patterns = (re.escape(marks.opening.encode()) + rb"\s*" for marks in MARKS)
    return sorted(tag.span() for pattern in patterns for tag in re.finditer(pattern, data))


def closings(data: bytes) -> list[Span]:
    """Each mark that closes thinking."""
    if (marks := marks_in(data)) is None:
        return []
    ends = {end for _, end in thinking(data)}
    tags = (tag for tag in marks.tags.finditer(data) if tag.group() != marks.opening.encode())
    return [tag.span() for tag in tags if not marks.header or tag.end() in ends]


def ends_in_thinking(data: bytes) -> bool:
    marks = marks_in(data)
    return marks is not None and data.rfind(marks.opening.encode()) > data.rfind(marks.closing.encode())


def without_scaffold(prompt: str) -> str:
    """Without the opened or empty think block that a template may put after the assistant's header."""
    end = prompt.rstrip()
    for marks in MARKS:
        unclosed = end if marks.header else end.removesuffix(marks.closing)
        if unclosed.rstrip().endswith(marks.opening):
            return unclosed.rstrip().removesuffix(marks.opening)
        if unclosed != end:  # DeepSeek V3.1 turns thinking off with the closing mark alone
            return unclosed
    return prompt


def is_empty_thinking(text: str) -> bool:
    """What a template writes after the assistant's header to turn thinking off."""
    return bool(text.strip()) and not without_scaffold(text).strip() and not opens_thinking(text)


def is_only_opening(text: str) -> bool:
    return any(text.strip() == marks.opening for marks in MARKS)


def without_empty_thinking(reply: str) -> str:
    if marks := opened_by(reply):
        rest = reply.lstrip().removeprefix(marks.opening).lstrip()
        if rest.startswith(marks.closing) and not marks.header:
            return rest.removeprefix(marks.closing).lstrip()
    return reply


def without_opening(reply: str) -> str:
    """For a reply whose opening mark the prompt has written."""
    marks = opened_by(reply)
    return reply.lstrip().removeprefix(marks.opening).removeprefix(marks.after_opening) if marks else reply


def with_prefill(prompt: str, prefill: str, own: Marks | None) -> str:
    """A think block at the start of `prefill` replaces the template's, and takes the model's `own` marks."""
    if (given := opened_by(prefill)) is None:
        return prompt + (own.header if own and prefill and not prefill.startswith("<|") else "") + prefill
    if own is not None and own != given:
        thought, closed, answer = without_opening(prefill).partition(given.closing)
        thought = own.tags.sub(b"", thought.encode()).decode()  # they would close the block early
        answer = answer.removeprefix(given.after_closing).removeprefix(given.header).lstrip("\n")
        block = own.block(thought.removesuffix(given.before_closing))
        prefill = block + (answer and own.header + answer) if closed else own.begun(thought)
    return without_scaffold(prompt) + prefill


def without_padding(response: str, pads: Iterable[str] = (), ends: Iterable[str] = ()) -> str:
    """Drops trailing pad tokens and all ends of turn but the first. `pads` and `ends` add to those known."""
    ends, body = (*ENDS, *filter(None, ends)), response.rstrip()
    tokens = (*ends, *PADS, *filter(None, pads))
    if not body.endswith(tokens):
        return response
    # Matched backwards, as a search for a run at the end would start anew at every token.
    backwards = _run_of(tuple(token[::-1] for token in tokens)).match(body[::-1])
    start = len(body) - (backwards.end() if backwards else 0)
    end = re.compile("|".join(map(re.escape, ends))).search(body, start)
    return body[:start] + (end.group() if end else "")


def without_left_padding(prompt: str) -> str:
    padding = _run_of((*ENDS, *PADS)).match(prompt)
    return prompt[padding.end() :] if padding else prompt


@lru_cache(16)
def _run_of(tokens: tuple[str, ...]) -> re.Pattern[str]:
    token = "|".join(map(re.escape, tokens))
    return re.compile(rf"(?:{token})(?:\s*(?:{token}))*")
