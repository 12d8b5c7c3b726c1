"""The time that an environment has left for one episode: --environment-timeout."""

import asyncio
import time
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_SHORTEST_WAIT = 0.01  # seconds


class OutOfTime(Exception):
    """The environment has used up an episode's time."""


class Clock:
    """It runs only while the environment works, and not while the model does."""

    def __init__(self, seconds: float) -> None:
        self.has_run_out = False
        self._left = seconds
        self._since: float | None = None

    async def timed(self, work: Awaitable[Any]) -> Any:
        """Not `wait_for`, which would wait for a tool that ignores being cancelled."""
        _CURRENT.set(self)
        task = asyncio.ensure_future(work)
        self.set_running(True)
        try:
            while not (await asyncio.wait([task], timeout=max(self._left, _SHORTEST_WAIT)))[0]:
                self.set_running(self._since is not None)  # brings `_left` up to date
                if self._left <= 0:
                    self.has_run_out = True
                    raise OutOfTime
        finally:
            self.set_running(False)
            task.cancel()
        if task.cancelled():
            raise RuntimeError("the environment cancelled its own work")
        return task.result()

    def set_running(self, running: bool) -> None:
        now = time.monotonic()
        if self._since is not None:
            self._left -= now - self._since
        self._since = now if running else None


_CURRENT = ContextVar[Clock]("clock")


@contextmanager
def not_counted() -> Iterator[None]:
    """For a wait that other rollouts cause, which must not decide how this one ends."""
    if clock := _CURRENT.get(None):
        clock.set_running(False)
    yield
    if clock:
        clock.set_running(True)
