"""Decide when another episode may begin.

Each model gets just enough episodes to keep it busy, so that they finish early and their prefixes stay in the
server's cache. One that waits for a slow tool does not count, so it holds up no other.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager

SLOW_SECONDS = 1.0

Waiting = Callable[[], AbstractContextManager[None]]  # entered around each wait for the environment


class Places:
    def __init__(self, per_model: int, most_open: int) -> None:
        self._models = defaultdict[str, _OfModel](lambda: _OfModel(per_model))
        self._open = asyncio.Semaphore(most_open)

    @asynccontextmanager
    async def taken(self, model: str) -> AsyncIterator[Waiting]:
        places = self._models[model]
        await places.take()
        try:
            async with self._open:
                yield places.lent_if_slow
        finally:
            places.add(1)


class _OfModel:
    """Not a semaphore: an episode that is back from its tool goes on at once, even if no place is free."""

    def __init__(self, free: int) -> None:
        self._free, self._changed, self._queue = free, asyncio.Event(), asyncio.Lock()

    async def take(self) -> None:
        async with self._queue:
            while self._free <= 0:
                self._changed.clear()
                await self._changed.wait()
            self._free -= 1

    def add(self, places: int) -> None:
        self._free += places
        self._changed.set()

    @contextmanager
    def lent_if_slow(self) -> Iterator[None]:
        lent = 0

        def lend() -> None:
            nonlocal lent
            lent = 1
            self.add(1)

        timer = asyncio.get_running_loop().call_later(SLOW_SECONDS, lend)
        try:
            yield
        finally:
            timer.cancel()
            self.add(-lent)
