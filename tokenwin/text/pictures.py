"""An image as every model is sent it and as a run stores it: an RGB PNG, known by its hash."""

import hashlib
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

MARKER = "<image>"  # in a message's text, where the next of the problem's images goes


@dataclass(frozen=True)
class Picture:
    """A run's pictures may not fit in memory together, so `png` reads one only when it is called."""

    digest: str
    width: int
    height: int
    png: Callable[[], bytes] = field(compare=False, repr=False)

    @classmethod
    def of(cls, png: bytes) -> "Picture":
        """One that stays in memory."""
        width, height = struct.unpack_from(">II", png, 16)  # the header's first two fields
        return cls(hashlib.sha256(png).hexdigest()[:32], width, height, partial(bytes, png))
