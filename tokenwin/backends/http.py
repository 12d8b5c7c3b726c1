"""What all server backends share: the connection, the key, retries, and waiting out a restart."""

import asyncio
import json
import os
import re
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import aiohttp
import msgspec
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from tokenwin.backends.bodies import payload
from tokenwin.backends.gate import Gate
from tokenwin.backends.protocol import Limits, ModelInfo, Refused, RequestFailed
from tokenwin.errors import Failure, InputError, TokenwinError, gist, warn

T = TypeVar("T")
Describe = Callable[[], Awaitable[ModelInfo]]

_QUESTION_SECONDS = 8  # for a server to say what it serves
_RESTART_SECONDS_PER_RETRY = 60
_LONGEST_RETRY_AFTER = 120
_UPLOADS = 16  # requests whose images are on their way at once
_MEMORY = re.compile(r"memory|\boom\b|kv cache|too many tokens", re.IGNORECASE)
_LOAD = re.compile(r"queue|overload|too many|HTTP 429|HTTP 503", re.IGNORECASE)
_TOO_LONG = re.compile(r"context length|maximum (allowed|model) length")


class Transient(RequestFailed):
    """A failure that the same request may not meet again."""

    def __init__(self, kind: str, detail: str, retry_after: float = 0) -> None:
        super().__init__(kind, detail)
        self.retry_after = retry_after

    @property
    def is_out_of_memory(self) -> bool:
        return _MEMORY.search(str(self)) is not None

    @property
    def is_pressure(self) -> bool:
        return self.is_out_of_memory or _LOAD.search(str(self)) is not None


class Unreachable(Transient):
    """Nothing listens at the address."""


class KeyRefused(TokenwinError):
    """HTTP 401 or 403."""


class Gone(TokenwinError):
    """The server answers, but without the model that it had."""


