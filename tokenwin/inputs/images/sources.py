"""Where an image's bytes come from. A path or a URL in a data file is data, and is followed only so far."""

import base64
import os
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from tokenwin.errors import gist
from tokenwin.files import PathLike
from tokenwin.run.problem import UnreadImage
from tokenwin.run.spool import spooled
from tokenwin.text.pictures import BadImage, Picture, digest_of
from tokenwin.version import __version__

MAX_BYTES = 64 << 20
_TIMEOUT = 30.0  # seconds
_MAGIC = re.compile(
    rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*", re.DOTALL
)
_BASE64 = re.compile(r"\s*(?:(data:image/)|iVBORw0K|[/_]9j[/_]|R0lGOD|UklGR|Qk|SUkqA|TU0AK)")
_IN_URLS = "%/:=&?~#+!$,;'@()*[]"  # all else, such as a space, is quoted
_URL = re.compile(r"https?://", re.IGNORECASE)
_KEYS = ("bytes", "image", "image_url", "url", "path", "source", "data", "base64")  # of an object around one


@dataclass(frozen=True)
class ImageLimits:
    """The user's options for images."""

    min_pixels: int | None = None
    max_pixels: int | None = None
    folder: PathLike | None = None  # where else paths may lead
    fetch: bool = False


@dataclass(frozen=True)
class Embedded:
    """An image's file, not yet decoded."""

    digest: str
    data: Callable[[], bytes] = field(compare=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return embedded, (self.data(),)

    def __deepcopy__(self, _: Any) -> "Embedded":
        return self


@dataclass(frozen=True)
class Linked:
    """A path or a URL, not yet followed."""

    text: str
    folder: Path | None  # of the data set. None if the user's own code gave the path


@dataclass(frozen=True)
class Sized:
    """An image whose row has pixel limits of its own, as slime and verl allow."""

    image: Any
    min_pixels: int | None
    max_pixels: int | None


def embedded(data: bytes, spool: bool = True) -> Embedded | UnreadImage:
    if len(data) > MAX_BYTES:
        return UnreadImage(f"An image is over the limit of {MAX_BYTES >> 20} MB.")
    return Embedded(digest_of(data), spooled(data) if spool else partial(bytes, data))


def source_of(value: Any, folder: Path | None, *, spool: bool = False) -> Any:
    """From any form that an image has in a row. Nothing is decoded, and `spool` keeps its bytes on disk."""
    if isinstance(value, Picture | Embedded | Linked | Sized | UnreadImage) or is_pillow(value):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return embedded(bytes(value), spool)
    if isinstance(value, os.PathLike):  # no file holds such an object
        return Linked(os.fspath(value), None)
    if isinstance(value, str) and value.strip():
        return _from_base64(value.strip(), spool) if is_base64(value) else Linked(value.strip(), folder)
    if isinstance(value, Mapping) and (inner := inside(value)) is not None:
        limits = [value.get(name) for name in ("min_pixels", "max_pixels")]
        least, most = (int(n) if isinstance(n, int | float) and 1 <= n < 1 << 40 else None for n in limits)
        source = source_of(inner, folder, spool=spool)
        return (
            Sized(source, least, most) if (least or most) and not isinstance(source, UnreadImage) else source
        )
    if value is None or isinstance(value, Mapping | str):
        return UnreadImage("An image is empty: it has no bytes, path or URL.")
    return UnreadImage(
        f"An image has the type {type(value).__name__}. Give a Pillow image, bytes, base64, a path or a URL."
    )


def inside(value: Mapping[str, Any]) -> Any:
    return next(
        (inner for key in _KEYS if (inner := value.get(key)) is not None and inner not in ("", b"")), None
    )


def is_pillow(value: Any) -> bool:
    return hasattr(value, "getbands")


def has_magic(data: bytes) -> bool:
    return _MAGIC.match(data) is not None


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def is_base64(text: str) -> bool:
    if (start := _BASE64.match(text)) is None:
        return False
    try:
        return bool(start[1]) or has_magic(base64.b64decode(text[:64].lstrip()[:24], "-_"))
    except ValueError:
        return False


def _from_base64(text: str, spool: bool) -> Embedded | UnreadImage:
    try:
        return embedded(base64.b64decode(text[text.find(",", 0, 200) + 1 :] + "==", "-_"), spool)
    except ValueError:
        return UnreadImage("An image's base64 is damaged.")


def followed(link: Linked, limits: ImageLimits) -> bytes:
    if is_url(link.text):
        return _fetched(link.text, limits)
    text = unquote(link.text[7:]) if link.text.startswith("file://") else link.text
    try:
        path = _permitted(text, link.folder, limits)
        if not path.is_file():  # a pipe or a device would never end
            raise BadImage(f"{text[:200]} is not an ordinary file")
        with path.open("rb") as file:
            return _within_limit(file.read(MAX_BYTES + 1), text)
    except BadImage:
        raise
    except (OSError, ValueError) as error:
        raise BadImage(f"{text[:200]!r} cannot be read ({gist(error)})") from error


def _permitted(text: str, own: Path | None, limits: ImageLimits) -> Path:
    """The error for a path outside the folders does not reveal whether that file exists."""
    named = [] if limits.folder is None else [os.path.expanduser(limits.folder)]
    folders = [Path(os.path.realpath(folder)) for folder in (*named, own or ".")]
    text = os.path.expanduser(text) if own is None else text
    paths = [Path(os.path.realpath(folder / text)) for folder in folders]
    paths = [path for path in paths if own is None or any(map(path.is_relative_to, folders))]
    listed = " or ".join(map(str, dict.fromkeys(folders)))
    if not paths:
        raise BadImage(
            f"{text[:200]} leads outside {listed}, by its path or by a symbolic link. To allow that, name "
            "the folder that it leads to with --image-folder"
        )
    if (path := next(filter(os.path.exists, paths), None)) is None:
        place = "" if os.path.isabs(text) else f" in {listed}. Name its folder with --image-folder"
        raise BadImage(f"there is no file {text[:200]}{place}")
    return path


def _fetched(url: str, limits: ImageLimits) -> bytes:
    from http.client import HTTPException
    from urllib import request
    from urllib.error import HTTPError

    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise BadImage("its URL is malformed") from error
    shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"[:200]  # the rest may hold a key
    if not limits.fetch:
        raise BadImage(f"{shown} is a URL, which is fetched only with --fetch-images")
    opener = request.OpenerDirector()  # the usual one would follow a redirect to FTP
    for handler in (
        *(request.ProxyHandler, request.HTTPHandler, request.HTTPSHandler, request.UnknownHandler),
        *(request.HTTPRedirectHandler, request.HTTPErrorProcessor, request.HTTPDefaultErrorHandler),
    ):
        opener.add_handler(handler())
    asking = {"User-Agent": f"tokenwin/{__version__}"}  # some hosts refuse Python's own
    data, deadline = bytearray(), time.monotonic() + 4 * _TIMEOUT
    try:
        with opener.open(request.Request(quote(url, _IN_URLS), headers=asking), timeout=_TIMEOUT) as reply:
            while len(data) <= MAX_BYTES and (piece := reply.read1(1 << 20)):
                data += piece
                if time.monotonic() > deadline:
                    raise TimeoutError
    except HTTPError as error:
        error.close()
        raise BadImage(f"{shown} answered with status {error.code}") from None
    except (OSError, HTTPException, ValueError) as error:  # whose own text may quote the URL
        raise BadImage(
            f"{shown} could not be fetched ({type(getattr(error, 'reason', error)).__name__})"
        ) from None
    return _within_limit(bytes(data), shown)


def _within_limit(data: bytes, name: str) -> bytes:
    if len(data) > MAX_BYTES:
        raise BadImage(f"{name[:200]} is over the limit of {MAX_BYTES >> 20} MB")
    return data
