"""A row of a problem set or a log, whose columns are found however they are written, and by dotted paths."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from tokenwin.errors import InputError, count, warn
from tokenwin.inputs.tables.cells import TextCells, is_chat, parsed_cell

_MEDIA = ("video", "videos", "audio", "audios")


@dataclass(frozen=True)
class Cell:
    name: str  # as the row spells it
    value: Any


class Notes:
    """Collects warnings about a file. Each is given once, at the end, with where it first applied."""

    def __init__(self) -> None:
        self._notes: dict[str, tuple[str, int]] = {}

    def add(self, what: str, where: str = "") -> None:
        first, times = self._notes.get(what, (where, 0))
        self._notes[what] = first, times + 1

    def leave_out(self, said: set[str]) -> None:
        """Drops the notes that were `said` of earlier files, and adds the others to `said`."""
        self._notes = {what: where for what, where in self._notes.items() if what not in said}
        said.update(self._notes)

    def warn(self, title: str) -> None:
        for what, (first, times) in self._notes.items():
            more = f" and {count(times - 1, 'other')}" if times > 1 else ""
            warn(f"{title}: {what}" + (f" See {first.removeprefix(f'{title}, ')}{more}." if first else ""))


class Row:
    def __init__(self, where: str, values: Any, notes: Notes, path: Path | None = None) -> None:
        values = {"messages": values} if is_chat(values) else values
        if not isinstance(values, Mapping):
            raise InputError(
                f'{where} is not an object with columns, such as {{"question": "What is 2 + 2?"}}.'
            )
        self.where, self.values, self.notes, self.path = where, values, notes, path
        self.delimiter = values.delimiter if isinstance(values, TextCells) else None  # only a CSV has one
        self._columns = tuple(values)
        self._taken: set[str] = set()
        if media := self.find(*_MEDIA):
            raise not_text(f"video or sound, in {media.name!r}", where)

    def has(self, *names: str) -> bool:
        """All of these columns, even if they are empty."""
        return len(_present(self._columns, names)) == len(names)

    def find(self, *names: str, even_empty: bool = False) -> Cell | None:
        """The first that has a value. 0 is a value; null, NaN, "" and [] are not."""
        return next(self.find_all(*names, even_empty=even_empty), None)

    def find_all(self, *names: str, even_empty: bool = False) -> Iterator[Cell]:
        for key, inside in _present(self._columns, names):
            cell = self._nested(Cell(str(key), self.values[key]), inside)
            if _is_filled(cell.value) or (even_empty and cell.value is not None):
                yield cell

    def take(self, *names: str) -> Cell | None:
        """As `find`, and that column is left out of the metadata."""
        if cell := self.find(*names):
            self.drop(cell.name)
        return cell

    def drop(self, *names: str) -> None:
        self._taken.update(names)

    def holding(self, values: Mapping[str, Any]) -> "Row":
        """Other values at the same place."""
        row = Row(self.where, values, self.notes, self.path)
        row.delimiter = self.delimiter
        return row

    def parsed(self, cell: Cell | None) -> Any:
        """Its value, or the list or object that its text spells."""
        return cell and parsed_cell(cell.value, self.where)

    def metadata(self) -> dict[str, Any]:
        """The columns that were not taken, with those inside a column called metadata."""
        rest = {str(name): value for name, value in self.values.items() if str(name) not in self._taken}
        if isinstance(inner := parsed_cell(rest.get("metadata"), self.where), Mapping):
            del rest["metadata"]
            rest.update(inner)
        return rest

    def note(self, what: str) -> None:
        self.notes.add(what, self.where)

    def note_unused(self, cell: Cell) -> None:
        self.note(
            f"The column {cell.name!r} is not put into the prompt. To include it, build the question with "
            "--prompt-template."
        )

    def _nested(self, cell: Cell, path: tuple[str, ...]) -> Cell:
        for part in path:
            value = self.parsed(cell)
            value = {str(i): item for i, item in enumerate(value)} if isinstance(value, list) else value
            found = _present(tuple(value), (part,)) if isinstance(value, Mapping) else []
            cell = Cell(f"{cell.name}.{found[0][0]}", value[found[0][0]]) if found else Cell(part, None)
        return cell


def not_text(what: str, where: str) -> InputError:
    """Given only the text, a model would be asked another question."""
    return InputError(
        f"{where} holds {what}, and only text and images can be scored. "
        "Remove such rows, or rename a column that holds something else."
    )


def _is_filled(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip() not in ("", "[]")
    if hasattr(value, "getbands"):  # Pillow would decode an image to compare it
        return True
    return value is not None and value == value and value != []


@lru_cache(4096)
def _present(columns: tuple[Any, ...], names: tuple[str, ...]) -> list[tuple[Any, tuple[str, ...]]]:
    """The column of each name that has one, and the path within it. A file's rows mostly ask the same."""
    known = {_bare(key): key for key in columns} | {key: key for key in columns}
    paths = (path for name in names for path in dict.fromkeys([(name,), tuple(name.split("."))]))
    found = ((known.get(path[0], known.get(_bare(path[0]))), path[1:]) for path in paths)
    return [(key, inside) for key, inside in found if key is not None]


def _bare(name: Any) -> str:
    """Finish Reason, finishReason and finish_reason are one name."""
    return re.sub(r"(?<=\w)[ _-](?=[^\W_])", "", str(name).strip().lower())
