"""Which of a row's values are images, and which of those the student is shown."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from tokenwin.errors import count
from tokenwin.inputs.images.preparing import count_markers, listed, with_markers
from tokenwin.inputs.images.sources import has_magic, inside, is_base64, is_pillow, is_url, source_of
from tokenwin.inputs.rows.row import Cell, Row
from tokenwin.inputs.tables.cells import parsed_cell
from tokenwin.run.problem import Problem, UnreadImage
from tokenwin.text.pictures import MARKER, Picture

_ALWAYS = ("image_url", "image_urls", "image_path", "image_paths", "image_file", "image_base64")
_OWN = ("decoded_image", "images", "image", "imgs", "img", *_ALWAYS)
_TEACHERS = re.compile(r"teacher|bbox|crop|privileged", re.IGNORECASE)
_OF_IMAGES = re.compile(r"image|img|crop|picture|photo|figure|screenshot", re.IGNORECASE)
# Also kinds that are not read, so that such a problem fails and is not asked without its image.
_SUFFIX = re.compile(
    r"\.(?:png|jpe?g|jfif|webp|gif|bmp|tiff?|svg|heic|avif|eps|ppm|jp2|dcm)\Z", re.IGNORECASE
)
_ENCODED = re.compile(r"[A-Za-z0-9+/=\r\n]{256}")
_OF_A_PART = {"type", "bytes", "path", "image", "image_url", "url", "detail", "min_pixels", "max_pixels"}
_LONGEST_PATH, _SHORTEST_BASE64 = 4096, 40
_NUMBERS = {int, float, bool, type(None)}
_NOT_HELD = UnreadImage(
    "The prompt had an image, but the row does not hold it. For a log, --dataset supplies it."
)
_EMPTY_COLUMN = UnreadImage(f"The prompt has {MARKER}, but the row's column of images is empty.")


def with_images(problem: Problem, in_chat: Sequence[Any], row: Row, folder: Path, *, spool: bool) -> Problem:
    """Moves images out of the metadata. `in_chat` has the messages' own image, or None, for each marker."""
    if not (in_chat or _may_have_images(problem)):
        return problem
    metadata, n_markers = dict(problem.metadata), count_markers(problem)
    own: list[Any] = []
    columns: dict[str, list[Any]] = {}
    cells = list(row.find_all(*_OWN))
    if not cells and isinstance(metadata.get("images"), list):  # from inside a column called metadata
        cells = [Cell("images", metadata["images"])]
    for cell in cells:
        if images := _of_own_column(cell, row, n_markers):
            metadata.pop(cell.name, None)
            own = own or images  # a set may have both the images and their files' names
    if own or n_markers:
        metadata = _without_images(metadata, "", columns, row)
        # A log keeps its metadata whole, as well as by its parts.
        columns = {name: held for name, held in columns.items() if name not in _copies(problem.metadata)}
    elif names := [name for name, value in metadata.items() if _holds_images(name, value, row)]:
        columns = {name: listed(parsed_cell(metadata.pop(name), row.where)) for name in names}
    if not (own or columns or in_chat or n_markers):
        return problem

    wanted = sum(image is None for image in in_chat) if in_chat else n_markers
    if wanted and not own:
        own = _of_another_column(wanted, metadata, columns, row)
    if in_chat and (not wanted or not own or len(own) == wanted):
        rest = iter(own)
        own = [next(rest, _NOT_HELD) if image is None else image for image in in_chat]
    elif in_chat:
        own = [UnreadImage(f"The row has {count(len(own), 'image')}, but its chat needs {wanted}.")]
    for name in () if own else columns:
        if not _TEACHERS.search(name):
            row.note(
                f"The student is not shown the images in {name!r}. To show them, rename that column to "
                "'images'."
            )

    def sources(images: list[Any]) -> list[Any]:
        return [source_of(image, folder, spool=spool) for image in images]

    columns = {name: sources(images) for name, images in columns.items()}
    return with_markers(replace(problem, metadata=metadata, images=sources(own), image_columns=columns))