class Http:
    """The connection to one server. All the models on that server share it, and its limits."""

    def __init__(self, url: str, key_variable: str, limits: Limits) -> None:
        self.url = url
        self._key_variable, self._key = key_variable, os.environ.get(key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(
                f"{key_variable} holds a line break or another character that cannot be part of an API key. "
                "Set it again."
            )
        self._limits = limits
        self._session = aiohttp.ClientSession(
            # SGLang closes a connection that has been idle for 5 s; let go of it before that.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=3),
            headers={"Authorization": f"Bearer {self._key}"} if self._key else None,
            read_bufsize=1 << 20,
        )
        self.sampling, self.scoring = Gate(limits.concurrency), Gate(limits.score_concurrency)
        # Both by the name that a model is served under.
        self._watched: dict[str | None, tuple[ModelInfo, Describe]] = {}
        self._lost: dict[str | None, Failure] = {}
        self._checking, self._parsing = asyncio.Lock(), asyncio.Lock()
        self._checked_at = 0.0
        self._uploads = asyncio.Semaphore(_UPLOADS)

    async def close(self) -> None:
        await self._session.close()

    def watch(self, info: ModelInfo, describe: Describe) -> None:
        """After a failure, `describe` tells whether the server is up and still serves `info`."""
        self._watched.setdefault(info.alias, (info, describe))

    async def ask(self, path: str, body: Any = None) -> dict[str, Any] | None:
        """A quick question about the server. None if it has no such endpoint."""
        try:
            answer = json.loads(await self._ask(path, body))
        except (Refused, ValueError):
            return None
        return answer if isinstance(answer, dict) else None

    async def objection_to(self, path: str, body: Any) -> str:
        """The words with which the server refuses a request, if it does."""
        try:
            await self._ask(path, body)
        except Refused as error:
            return error.whole_message
        return ""

    async def post(
        self, path: str, body: Any, read: Callable[[bytes], T], gate: Gate, tokens: int, alias: str | None
    ) -> T:
        """Send until `read` accepts a reply, the retries are spent or the model of that alias is lost."""
        attempts = 0

        async def once() -> T:
            nonlocal attempts
            attempts += 1
            # The last try runs alone, so that no request fails for good because of its neighbours.
            async with gate.admit(tokens, alone=attempts > max(self._limits.retries, 1)) as halve_budget:
                async with self._checking:  # nothing is sent while the server is in doubt
                    if lost := self._lost.get(alias):
                        raise RequestFailed(lost.kind, lost.detail)
                try:
                    return await self._in_turn(read, await self._send(path, body, self._limits.timeout))
                except Transient as error:
                    if error.is_pressure or attempts > 1:
                        halve_budget()
                    if attempts <= self._limits.retries:  # it keeps its place, so no other is sent instead
                        await asyncio.sleep(error.retry_after)
                    await self._wait_until_up()
                    raise

        result: T = await self._retrying(self._limits.retries)(once)
        return result

    async def _ask(self, path: str, body: Any) -> bytes:
        async def once() -> bytes:
            try:
                return await self._send(path, body, _QUESTION_SECONDS)
            except Unreachable as error:
                raise TokenwinError(
                    f"No server answers at {self.url} ({error}). Check the address, and that it has started."
                ) from error

        try:
            content: bytes = await self._retrying(min(self._limits.retries, 4), seconds=3)(once)
        except Transient as error:
            raise TokenwinError(
                f"The server at {self.url} fails on {path} ({error}). See its log."
            ) from error
        return content

    async def _in_turn(self, read: Callable[[bytes], T], content: bytes) -> T:
        """Replies come in bursts. Parsing one per round of the loop lets the next requests out in between."""
        async with self._parsing:
            await asyncio.sleep(0)
            return read(content)

    def _retrying(self, retries: int, seconds: float | None = None) -> AsyncRetrying:
        enough = stop_after_attempt(retries + 1)
        return AsyncRetrying(
            retry=retry_if_exception_type(Transient),
            stop=lambda state: enough(state) or (state.seconds_since_start or 0) > (seconds or float("inf")),
            wait=wait_random_exponential(multiplier=0.25, max=30),
            reraise=True,
        )

    async def _send(self, path: str, body: Any, seconds: float) -> bytes:
        data = None if body is None else payload(body, self._uploads)
        try:
            async with self._session.request(
                "GET" if data is None else "POST",
                self.url + path,
                data=data,
                timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=_QUESTION_SECONDS),
                allow_redirects=False,
            ) as reply:
                status, content = reply.status, await reply.read()
        except aiohttp.ClientConnectorError as error:
            raise Unreachable("cannot connect", f"{gist(error.__cause__ or error)}") from error
        except asyncio.TimeoutError as error:
            raise Transient("timed out", f"no reply within {seconds:g} s") from error
        except (aiohttp.ClientError, OSError) as error:
            raise Transient("connection lost", f"{type(error).__name__}") from error
        if status == 200:
            return content
        if status in (401, 403):
            raise KeyRefused(self._key_advice())
        message = _error_message(content)
        failure = Failure(f"HTTP {status}", self.quoted(message))
        if status >= 500 or status in (408, 429):
            raise Transient(failure.kind, failure.detail, _retry_after(reply.headers.get("Retry-After", "")))
        if _TOO_LONG.search(failure.detail):
            raise Refused("too long", str(failure), message)
        raise Refused(failure.kind, failure.detail, message)

    def quoted(self, message: str) -> str:
        """A server's words, fit to store: one short line, without the key."""
        if self._key:  # quoting may have put backslashes into it
            message = re.sub(r"\\*".join(map(re.escape, self._key)), "***", message)
        return " ".join(message.split())[:300]

    def _key_advice(self) -> str:
        if self._key:
            return f"The server at {self.url} refused the API key in {self._key_variable}. Set the right one."
        return (
            f"The server at {self.url} needs an API key. Set TOKENWIN_API_KEY, or label the model as "
            "NAME=URL and set TOKENWIN_API_KEY_NAME."
        )

    async def _wait_until_up(self) -> None:
        failed_at = time.monotonic()
        async with self._checking:
            if self._checked_at > failed_at or self._watched.keys() <= self._lost.keys():
                return
            patience = min(self._limits.retries * _RESTART_SECONDS_PER_RETRY, self._limits.timeout)
            is_up = await self._check_models()
            if not is_up and patience:
                warn(f"The server at {self.url} is down. Waiting up to {patience:g} s for it to return.")
                while not is_up and time.monotonic() < failed_at + patience:
                    await asyncio.sleep(0.5)
                    is_up = await self._check_models()
            if not is_up:
                down = Failure("server down", f"it did not return within {patience:g} s")
                self._lost = dict.fromkeys(self._watched, down) | self._lost
            self._checked_at = time.monotonic()

    async def _check_models(self) -> bool:
        """Gives up each model that has changed, whichever met the failure. False if the server is down."""
        for alias, (before, describe) in list(self._watched.items()):
            try:
                now = await describe()
            except Gone:
                self._lost[alias] = Failure("weights changed", f"the server no longer has {alias}")
            except TokenwinError:
                return False
            else:
                if (now.name, now.weight_version) != (before.name, before.weight_version):
                    self._lost[alias] = Failure(
                        "weights changed", f"the server now has {now.name}, version {now.weight_version}"
                    )
                elif {None, "auto"}.isdisjoint((now.dtype, before.dtype)) and now.dtype != before.dtype:
                    self._lost[alias] = Failure("weights changed", f"the server now runs in {now.dtype}")
        return True


def decode(content: bytes, kind: type[T], without_raw: type[T] | None = None) -> T:
    """Parse a reply. Python servers write bare NaN and -Infinity, which only the slower parser takes.

    That parser cannot fill a `msgspec.Raw`, so a `kind` that has one comes with another that has none.
    """
    try:
        try:
            return msgspec.json.decode(content, type=kind)
        except msgspec.DecodeError:
            return msgspec.convert(json.loads(content), without_raw or kind)
    except msgspec.ValidationError as error:
        raise RequestFailed("wrong reply", f"{gist(error)}") from error
    except ValueError as error:
        raise Transient("broken reply", "it is not complete JSON") from error


def _retry_after(header: str) -> float:
    """A date, which is rare, is left to the usual back-off."""
    return min(float(header), _LONGEST_RETRY_AFTER) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header) else 0


def _error_message(content: bytes) -> str:
    """Servers nest their message in several ways, or send plain text."""
    found: Any = content.decode(errors="replace")
    try:
        found = json.loads(found)
    except ValueError:
        return str(found)
    for name in ("error", "message", "detail"):
        if isinstance(found, dict) and name in found:
            found = found[name]
    return str(found)
