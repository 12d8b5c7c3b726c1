"""Encode a request as JSON, without turning its ids, which may be millions, into Python objects."""

import asyncio
import base64
import math
from functools import cache
from typing import Any

import aiohttp
import msgspec
import numpy as np

from tokenwin.backends.recent import Recent
from tokenwin.text.arrays import Ints
from tokenwin.text.pictures import Picture

_MOST_BITS = 20  # more than any vocabulary needs
_OPEN, _CLOSE = np.frombuffer(b"       [      ],", np.uint64)
_JSON, _URL = "application/json", b'"data:image/png;base64,%b"'
_GAP = b"\0"  # which JSON never holds
_PIECE_BYTES = 256 << 10
_URLS: Recent[bytes] = Recent(256 << 20, len)  # for all servers, which are sent the same images
_PNG_BYTES: Recent[int] = Recent(16 << 20, lambda _: 256)  # so that no request reads an image for its length


class DataUrl:
    """Stands for an image in a body, so that a request that waits its turn holds none of the bytes."""

    def __init__(self, picture: Picture) -> None:
        self._picture = picture

    def __len__(self) -> int:
        size = _PNG_BYTES.get(self._picture.digest, lambda: len(self._picture.png()))
        return len(_URL % b"") + 4 * math.ceil(size / 3)

    def as_json(self) -> bytes:
        return _URLS.get(self._picture.digest, lambda: _URL % base64.b64encode(self._picture.png()))


class _WithImages(aiohttp.Payload):
    """Sent piece by piece, so that the hundreds of requests that await a reply hold no image."""

    def __init__(self, texts: list[bytes], urls: list[DataUrl], uploads: asyncio.Semaphore) -> None:
        super().__init__(texts, content_type=_JSON)
        self._urls, self._uploads = urls, uploads
        self._size = sum(map(len, texts)) + sum(map(len, urls))

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return b"null".join(self._value).decode(encoding, errors)

    async def write(self, writer: Any) -> None:
        first, *later = self._value
        await writer.write(first)  # before waiting, or the server would close the connection as idle
        async with self._uploads:
            for url, text in zip(self._urls, later, strict=True):
                data = url.as_json()
                for start in range(0, len(data), _PIECE_BYTES):
                    await writer.write(data[start : start + _PIECE_BYTES])
                await writer.write(text)


def payload(body: Any, uploads: asyncio.Semaphore) -> aiohttp.Payload:
    urls: list[DataUrl] = []
    data = encode(body, urls)
    if urls:
        return _WithImages(data.split(_GAP), urls, uploads)
    return aiohttp.BytesPayload(data, content_type=_JSON)


def encode(body: Any, left_out: list[DataUrl] | None = None) -> bytes:
    """With `left_out`, the images go there, and each leaves a gap."""

    def written(value: Any) -> Any:
        if not isinstance(value, DataUrl):
            return _listed(value)
        if left_out is None:
            return msgspec.Raw(value.as_json())
        left_out.append(value)
        return msgspec.Raw(_GAP)

    return msgspec.json.encode(body, enc_hook=written)


def _listed(ids: Ints) -> Any:
    """A list of ids, or of rows of them."""
    if ids.size == 0 or ids.min() < 0 or (bits := int(ids.max()).bit_length()) > _MOST_BITS:
        return ids.tolist()
    rows = np.atleast_2d(ids)
    words = np.empty((len(rows), rows.shape[1] + 2), np.uint64)
    words[:, 0], words[:, 1:-1], words[:, -1] = _OPEN, _digits(max(bits, 16)).take(rows), _CLOSE
    words.view(np.uint8)[:, -9] = ord(" ")  # a row's last id has no comma
    text = words.tobytes().translate(None, b" ")[:-1]
    return msgspec.Raw(text if ids.ndim == 1 else b"[%b]" % text)


@cache
def _digits(bits: int) -> Any:
    """Each id as 8 bytes: spaces, its digits and a comma."""
    ids = np.arange(1 << bits, dtype=np.int32)
    text = np.full((len(ids), 8), ord(","), np.uint8)
    for place in range(7):
        text[:, 6 - place] = np.where(
            (ids >= 10**place) | (place == 0), ids // 10**place % 10 + ord("0"), ord(" ")
        )
    return text.view(np.uint64)[:, 0]
