"""Reading text files as people save them, and writing files without ever harming an existing one."""

import codecs
import gzip
import io
import os
import secrets
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from tokenwin.errors import InputError, TokenwinError, gist

PathLike = str | os.PathLike[str]

MAX_LINE_BYTES = 1 << 30


def existing(path: PathLike) -> Path:
    found = Path(path).expanduser()
    if not found.exists():
        raise InputError(f"{found} does not exist. Check the path; the current folder is {Path.cwd()}.")
    return found


@contextmanager
def reading(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb", buffering=1 << 20) as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {gist(error)}.") from error


def first_bytes(path: Path, n: int) -> bytes:
    with reading(path) as file:
        return file.read(n)


def lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """The non-blank lines as UTF-8, numbered from 1. Undoes gzip, a byte-order mark and UTF-16."""
    gzipped = first_bytes(path, 2) == b"\x1f\x8b"
    with ExitStack() as stack:
        file = stack.enter_context(reading(path))
        if gzipped:
            file = stack.enter_context(io.BufferedReader(gzip.GzipFile(fileobj=file), 1 << 16))
        for number, line in enumerate(_utf8_lines(file, path), start=1):
            if len(line) >= MAX_LINE_BYTES:
                raise InputError(f"{path}, line {number} is over 1 GB. JSONL holds one record per line.")
            if line and not line.isspace():
                yield number, line


def _utf8_lines(file: IO[bytes], path: Path) -> Iterator[bytes]:
    start = file.read(3)
    file.seek(len(codecs.BOM_UTF8) if start == codecs.BOM_UTF8 else 0)
    if start[:2] not in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        yield from iter(lambda: file.readline(MAX_LINE_BYTES), b"")
        return
    with io.TextIOWrapper(file, encoding="utf-16") as text:
        try:
            yield from iter(lambda: text.readline(MAX_LINE_BYTES).encode(), b"")
        except UnicodeError as error:
            raise InputError(f"{path} starts as UTF-16 but is not. Save it as UTF-8.") from error


def check_writable(path: Path) -> None:
    """Fail now, not after the work that the file is to hold."""
    if path.is_dir():
        raise InputError(f"The output {path} is a folder. Name a file inside it.")
    if path.exists() and not path.is_file():
        raise InputError(f"The output {path} is not an ordinary file. Name another.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        probe = _beside(path)
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {gist(error)}. Choose another output.") from error


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file that appears whole, by rename, or not at all."""
    check_writable(path)
    target = path.resolve()  # keep a symbolic link a link
    draft = _beside(target)
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise TokenwinError(f"Could not write {path}: {gist(error)}. Mend that and try again.") from error
    finally:
        draft.unlink(missing_ok=True)


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name[:200]}.{secrets.token_hex(4)}.tmp")
