"""Call a user's code, plain or async, so that while it waits or hangs all other work goes on."""

import asyncio
import contextlib
import inspect
import queue
import threading
from collections.abc import Callable
from typing import Any


class Caller:
    """Plain functions all run on one thread of its own, as a database connection may need.

    It is a daemon and not a pool's, since Python cannot stop a thread that hangs, and would wait for it.
    """

    def __init__(self) -> None:
        self._work: queue.SimpleQueue[Callable[[], None] | None] | None = None

    async def call(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        try:
            if inspect.iscoroutinefunction(function):
                return await function(*arguments, **named)
            value, error = await self._in_thread(lambda: function(*arguments, **named))
            if error is not None:
                raise error
            return await value if inspect.isawaitable(value) else value
        except SystemExit as error:  # which would end the event loop
            raise RuntimeError(f"it called exit({error.code!r})") from None

    def release(self) -> None:
        """The thread ends once it is free. A later call gets another."""
        if self._work is not None:
            self._work.put(None)
            self._work = None

    async def _in_thread(self, function: Callable[[], Any]) -> tuple[Any, BaseException | None]:
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

        def settle(value: Any, error: BaseException | None) -> None:
            if not outcome.done():
                outcome.set_result((value, error))

        def run() -> None:
            value, error = None, None
            try:
                value = function()
            except BaseException as raised:
                error = raised
            with contextlib.suppress(RuntimeError):  # the loop has closed since
                loop.call_soon_threadsafe(settle, value, error)

        if self._work is None:
            self._work = queue.SimpleQueue()
            threading.Thread(target=_serve, args=[self._work], name="tokenwin-tool", daemon=True).start()
        self._work.put(run)
        try:
            return await outcome
        except asyncio.CancelledError:
            self.release()  # it may never come back
            raise


def _serve(work: "queue.SimpleQueue[Callable[[], None] | None]") -> None:
    while run := work.get():
        run()


def error_text(error: BaseException) -> str:
    """As the model is told of an exception."""
    return f"{type(error).__name__}: {error}".removesuffix(": ")
