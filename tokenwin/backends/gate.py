"""Limit the requests in flight to a server, by count and by a token budget that adapts to its memory."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar

# Set by a task that others wait for. Its requests go to the head of the queue, within the same limits.
GOES_FIRST = ContextVar("goes_first", default=False)


class Gate:
    """The budget halves under pressure, and grows again with each success. Any one request fits alone."""

    def __init__(self, max_requests: float = math.inf, most_tokens: float = math.inf) -> None:
        self._max_requests = max_requests
        self._budget = self._most_tokens = most_tokens
        self._requests = self._tokens = self._cuts = 0
        self._taken_alone = False
        self._waiting: deque[tuple[int, bool, asyncio.Future[None]]] = deque()

    @asynccontextmanager
    async def admit(self, tokens: int, *, alone: bool = False) -> AsyncIterator[Callable[[], None]]:
        """Yields a function to call if this request met memory pressure."""
        turn = asyncio.get_running_loop().create_future()
        self._waiting.insert(0 if GOES_FIRST.get() else len(self._waiting), (tokens, alone, turn))
        self._let_in()
        try:
            await turn
            cuts_before = self._cuts

            def halve() -> None:
                # Requests that fail together cut the budget once. One that fails alone blames no others.
                if self._cuts == cuts_before and not alone:
                    self._cuts += 1
                    self._budget = min(self._budget, self._tokens) / 2

            yield halve
            self._budget = min(self._budget + tokens / 4, self._most_tokens)
        finally:
            if not turn.cancelled():
                self._requests -= 1
                self._tokens -= tokens
                self._taken_alone = False
            self._let_in()

    def _let_in(self) -> None:
        while self._waiting:
            tokens, alone, turn = self._waiting[0]
            if not turn.cancelled():
                full = self._requests >= self._max_requests or self._tokens + tokens > self._budget
                if self._requests and (full or alone or self._taken_alone):
                    return
                self._requests += 1
                self._tokens += tokens
                self._taken_alone = alone
                turn.set_result(None)
            self._waiting.popleft()
