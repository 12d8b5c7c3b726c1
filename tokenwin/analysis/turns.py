"""The kinds of tokens that only a trajectory has: by turn, in a tool call, and just after a tool's output."""

import json
from dataclasses import dataclass

import numpy as np

from tokenwin.run.records import Rollout
from tokenwin.text import tool_use
from tokenwin.text.arrays import Mask
from tokenwin.text.messages import Message
from tokenwin.text.pieces import byte_offsets
from tokenwin.text.segments import STOP, THINK, TOOL, tokens_of
from tokenwin.text.turns import turn_numbers, turn_spans

# Each with its first turn, from 0.
TURNS = {"1st": 0, "2nd": 1, "3rd": 2, "4th": 3, "5th to 8th": 4, "9th to 16th": 8, "17th on": 16}
TOOL_USE = ("tool call", "prose", "after error", "after success")
JUST_AFTER = 32  # tokens
# Each is set against the other inside a rollout, since rollouts that run long or meet errors differ anyway.
CONTRASTS = {"later turns": "first turn", "tool call": "prose", "after error": "after success"}


@dataclass(frozen=True)
class _Answer:
    """What came after one of the model's turns."""

    is_tools: bool = False
    failed: bool = False


def marks(record: Rollout) -> dict[str, Mask]:
    """The groups of `TOOL_USE` and `CONTRASTS`, and "turn NAME" for each of `TURNS`."""
    numbers, written = turn_numbers(record.segment), record.segment != TOOL
    bins = np.searchsorted(list(TURNS.values()), numbers, "right") - 1
    found = {f"turn {name}": written & (bins == i) for i, name in enumerate(TURNS)}
    found |= {"later turns": written & (numbers > 0), "first turn": written & (numbers == 0)}
    found["first turn"][:1] = False  # the first token has a finding of its own
    found |= {name: np.zeros(record.n_tokens, bool) for name in TOOL_USE}
    if record.byte_len is None and not record.turns:  # nothing tells calls from prose
        return found
    spans, text = turn_spans(record.segment), _Text(record)
    for turn, (span, answer) in enumerate(zip(spans, _answers(record, spans, text), strict=True)):
        said = record.turns[turn] if record.turns else None
        if said and said.call_start is not None:
            found["tool call"][said.call_start : said.call_end] = True
        else:
            for call in text.calls(span, answered=answer.is_tools):
                found["tool call"][call] = True
        if answer.is_tools and turn + 1 < len(spans):
            found["after error" if answer.failed else "after success"][spans[turn + 1]][:JUST_AFTER] = True
    words = written & (record.segment != STOP)
    found["tool call"] &= words
    found["prose"] = words & ~found["tool call"]
    return found


class _Text:
    def __init__(self, record: Rollout) -> None:
        self._data, self._segment = record.data, record.segment
        self._at = byte_offsets(
            np.zeros(record.n_tokens, np.uint16) if record.byte_len is None else record.byte_len
        )

    def between(self, start: int, stop: int) -> str:
        return self._data[self._at[start] : self._at[stop]].decode(errors="replace")

    def calls(self, turn: slice, *, answered: bool) -> list[slice]:
        """A mark in the thinking is only a plan, and a block of code is a call only if a tool answered it."""
        thoughts = np.flatnonzero(self._segment[turn] == THINK)
        start, end = int(self._at[turn.start]), int(self._at[turn.stop])
        spoken = int(self._at[turn.start + thoughts[-1] + 1]) if len(thoughts) else start
        found = tool_use.marked_calls(self._data[start:end], spoken - start)
        if answered and not found:
            found = tool_use.marked_calls(self._data[start:end])[-1:] or tool_use.last_block(
                self._data[start:end]
            )
        return [tokens_of((start + first, start + last), self._at) for first, last in found]


def _answers(record: Rollout, spans: list[slice], text: _Text) -> list[_Answer]:
    """By what the environment said, else by the chat's messages, else by the text."""
    replies, answers = _replies(record), []
    for turn, span in enumerate(spans):
        said = record.turns[turn] if record.turns else None
        between = text.between(span.stop, spans[turn + 1].start if turn + 1 < len(spans) else record.n_tokens)
        if said and (said.failed or said.call_start is not None):
            answers.append(_Answer(True, said.failed))
        elif turn < len(replies):
            failed = any(map(tool_use.reports_error, replies[turn]))
            answers.append(_Answer(not tool_use.are_users(replies[turn]), failed))
        else:
            is_tools = bool(between) and not tool_use.is_users(between)
            answers.append(_Answer(is_tools, is_tools and tool_use.looks_like_error(between)))
    return answers


def _replies(record: Rollout) -> list[list[Message]]:
    """The messages that follow each of the model's, in an imported chat."""
    replies: list[list[Message]] = []
    for message in json.loads(record.transcript or "[]"):
        if message["role"] == "assistant":
            replies.append([])
        elif replies:
            replies[-1].append(Message.of(message))
    return replies
