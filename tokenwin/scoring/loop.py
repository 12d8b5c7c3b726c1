"""An event loop on a thread of its own, since Jupyter's is already running."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from tokenwin.errors import Cancelled

T = TypeVar("T")


class LoopThread:
    """`at_end` runs on the loop when it is stopped."""

    def __init__(self, at_end: Callable[[], Awaitable[None]]) -> None:
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._tasks: list[asyncio.Future[Any]] = []  # the present work, once it has begun
        # A daemon, or Python would wait for it before it ran the exit handler that stops it.
        self._thread = threading.Thread(target=self._serve, args=[at_end], name="tokenwin", daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive() and not self._stopping.is_set()

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Ctrl-C cancels the work, and waits until it has let go of what it holds."""
        outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
        tasks = self._tasks = []

        async def report() -> None:
            try:
                outcome.set_result(await work())
            except BaseException as error:  # left in a task, a SystemExit would end the loop
                outcome.set_exception(error)

        def begin() -> None:
            tasks.append(self._loop.create_task(report()))
            tasks[0].add_done_callback(lambda _: outcome.cancel())  # if it was cancelled before it began

        self._loop.call_soon_threadsafe(begin)
        try:
            self._wait_for(outcome)
        finally:
            if not outcome.done() and self._thread.is_alive():
                self._loop.call_soon_threadsafe(lambda: tasks[0].cancel())
                self._wait_for(outcome)
        try:
            return outcome.result(timeout=0)
        except (asyncio.CancelledError, concurrent.futures.CancelledError):
            raise Cancelled("The work was cancelled.") from None

    def cancel(self) -> None:
        """From any thread. `run` then raises `Cancelled`."""
        if self.is_running:
            self._loop.call_soon_threadsafe(lambda: [task.cancel() for task in self._tasks])

    def stop(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stopping.set)
            if not self.is_current:  # the garbage collector calls this from any thread
                self._thread.join()

    def _wait_for(self, outcome: concurrent.futures.Future[Any]) -> None:
        """In short steps: a notebook's interrupt, and Ctrl-C on Windows, do not end a wait."""
        while not outcome.done() and self._thread.is_alive():
            concurrent.futures.wait([outcome], timeout=0.1)

    def _serve(self, at_end: Callable[[], Awaitable[None]]) -> None:
        """Not `asyncio.run`, whose last step starts a thread, which an exiting Python may refuse."""

        async def main() -> None:
            await self._stopping.wait()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
            await at_end()
            await self._loop.shutdown_asyncgens()

        whole = self._loop.create_task(main())
        while not whole.done():
            try:
                self._loop.run_until_complete(whole)
            except (SystemExit, KeyboardInterrupt):  # from a user's hint function; its caller gets it too
                continue
        self._loop.close()
