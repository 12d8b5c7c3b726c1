"""An image as every model is sent it and as a run stores it: an RGB PNG, known by its hash."""

import hashlib
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

from tokenwin.errors import InputError

MARKER = "<image>"  # in a message's text, where the next of the problem's images goes


class BadImage(InputError):
    """An image that cannot be shown to a model. It fails its own problem, and no other."""


class Picture:
    """A run's pictures may not fit in memory together, so `png` reads one only when it is called.

    No dataclass, since msgspec would take one apart: as JSON it is its `repr`, which its content decides.
    """

    def __init__(self, digest: str, width: int, height: int, png: Callable[[], bytes]) -> None:
        self.digest, self.width, self.height, self.png = digest, width, height, png

    @classmethod
    def of(cls, png: bytes) -> "Picture":
        """One that stays in memory."""
        width, height = struct.unpack_from(">II", png, 16)  # the header's first two fields
        return cls(digest_of(png), width, height, partial(bytes, png))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Picture) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"Picture({self.digest}, {self.width}x{self.height})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the image itself, as an open file cannot go to another process."""
        return Picture.of, (self.png(),)

    def __deepcopy__(self, _: Any) -> "Picture":
        return self

    def _repr_png_(self) -> bytes:
        return self.png()


def png_size(picture: Picture) -> int:
    """In bytes, or 0 if its run file has lost it."""
    try:
        return len(picture.png())
    except BadImage:
        return 0


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
