"""Reading text files as people save them, and writing files without ever harming an existing one."""

import difflib
import gzip
import io
import json
import os
import re
import secrets
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from tokenwin.errors import InputError, TokenwinError, gist

PathLike = str | os.PathLike[str]
Lines = Iterator[tuple[int, bytes]]  # numbered from 1, as UTF-8, each ending in "\n" on any system

MAX_LINE_BYTES = 1 << 30
MAX_TEXT_BYTES = 1 << 20
MAX_EXPANSION = 500  # text shrinks 3 to 10 times, and one row repeated throughout about 250 times
FREE_EXPANSION_BYTES = 1 << 26
_LEAST_LINE_BYTES = 16  # what a line counts as, since empty ones take long to read too
GZIP_MAGIC = b"\x1f\x8b"


class CutShort(InputError):
    """A gzip stream ends early. Every whole line before the cut has been given."""


def is_database_address(path: PathLike) -> bool:
    """Also once a `Path` has dropped one of its slashes."""
    return re.match(r"\s*mongodb(\+srv)?:/", str(path), re.I) is not None


def refuse_database_address(path: PathLike) -> None:
    """Or its password would become the name of a folder."""
    if is_database_address(path):
        raise InputError("A MongoDB address can only name rollouts to read. Name a file here.")


def expanded(path: PathLike) -> Path:
    """`Path`'s own `expanduser`, `exists` and `is_dir` raise on odd names. Those of `os.path` do not."""
    refuse_database_address(path)
    return Path(os.path.expanduser(path))


def existing(path: PathLike) -> Path:
    found = expanded(path)
    if not os.path.exists(found):
        raise InputError(
            f"{found} does not exist{but_near(found)}. Check the path; the current folder is {Path.cwd()}."
        )
    return found


def near_match(path: Path) -> Path | None:
    """A path that exists, and that this one may be a slip for."""
    found = Path()
    for part in path.parts:
        if not os.path.exists(found / part):
            try:
                names = {name.lower(): name for name in os.listdir(found)}
            except (OSError, ValueError):
                return None
            if not (close := difflib.get_close_matches(part.lower(), names, 1, 0.7)):
                return None
            part = names[close[0]]
        found /= part
    return None if found == path else found


def but_near(path: Path) -> str:
    """To follow the words that `path` does not exist."""
    return f" (did you mean {near}?)" if (near := near_match(path)) else ""


def followed(path: Path) -> Path:
    return Path(os.path.realpath(path)) if os.path.islink(path) else path


@contextmanager
def reading(path: Path) -> Iterator["io.BufferedReader[Any]"]:
    try:
        with io.BufferedReader(io.FileIO(path), 1 << 20) as file:
            yield file
    except EOFError as error:
        raise CutShort(f"Cannot read {path}: {gist(error)}.") from error
    except (OSError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {gist(error)}.") from error


def first_bytes(path: Path, n: int) -> bytes:
    with reading(path) as file:
        return file.read(n)


@contextmanager
def unzipped(path: Path) -> Iterator["io.BufferedReader[Any]"]:
    """The file's content, through gzip if it needs that. Only peek at it, since a pipe cannot go back."""
    with reading(path) as file:
        if not file.peek(2).startswith(GZIP_MAGIC):
            yield file
            return
        with io.BufferedReader(_Gunzipped(file, path), 1 << 16) as content:
            yield content


def lines(path: Path) -> Lines:
    """The lines that are not blank, through gzip if the file needs that."""
    with unzipped(path) as file:
        yield from not_blank(lines_of(file, path, MAX_LINE_BYTES))


def not_blank(lines: Lines) -> Lines:
    return ((number, line) for number, line in lines if line and not line.isspace())


def lines_of(file: "io.BufferedReader[Any]", path: Path, limit: int) -> Lines:
    """The one place where a file's encoding is read. A parser finds any bytes that are not UTF-8."""
    number = 0
    with io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), errors="surrogateescape") as text:
        try:
            for number, line in enumerate(iter(partial(text.readline, limit), ""), start=1):
                if len(line) >= limit:
                    raise InputError(
                        f"{path}, line {number} is over the limit of {limit >> 20:,} MB. "
                        "Save it as JSONL, with one record per line."
                    )
                # A byte-order mark may be on any line, as files get joined.
                yield number, line.removeprefix("\ufeff").encode(errors="surrogateescape")
        except UnicodeError as error:
            raise InputError(f"{path} is not valid UTF-8 or UTF-16 text. Save it as UTF-8.") from error
        except EOFError as error:
            raise CutShort(f"{path} is cut off after line {number}.") from error


