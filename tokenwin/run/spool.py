"""Keep images in a temporary file, since those of one run may be larger than memory."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import IO

from tokenwin.errors import TokenwinError, gist
from tokenwin.text.pictures import Picture

_FILE_BYTES = 256 << 20  # a file is freed only with the last of its images, so a new one is begun here


class OpenFile:
    """Read in pieces, from any thread. It stays open as long as anything may still read from it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, threading.Lock()
        self.size = 0
        weakref.finalize(self, file.close)

    def read(self, offset: int, size: int) -> bytes:
        if hasattr(os, "pread"):  # a forked process shares the file's position
            return os.pread(self._file.fileno(), size, offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)

    def append(self, data: bytes) -> int:
        with self._lock:
            offset, rest = self._file.seek(self.size), memoryview(data)
            while rest:
                rest = rest[self._file.write(rest) :]
            self.size += len(data)
            return offset


_FILES: weakref.WeakValueDictionary[int, OpenFile] = weakref.WeakValueDictionary()  # the latest, by process
_PICTURES: weakref.WeakValueDictionary[str, Picture] = weakref.WeakValueDictionary()


def spooled(data: bytes) -> Callable[[], bytes]:
    """Writes the bytes to the temporary file, and returns a function that reads them back."""
    try:
        file = _FILES.get(os.getpid())
        if file is None or file.size > _FILE_BYTES:
            handle = tempfile.TemporaryFile(buffering=0, prefix="tokenwin-")  # noqa: SIM115
            file = _FILES[os.getpid()] = OpenFile(handle)
        return partial(file.read, file.append(data), len(data))
    except OSError as error:
        raise TokenwinError(
            f"Images are kept in a temporary file, which could not be written: {gist(error)}. "
            "Set TMPDIR to a folder with more room."
        ) from error


def spooled_picture(png: bytes) -> Picture:
    picture = Picture.of(png)
    if known := _PICTURES.get(picture.digest):
        return known
    picture.png = spooled(png)
    _PICTURES[picture.digest] = picture
    return picture


def in_spool(digest: str) -> Picture | None:
    return _PICTURES.get(digest)
