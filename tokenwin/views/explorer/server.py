"""Serve one run to a browser on this machine, sending rollouts as they are opened."""

import hmac
import json
import secrets
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs

from tokenwin.errors import InputError, gist
from tokenwin.views.explorer.page import head
from tokenwin.views.explorer.viewer import Explorer

_HOSTS = ("127.0.0.1", "localhost", "[::1]")  # on any port, since SSH may forward from another
_MAX_QUESTION_BYTES = 1 << 16
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Server(ThreadingHTTPServer):
    """Other users of a shared machine can reach its loopback address too; hence the token."""

    request_queue_size = 64
    explorer: Explorer

    def __init__(self, port: int) -> None:
        """Takes the port at once, so that a clash shows before a large run is read."""
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(f"Cannot serve on port {port}: {gist(error)}. Choose another --port.") from error
        self.token = secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{self.server_port}/?token={self.token}"

    def show(self, explorer: Explorer) -> None:
        self.explorer, self._page = explorer, (explorer.run, head(explorer, served=True))

    @property
    def page(self) -> bytes:
        if self._page[0] is not self.explorer.run:  # a live explorer has added to it
            self.show(self.explorer)
        return self._page[1]

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], OSError):  # a browser may hang up at any time
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60

    def do_GET(self) -> None:
        if self._admitted("/"):
            self._reply(HTTPStatus.OK, self.server.page, "text/html; charset=utf-8")

    def do_POST(self) -> None:
        if not self._admitted("/ask"):
            return
        try:
            size = int(self.headers.get("Content-Length", 0))
            if not 0 < size <= _MAX_QUESTION_BYTES:
                raise ValueError("it is empty or too long")
            answer = self.server.explorer.answer(json.loads(self.rfile.read(size)))
        except (ValueError, RecursionError) as error:
            self._reply(
                HTTPStatus.BAD_REQUEST, f"Cannot answer that: {gist(error)}.".encode(errors="replace")
            )
        else:
            self._reply(HTTPStatus.OK, answer, "application/octet-stream")

    def log_message(self, *_: Any, **__: Any) -> None:
        """Silent, since each line would hold the token."""

    def _admitted(self, route: str) -> bool:
        path, _, query = self.path.partition("?")
        host, token = self.headers.get("Host", "").lower(), parse_qs(query).get("token", [""])[0]
        name, _, port = host.rpartition(":")
        if (
            name if port.isdigit() else host
        ) not in _HOSTS:  # a site that has pointed its name at this machine
            self._reply(HTTPStatus.FORBIDDEN, b"Open this page as 127.0.0.1 or localhost.")
        elif not hmac.compare_digest(token.encode(errors="replace"), self.server.token.encode()):
            self._reply(HTTPStatus.FORBIDDEN, b"Open the address that tokenwin printed, with its token.")
        elif path != route:
            self._reply(HTTPStatus.NOT_FOUND, b"There is nothing here.")
        else:
            return True
        return False

    def _reply(self, status: HTTPStatus, body: bytes, kind: str = "text/plain; charset=utf-8") -> None:
        self.send_response(status)
        for name, value in {**_HEADERS, "Content-Type": kind, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
