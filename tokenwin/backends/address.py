"""Parse what a user types for a model (`[NAME=]URL`, a name or a folder), and connect to it."""

import os
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from tokenwin.backends.protocol import Backend, Limits
from tokenwin.errors import InputError, TokenwinError

if TYPE_CHECKING:
    from tokenwin.backends.http import Http

KEY_VARIABLE = "TOKENWIN_API_KEY"


@dataclass(frozen=True)
class Address:
    label: str | None
    target: str  # a URL with no trailing /v1, a Hub name, a folder or "self"

    @property
    def is_server(self) -> bool:
        return "://" in self.target

    @property
    def key_variable(self) -> str:
        """The environment variable that this server's key comes from."""
        own = f"{KEY_VARIABLE}_{re.sub(r'[^A-Z0-9]', '_', (self.label or '').upper())}"
        return own if self.label and os.environ.get(own) else KEY_VARIABLE


def parse_address(text: str) -> Address:
    label, target = None, text.strip()
    # Before a URL may stand any name that a server lists, such as org/adapter. A path may hold "=" too.
    named = re.fullmatch(r"([\w .+/:@~-]+)=(.*)", target)
    if named and "://" not in named[1] and not os.path.isdir(target):
        name, rest = named[1].strip(), named[2].strip()
        if re.fullmatch(r"[\w .+-]*", name) or _is_url(rest):
            label, target = name, rest
    if not target:
        raise InputError(f"{text!r} names no model. Give a server URL, a Hugging Face name or a folder.")
    return Address(label, _server_url(target) if _is_url(target) else target)


class Backends:
    """Gives one backend for each model, however it is labelled, and one connection for each server."""

    def __init__(self, limits: Limits, *, trust_remote_code: bool) -> None:
        self._limits, self._trust_remote_code = limits, trust_remote_code
        self._servers: dict[str, Http] = {}
        self._backends: dict[tuple[str, str | None], Backend] = {}

    async def connect(self, address: Address) -> Backend:
        if address.is_server:
            return await self._on_server(address)
        from tokenwin.backends.local import Local

        local = Local(address.target, trust_remote_code=self._trust_remote_code)
        return self._backends.setdefault((address.target, None), local)

    async def close(self) -> None:
        for backend in self._backends.values():
            await backend.close()
        for http in self._servers.values():  # one may have got no backend
            await http.close()

    async def _on_server(self, address: Address) -> Backend:
        from tokenwin.backends.http import Http
        from tokenwin.backends.served import choose
        from tokenwin.backends.sglang import SGLang
        from tokenwin.backends.vllm import VLLM

        if address.target not in self._servers:
            self._servers[address.target] = Http(address.target, address.key_variable, self._limits)
        http = self._servers[address.target]
        for kind in (SGLang, VLLM):
            if await kind.answers_at(http):
                model = choose(await kind.models_at(http, address.label), address.label, http)
                key = address.target, model.id if model else None
                return self._backends.setdefault(key, kind(http, self._limits, model))
        raise TokenwinError(f"{address.target} answers, but not as an SGLang or vLLM server. Check the port.")


def _is_url(text: str) -> bool:
    has_port = re.match(r"(\S+@)?([\w.-]+|\[[\da-fA-F:]+\]):\d", text)
    return "://" in text or bool(has_port and not os.path.isdir(text))


def _server_url(target: str) -> str:
    if "@" in target or "?" in target:  # not echoed, as it may hold a key
        raise InputError(f"A server URL cannot hold a password or a query. Put the key in {KEY_VARIABLE}.")
    try:
        url = urlsplit(target if "://" in target else f"http://{target}")
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError
    except ValueError:
        raise InputError(f"{target} is not a server's URL. Write it as http://host:port.") from None
    path = url.path.rstrip("/").removesuffix("/generate").removesuffix("/v1")
    return f"{url.scheme}://{url.netloc}{path}"