def check_expansion(path: Path, packed: int, unpacked: int) -> None:
    """A ratio, since honest files are of any size."""
    if unpacked > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * packed):
        raise InputError(
            f"{path} expands to over {MAX_EXPANSION} times its size, which real data does not. "
            "If you trust it, save it without compression."
        )


def text(path: Path) -> str:
    """A small file that people edit, such as a template."""
    data = bytearray()
    with reading(path) as file:
        for _, line in lines_of(file, path, MAX_LINE_BYTES):
            data += line
            if len(data) > MAX_TEXT_BYTES:
                raise InputError(
                    f"{path} is over 1 MB, too large for a template or a config. Check the path."
                )
    try:
        return data.decode()
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


class _Counted(io.RawIOBase):
    """Knows how much was read, which a pipe cannot tell."""

    def __init__(self, file: "io.BufferedReader[Any]") -> None:
        self.file, self.n_bytes = file, 0

    def readinto(self, buffer: Any) -> int:
        self.n_bytes += (n := self.file.readinto(buffer))
        return n


class _Gunzipped(gzip.GzipFile):
    def __init__(self, file: "io.BufferedReader[Any]", path: Path) -> None:
        self._packed, self._path = _Counted(file), path
        self._n_bytes = self._n_lines = 0
        super().__init__(fileobj=self._packed, mode="rb")

    def readinto(self, buffer: Any) -> int:
        # The default fills the whole buffer or fails, and so loses whole lines before a cut.
        self._n_bytes += (n := self.readinto1(buffer))
        self._n_lines += bytes(buffer[:n]).count(b"\n")
        size = max(self._n_bytes, _LEAST_LINE_BYTES * self._n_lines)
        check_expansion(self._path, self._packed.n_bytes, size)
        return n


def check_writable(path: Path) -> None:
    """Fail now, not after the work that the file is to hold."""
    if os.path.isdir(path):
        raise InputError(f"The output {path} is a folder. Name a file inside it.")
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"The output {path} is not an ordinary file. Choose another output.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        remove_dead_drafts(followed(path))
        with _draft(followed(path)):
            pass
    except OSError as error:
        raise InputError(f"Cannot write {path}: {gist(error)}. Choose another output.") from error


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file that appears whole, by rename, or not at all."""
    check_writable(path)
    target = path.resolve()  # keep a symbolic link a link
    try:
        with _draft(target) as draft:
            with draft.open("wb") as file:
                with suppress(OSError):  # a private file stays private
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
    except OSError as error:
        raise TokenwinError(f"Could not write {path}: {gist(error)}. Fix that and try again.") from error


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold an output against other processes, by whichever of its names they know it."""
    import filelock

    target = followed(path)
    lock_path = target.with_name(target.name + ".lock")
    lock = filelock.FileLock(lock_path, thread_local=False)
    with ExitStack() as stack:
        try:
            stack.enter_context(lock.acquire(timeout=0))
            stack.callback(_remove, lock_path)
            with suppress(FileNotFoundError, PermissionError):  # a hard link has a lock file of its own
                if os.stat(target).st_nlink > 1:
                    stack.enter_context(_held(target))
        except (filelock.Timeout, BlockingIOError):
            raise InputError(
                f"Another process is writing {path}. Wait for it, or choose another --output."
            ) from None
        except OSError as error:
            raise TokenwinError(
                f"Cannot lock {lock_path}: {gist(error)}. Choose another --output."
            ) from error
        yield


@contextmanager
def _draft(path: Path) -> Iterator[Path]:
    """A hidden file beside `path`. It is locked, which tells it from one that a killed process left."""
    while True:
        draft = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.tmp")
        draft.touch()
        with ExitStack() as stack:
            stack.callback(_remove, draft)
            try:
                stack.enter_context(_held(draft))
            except (BlockingIOError, FileNotFoundError):
                continue  # another process took it for dead in that moment
            if os.path.exists(draft):
                yield draft
                return


def remove_dead_drafts(path: Path) -> None:
    pattern = re.compile(re.escape(f".{path.name[:50]}.") + r"[0-9a-f]{8}\.tmp")
    with suppress(OSError):  # a folder may be writable and not readable
        for draft in map(path.with_name, filter(pattern.fullmatch, os.listdir(path.parent))):
            with suppress(OSError), _held(draft) as is_ours:
                if is_ours or sys.platform == "win32":  # which refuses to remove an open file
                    draft.unlink()


@contextmanager
def _held(path: Path) -> Iterator[bool]:
    """Lock the file itself, or raise BlockingIOError. False where the file system has no locks."""
    if sys.platform == "win32":
        yield False
        return
    import fcntl

    with path.open("r+b") as file:
        is_ours = True
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:
            is_ours = False
        yield is_ours


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
