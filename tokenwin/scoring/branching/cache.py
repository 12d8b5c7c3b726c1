"""Keep finished continuations until their run is saved, so that an interrupted call can resume."""

import contextlib
from pathlib import Path

import msgspec

from tokenwin.errors import TokenwinError, gist
from tokenwin.run.records import Branch


class Continuation(msgspec.Struct):
    branch: Branch
    text: str


class _Line(msgspec.Struct):
    request: str
    made: Continuation


class Cache:
    """Continuations, keyed by a digest of all that they depend on. With no path, they are kept in memory."""

    def __init__(self, path: Path | None = None) -> None:
        self._path, self._made = path, dict[str, Continuation]()
        for line in path.read_bytes().splitlines() if path and path.exists() else ():
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):  # a kill may have cut it
                found = msgspec.json.decode(line, type=_Line)
                self._made[found.request] = found.made

    def get(self, request: str) -> Continuation | None:
        return self._made.get(request)

    def add(self, request: str, made: Continuation) -> None:
        self._made[request] = made
        if self._path is None:
            return
        try:
            with self._path.open("ab") as file:
                file.write(b"\n" + msgspec.json.encode(_Line(request, made)))
        except OSError as error:
            raise TokenwinError(
                f"Could not write {self._path}: {gist(error)}. Fix that, and run the same command to resume."
            ) from error

    def clear(self) -> None:
        self._made.clear()
        if self._path:
            self._path.unlink(missing_ok=True)
