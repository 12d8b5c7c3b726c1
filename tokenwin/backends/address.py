"""From what a user types for a model, `[NAME=]URL`, name or folder, to a backend."""

import os
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from tokenwin.backends.protocol import Backend, Limits
from tokenwin.errors import InputError, TokenwinError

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
    if (named := re.fullmatch(r"([\w .+-]+)=(.*)", target)) and not os.path.isdir(target):
        label, target = named[1].strip(), named[2].strip()
    if not target:
        raise InputError(f"{text!r} names no model. Give a server URL, a Hugging Face name or a folder.")
    if "://" in target or (
        re.match(r"(\S+@)?([\w.-]+|\[[\da-fA-F:]+\]):\d", target) and not os.path.isdir(target)
    ):
        target = _server_url(target)
    return Address(label, target)


async def connect(address: Address, limits: Limits, *, trust_remote_code: bool) -> Backend:
    if address.is_server:
        return await _server(address, limits)
    from tokenwin.backends.local import Local

    return Local(address.target, trust_remote_code=trust_remote_code)


async def _server(address: Address, limits: Limits) -> Backend:
    from tokenwin.backends.http import Http
    from tokenwin.backends.sglang import SGLang
    from tokenwin.backends.vllm import VLLM

    http = Http(address.target, address.key_variable, limits)
    try:
        for kind in (SGLang, VLLM):
            if await kind.answers_at(http):
                return kind(http, limits)
        raise TokenwinError(f"{address.target} answers, but not as an SGLang or vLLM server. Check the port.")
    except BaseException:
        await http.close()
        raise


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
