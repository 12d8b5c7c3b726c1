"""From a trajectory's model calls to its chats.

Every call holds its whole history, so a trajectory's calls grow with the square of its length. An outline of
each call says which ones continue one another, and then only the last of each chat need be fetched.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

Document = dict[str, Any]

CUT = ("length", "content_filter")
_SAID = ("content", "reasoning_content", "tool_calls", "function_call")


@dataclass(frozen=True)
class Call:
    """A call to the model, without its history."""

    id: Hashable
    sizes: list[int]  # in bytes, of each message that it was given
    tools_size: int = 0
    reply: Document | None = None  # None if the call failed
    finish: str | None = None
    step: int | None = None
    score: float | None = None

    def repeats(self, earlier: "Call") -> bool:
        return self.sizes == earlier.sizes and self.tools_size == earlier.tools_size

    def may_continue(self, earlier: "Call") -> bool:
        """Never a reply that was cut: within a chat, it would gain an end of turn that no model wrote."""
        n = len(earlier.sizes)
        extends = len(self.sizes) > n and self.sizes[:n] == earlier.sizes
        return extends and self.tools_size == earlier.tools_size and earlier.finish not in CUT


@dataclass(frozen=True)
class Chat:
    """Calls of which each was given the one before, its reply, and what tools or users then said."""

    calls: list[Call]
    messages: list[Document]
    tools: Any

    @property
    def n_prompt_messages(self) -> int:
        return len(self.calls[0].sizes)


@dataclass
class Trajectory:
    """Fetch the requests that are `wanted`, and `take` them, until none is. Once is usually enough."""

    n_failed: int = 0
    n_retried: int = 0  # replies that were thrown away, and asked for again
    _open: dict[int, list[Call]] = field(default_factory=dict)  # both by the place of their last call
    _chats: dict[int, Chat] = field(default_factory=dict)

    @classmethod
    def of(cls, calls: list[Call]) -> "Trajectory":
        answered = [call for call in calls if call.reply is not None and call.sizes]
        kept = [call for call, after in pairwise(answered) if not after.repeats(call)] + answered[-1:]
        chains: dict[int, list[Call]] = {}
        for place, call in enumerate(kept):
            goes_on = place and call.may_continue(kept[place - 1])
            chains[place] = chains.pop(place - 1) if goes_on else []
            chains[place].append(call)
        return cls(len(calls) - len(answered), len(answered) - len(kept), chains)

    @property
    def wanted(self) -> list[Hashable]:
        return [chain[-1].id for chain in self._open.values()]

    @property
    def chats(self) -> list[Chat]:
        return [self._chats[place] for place in sorted(self._chats)]

    def take(self, requests: Mapping[Hashable, Document]) -> None:
        chains, self._open = self._open, {}
        for place, chain in chains.items():
            request, reply = requests[chain[-1].id], chain[-1].reply
            assert reply is not None
            messages, first = [*request["messages"], reply], len(chain) - 1
            while first and _leads_to(chain[first - 1], chain[first], messages):
                first -= 1
            self._chats[place] = Chat(chain[first:], messages, request.get("tools"))
            if first:
                self._open[place - len(chain[first:])] = chain[:first]


def _leads_to(call: Call, after: Call, messages: list[Document]) -> bool:
    """Whether its reply is in the history as it was written, with no other model's words after it."""
    held, *between = messages[len(call.sizes) : len(after.sizes)]
    assert call.reply is not None
    is_same = all((held.get(name) or None) == (call.reply.get(name) or None) for name in _SAID)
    return is_same and held.get("role") == "assistant" and all(m.get("role") != "assistant" for m in between)
