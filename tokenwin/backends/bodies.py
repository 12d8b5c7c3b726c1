"""A request's body as JSON. Its ids, of which there may be millions, never become Python objects."""

import base64
from functools import cache
from typing import Any

import msgspec
import numpy as np

from tokenwin.backends.recent import Recent
from tokenwin.text.arrays import Ints
from tokenwin.text.pictures import Picture

_MOST_BITS = 20  # more than any vocabulary needs
_OPEN, _CLOSE = np.frombuffer(b"       [      ],", np.uint64)
_URLS: Recent[bytes] = Recent(256 << 20, len)  # for all servers, which are sent the same images


class DataUrl:
    """Stands for an image in a body, so that a request that waits its turn holds none of the bytes."""

    def __init__(self, picture: Picture) -> None:
        self._picture = picture

    def as_json(self) -> msgspec.Raw:
        def made() -> bytes:
            return b'"data:image/png;base64,%b"' % base64.b64encode(self._picture.png())

        return msgspec.Raw(_URLS.get(self._picture.digest, made))


def encode(body: Any) -> bytes:
    return msgspec.json.encode(body, enc_hook=lambda v: v.as_json() if isinstance(v, DataUrl) else _listed(v))


def _listed(ids: Ints) -> Any:
    """A list of ids, or of rows of them."""
    if ids.size == 0 or ids.min() < 0 or (bits := int(ids.max()).bit_length()) > _MOST_BITS:
        return ids.tolist()
    rows = np.atleast_2d(ids)
    words = np.empty((len(rows), rows.shape[1] + 2), np.uint64)
    words[:, 0], words[:, 1:-1], words[:, -1] = _OPEN, _spelled(max(bits, 16)).take(rows), _CLOSE
    words.view(np.uint8)[:, -9] = ord(" ")  # a row's last id has no comma
    text = words.tobytes().translate(None, b" ")[:-1]
    return msgspec.Raw(text if ids.ndim == 1 else b"[%b]" % text)


@cache
def _spelled(bits: int) -> Any:
    """Each id as 8 bytes: spaces, its digits and a comma."""
    ids = np.arange(1 << bits, dtype=np.int32)
    text = np.full((len(ids), 8), ord(","), np.uint8)
    for place in range(7):
        text[:, 6 - place] = np.where(
            (ids >= 10**place) | (place == 0), ids // 10**place % 10 + ord("0"), ord(" ")
        )
    return text.view(np.uint64)[:, 0]
