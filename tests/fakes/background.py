"""What fake servers share: a thread to serve from, and the faults that can be put on the wire."""

import asyncio
import json
import threading
from dataclasses import dataclass
from typing import Any

from aiohttp import web

DROP = object()  # as a reply: close the connection without answering


@dataclass(frozen=True)
class CutOff:
    """As a reply: promise this JSON body, send half of it, and close the connection."""

    reply: Any


async def respond(request: web.Request, reply: Any) -> web.StreamResponse:
    """Send DROP, a CutOff, a ready response, or any other value as JSON (NaN and Infinity included)."""
    if isinstance(reply, web.StreamResponse):
        return reply
    if reply is not DROP and not isinstance(reply, CutOff):
        return web.json_response(reply)
    response = web.StreamResponse(headers={"Content-Type": "application/json"})
    if isinstance(reply, CutOff):
        body = json.dumps(reply.reply).encode()
        response.content_length = len(body)
        await response.prepare(request)
        await response.write(body[: len(body) // 2])
    if request.transport:
        request.transport.close()
    return response


class BackgroundServer:
    """Serves `make_app()` on a free loopback port. After `stop()`, `start()` takes the same port again."""

    port = 0
    _thread: threading.Thread | None = None

    def make_app(self) -> web.Application:
        raise NotImplementedError

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def start(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._listen(), self._loop).result()

    def stop(self) -> None:
        """Stop at once, dropping the requests in flight as a dying server would."""
        if self._thread is None:
            return
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._thread = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    async def _listen(self) -> None:
        self._runner = web.AppRunner(
            self.make_app(), access_log=None, handler_cancellation=True, shutdown_timeout=0.01
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=1024).start()
        self.port = self._runner.addresses[0][1]
