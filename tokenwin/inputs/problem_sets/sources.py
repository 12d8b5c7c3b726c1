"""Resolve `dataset` into sources of rows: files, folders, Hugging Face data sets, or rows in memory."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tokenwin import files
from tokenwin.errors import InputError, gist, missing_extra, warn
from tokenwin.inputs.problem_sets import folders
from tokenwin.inputs.tables.cells import LazyRow
from tokenwin.inputs.tables.rows import InMemory, count_rows, is_table, lazy_rows
from tokenwin.run.problem import Problem

Dataset = files.PathLike | Iterable[files.PathLike | Problem | Mapping[str, Any]]

_NAME_CONFIG_SPLIT = re.compile(r"(.+?)(?::([^:@/\\]+))?(?:@([^:@/\\]+))?", re.DOTALL)
_HUB_NAME = re.compile(r"(?:\w[\w.-]*/)?\w[\w.-]*")
_SUFFIX = re.compile(r"\.[A-Za-z]{2,8}$")
_PATH_LIKE = re.compile(r"(?=.*[A-Za-z]{2})(?=.*(?:[/\\_@]|\.\w))[\w.~/\\:@*-]+")


class Name(str):
    """Text from a flag or a config file, which names a data set and is never a question."""


@dataclass(frozen=True)
class Source:
    name: str | None  # short, and distinct among those of a run; None for rows from Python
    title: str  # in full, for errors
    rows: Callable[[], Iterable[LazyRow]]  # may be called again
    size: Callable[[], int]
    folder: Path = Path()  # under which its images may lie


def sources(dataset: Dataset, columns: Collection[str]) -> list[Source]:
    """`columns` are names by which a row is recognised."""
    found = [
        _named(item, columns) if isinstance(item, str | os.PathLike) else _in_memory(item)
        for item in _data_sets(dataset)
    ]
    return found if len(found) == 1 else _distinct(found)


def local_paths(dataset: Dataset) -> list[Path]:
    """The files and folders that it names."""
    items = _data_sets(dataset, quietly=True)
    return [_parts(item)[0] for item in items if isinstance(item, str | os.PathLike)]


def _data_sets(dataset: Any, *, quietly: bool = False) -> list[Any]:
    """A list is either several data sets or the problems of one."""
    if isinstance(dataset, str | os.PathLike) or is_table(dataset):
        return [dataset]
    if isinstance(dataset, Mapping) and dataset and all(map(is_table, dataset.values())):
        raise InputError(f"The data set has splits: {', '.join(dataset)}. Give one, as in dataset['test'].")
    if isinstance(dataset, Mapping) or not isinstance(dataset, Iterable):
        raise InputError(
            f"The data set must be a file or a list of problems, not a {type(dataset).__name__}."
        )
    items = list(dataset)
    named = next((item for item in items if is_table(item) or _is_name(item)), None)
    if named is None:
        if not quietly and items and all(isinstance(i, str) and re.fullmatch(r"[\w-]+", i) for i in items):
            warn(f"No file is named {items[0]!r}, so the data set is taken as a list of questions.")
        return [items]
    for item in items:
        if not (is_table(item) or _is_name(item) or (isinstance(item, str) and len(item.split()) == 1)):
            raise InputError(
                f"The list mixes data sets, such as {named!r:.80}, with problems, such as {item!r:.80}. "
                'Give one kind. Write a question that looks like a path as {"question": ...}.'
            )
    return items


def _is_name(item: Any) -> bool:
    if isinstance(item, os.PathLike | Name):
        return True
    if not isinstance(item, str) or not 0 < len(item) < 1024 or "\n" in item:
        return False
    reads_as_path = folders.DATA_FILE.fullmatch(item) or _PATH_LIKE.fullmatch(item)
    return bool(reads_as_path) or os.path.exists(_parts(item)[0])


def _parts(name: files.PathLike) -> tuple[Path, str | None, str | None]:
    """Of `name:config@split`. A file that is really named so wins."""
    parts = _NAME_CONFIG_SPLIT.fullmatch(os.fspath(name))
    if parts is None or os.path.exists(files.expanded(name)):
        return files.expanded(name), None, None
    return files.expanded(parts[1]), parts[2], parts[3]


def _named(name: files.PathLike, columns: Collection[str]) -> Source:
    if not os.fspath(name).strip():
        raise InputError("The data set's name is empty. Name a file or a folder.")
    path, config, split = _parts(name)
    part = (f":{config}" if config else "") + (f"@{split}" if split else "")
    if isinstance(name, str) and _is_on_hub(name.removesuffix(part), bool(part)):
        source = _in_memory(from_hub(path.as_posix(), config, split), name)
        return replace(source, name=str(name), folder=_hub_folder(path.as_posix()))
    short = Path(os.path.abspath(files.existing(path))).name + part
    if part and not path.is_dir():
        raise InputError(f"{path} is one file, which has no configs or splits. Leave {part} out.")
    paths = folders.data_files(path, config, split) if path.is_dir() else [path]

    def rows() -> Iterator[LazyRow]:
        for file in paths:
            yield from lazy_rows(file, columns)

    if not all(map(os.path.isfile, paths)):  # a pipe can be read only once
        held = list(rows())
        return Source(short, str(path), lambda: held, lambda: len(held))
    folder = path if path.is_dir() else path.parent
    return Source(
        short, f"{path}{part}", rows, lambda: sum(count_rows(file, columns) for file in paths), folder
    )


def _hub_folder(name: str) -> Path:
    from huggingface_hub.constants import HF_HUB_CACHE

    return Path(HF_HUB_CACHE, "--".join(["datasets", *name.split("/")]))


def _is_on_hub(name: str, has_part: bool) -> bool:
    """Not anything that reads as a path, so that a slip in one fails at once."""
    if not _HUB_NAME.fullmatch(name) or _SUFFIX.search(name) or os.path.exists(name.partition("/")[0]):
        return False
    return has_part or "/" in name


def from_hub(name: str, config: str | None, split: str | None) -> Any:
    absent = f"{name} does not exist here{files.but_near(Path(name))}"
    try:
        import datasets
    except ImportError as error:
        what = f"{absent}, and reading it from the Hugging Face Hub"
        raise missing_extra(what, "datasets") from error
    try:
        found = datasets.load_dataset(name, config, split=split)
    except Exception as error:  # it raises its HTTP library's errors too
        raise InputError(
            f"{absent}, and the Hugging Face Hub did not supply it "
            f"({' '.join(str(error).split())[:400] or gist(error)}). Write it as name:config@split."
        ) from error
    if not isinstance(found, Mapping):
        return found
    return found[folders.choose(f"{name}:{config}" if config else name, "split", None, list(found))]


def _in_memory(table: Any, title: str = "The data set") -> Source:
    held = InMemory(table, title)
    return Source(None, title, held.rows, held.__len__)


def _distinct(found: list[Source]) -> list[Source]:
    """Clashing names gain as many of their folders as it takes, or else their place in the list."""
    names = [source.name or "table" for source in found]
    paths = [Path(os.path.abspath(source.title)).parts if source.name else ("table",) for source in found]
    for depth in range(2, max(map(len, paths))):
        names = [
            "/".join(path[-depth:])
            if any(n == name and p != path for n, p in zip(names, paths, strict=True))
            else name
            for name, path in zip(names, paths, strict=True)
        ]
    uses = Counter(names)
    return [
        replace(source, name=f"{name} #{i}" if uses[name] > 1 else name)
        for i, (source, name) in enumerate(zip(found, names, strict=True), start=1)
    ]
