"""Run many asynchronous steps concurrently, so that the first error stops them all."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

Step = Callable[[], Awaitable[None]]


class Backlog:
    """Steps that wait for one of `workers`. Adding one never waits, so a slow stage holds up no other."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._steps: asyncio.Queue[Step | None] = asyncio.Queue()

    def add(self, step: Step) -> None:
        self._steps.put_nowait(step)

    def close(self) -> None:
        """No more will be added, so `work` ends when those added are done."""
        for _ in range(self._workers):
            self._steps.put_nowait(None)

    async def work(self) -> None:
        async def worker() -> None:
            while step := await self._steps.get():
                await step()
                await asyncio.sleep(0)  # steps that never wait must not keep replies from being read

        await all_or_none(worker() for _ in range(self._workers))


async def in_turn(steps: Iterable[Step], workers: int) -> None:
    """A step is taken from `steps` only when a worker is free."""
    remaining, starting = iter(steps), asyncio.Lock()

    async def worker() -> None:
        async with starting:  # one by one, so that the first request leaves before the last is prepared
            await asyncio.sleep(0)
        for step in remaining:
            await step()

    await all_or_none(worker() for _ in range(workers))


async def all_or_none(work: Iterable[Awaitable[None]]) -> None:
    """Run everything at once. The first error stops the rest, and is raised when they have stopped."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