def _may_have_images(problem: Problem) -> bool:
    """A quick test, so that text problems are not slowed down."""
    for message in problem.messages:
        if MARKER in message["content"]:
            return True
    for value in problem.metadata.values():
        if type(value) not in _NUMBERS and _is_embedded(value[0] if type(value) is list and value else value):
            return True
    return _names_images(tuple(problem.metadata))


@lru_cache(256)
def _names_images(names: tuple[str, ...]) -> bool:
    return any(_OF_IMAGES.search(str(name)) for name in names)


def _copies(metadata: Mapping[str, Any]) -> set[str]:
    return {f"metadata.{name}" for name in metadata}


def _of_own_column(cell: Cell, row: Row, n_markers: int) -> list[Any]:
    """Empty if it holds something else, such as the name of a Docker image."""
    value = row.parsed(cell)
    items = [item for item in listed(value) if item is not None]

    def is_image(item: Any) -> bool:
        if isinstance(item, Mapping):
            return "bytes" in item or is_image(inside(item))
        if not isinstance(item, str):
            return isinstance(item, bytes | bytearray | os.PathLike | UnreadImage) or _is_embedded(item)
        is_surely = cell.name.lower() in _ALWAYS or (n_markers > 0 and isinstance(value, list))
        return is_surely or is_url(item) or _is_link(item) or is_base64(item) or bool(_ENCODED.match(item))

    if any(map(is_image, items)):
        return items
    if n_markers and items:
        row.note(f"The column {cell.name!r} holds no image, so {MARKER} in the prompt is only text.")
    return []


def _of_another_column(
    wanted: int, metadata: dict[str, Any], columns: dict[str, list[Any]], row: Row
) -> list[Any]:
    """slime's column may have any name. Markers with no image anywhere are only text."""
    if fitting := [name for name in columns if not _TEACHERS.search(name)]:
        if len(fitting) > 1:
            names = " or ".join(map(repr, fitting))
            return [UnreadImage(f"The prompt's image may be in {names}. Rename the right one to 'images'.")]
        return columns.pop(fitting[0])
    paths = [name for name, value in metadata.items() if listed(value) and all(map(_is_link, listed(value)))]
    if len(paths) == 1 and len(listed(metadata[paths[0]])) == wanted:
        return listed(metadata.pop(paths[0]))
    is_empty = any(row.has(name) for name in _OWN) and not any(c.value != [None] for c in row.find_all(*_OWN))
    return [_EMPTY_COLUMN] if is_empty else []


def _without_images(value: Any, name: str, found: dict[str, list[Any]], row: Row) -> Any:
    """Images at any depth move to `found`, under their dotted paths."""
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        return list(_without_images(dict(enumerate(value)), name, found, row).values())
    if not isinstance(value, Mapping):
        return value
    kept = {}
    for key, inner in value.items():
        path = f"{name}.{key}" if name else str(key)
        if _holds_images(path, inner, row):
            found[path] = listed(parsed_cell(inner, row.where))
        else:
            kept[key] = _without_images(inner, path, found, row)
    return kept


def _holds_images(name: str, value: Any, row: Row) -> bool:
    """A path counts only under a name that says so: a coding task may well list a file called logo.png."""
    if value is None or isinstance(value, int | float):
        return False
    if not _OF_IMAGES.search(str(name)):
        return _is_embedded(value[0] if isinstance(value, list) and value else value)
    items = listed(parsed_cell(value, row.where))
    return bool(items) and (_is_embedded(items[0]) or _is_link(items[0]))


def _is_embedded(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) > _SHORTEST_BASE64 and is_base64(value)
    if isinstance(value, bytes):
        return has_magic(value)
    if isinstance(value, dict):
        if not value.keys() <= _OF_A_PART:
            return False
        if value.keys() == {"bytes", "path"}:  # Hugging Face's, also for sound
            return _is_embedded(value["bytes"]) or _is_link(value["path"])
        return _is_embedded(inside(value))
    return is_pillow(value) or isinstance(value, Picture)


def _is_link(value: Any) -> bool:
    if isinstance(value, Mapping):
        return value.keys() <= _OF_A_PART and _is_link(inside(value))
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or len(text) > _LONGEST_PATH or "\n" in text.strip():
        return False
    return _SUFFIX.search(text.partition("?")[0] if is_url(text) else text.strip()) is not None
