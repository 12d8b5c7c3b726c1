"""How a file holds its rollouts' images: each is named by its hash, and stored with the first that has it."""

import base64
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import pyarrow as pa

from tokenwin.errors import warn
from tokenwin.run.records import Rollout
from tokenwin.run.spool import in_spool, spooled_picture
from tokenwin.text.pictures import BadImage, Picture, digest_of

NAMES = pa.list_(pa.struct({"digest": pa.string(), "width": pa.int32(), "height": pa.int32()}))
COLUMNS = pa.list_(pa.struct({"name": pa.string(), "images": NAMES}))
DATA = pa.list_(pa.struct({"digest": pa.string(), "png": pa.binary()}))

PngReader = Callable[[str], bytes | None]  # by digest
_PNG = b"\x89PNG\r\n\x1a\n"
_DIGEST = re.compile("[0-9a-f]{32}")


def pictures_in(record: Rollout) -> Iterator[Picture]:
    """Those of the problem and of every prompt. A picture may come more than once."""
    yield from record.images
    for pictures in record.image_columns.values():
        yield from pictures
    for score in record.scores:
        for prompt in score.prompts:
            yield from prompt.images


def unstored(pictures: Iterable[Picture], stored: set[str]) -> Iterator[tuple[str, bytes]]:
    """The digest and PNG of each that is not yet in `stored`, which it then joins."""
    for picture in pictures:
        if picture.digest not in stored:
            stored.add(picture.digest)
            try:
                yield picture.digest, picture.png()
            except BadImage as error:  # the scores are still worth saving
                warn(f"{error} Its rollouts are saved without it.")


def names(pictures: Iterable[Picture]) -> list[dict[str, Any]] | None:
    return [{"digest": p.digest, "width": p.width, "height": p.height} for p in pictures] or None


class Album:
    """The pictures of one file, each as one object, so that a pickle too holds it once."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._pictures: WeakValueDictionary[str, Picture] = WeakValueDictionary()

    def picture(self, read: PngReader, digest: str, width: int, height: int, **_: Any) -> Picture:
        if not _DIGEST.fullmatch(digest):
            raise ValueError("an image's digest is not 32 hexadecimal digits")
        if (picture := self._pictures.get(digest)) is None:
            png = partial(_checked, read, digest, self._title)
            picture = self._pictures[digest] = Picture(digest, int(width), int(height), png)
        return picture


def _checked(read: PngReader, digest: str, title: str) -> bytes:
    if (png := read(digest)) is not None and is_whole(png, digest):
        return png
    if known := in_spool(digest):
        return known.png()
    if png:
        raise BadImage(f"The image {digest[:8]} is damaged in {title}. Copy that file again.")
    raise BadImage(
        f"The image {digest[:8]} is not in {title}. An image is stored only with the first rollout that has "
        "it, so select rollouts with `run.where(...).save(...)` instead of cutting rows from the file."
    )


def is_whole(png: bytes, digest: str) -> bool:
    return png.startswith(_PNG) and len(png) > 24 and digest_of(png) == digest


class HeldPngs:
    """The PNGs of a file that is read only once, from start to end."""

    def __init__(self) -> None:
        self._pictures: dict[str, Picture] = {}

    def add(self, stored: Iterable[dict[str, Any]]) -> None:
        for image in stored:
            png = base64.b64decode(image["png"]) if isinstance(image["png"], str) else image["png"]
            if is_whole(png, image["digest"]):
                self._pictures[image["digest"]] = spooled_picture(png)

    def __call__(self, digest: str) -> bytes | None:
        return self._pictures[digest].png() if digest in self._pictures else None
