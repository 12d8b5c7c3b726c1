"""The data files of a folder, for one config and one split."""

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenwin.errors import InputError, gist, warn

DATA_FILE = re.compile(r".+\.(?:jsonl?|ndjson|parquet|pq|arrow|csv|tsv)(?:\.gz)?", re.IGNORECASE)

_BOOKKEEPING = re.compile(r"(?:state|dataset_infos?|dataset_dict)\.json|cache-\w+\.arrow|[._].*|~\$.*")
_OTHER_DATA = (".xlsx", ".xls", ".zip", ".zst", ".xz", ".bz2")
_SPLIT = re.compile(r"(?<![a-z])(?:train(?:ing)?|test|validation|valid|val|dev|eval)(?![a-z])")
_SHARD = re.compile(r"(.+)-\d{5}-of-\d{5}.*")
_UNNAMED = "default"


@dataclass(frozen=True)
class _File:
    path: Path
    config: str
    split: str


def data_files(folder: Path, config: str | None, split: str | None) -> list[Path]:
    """In natural order, so that part-2 comes before part-10."""
    paths = sorted(_walk(folder), key=lambda path: _natural(path.relative_to(folder).as_posix()))
    found = _by_card(folder, paths) or [_by_name(folder, path) for path in paths]
    if not found:
        raise InputError(f"{folder} holds no JSONL, JSON, Parquet, Arrow or CSV file. Check the path.")
    name = str(folder)
    config = choose(name, "config", config, [file.config for file in found])
    name += f":{config}" if any(file.config != config for file in found) else ""
    found = [file for file in found if file.config == config]
    split = choose(name, "split", split, [file.split for file in found])
    return [file.path for file in found if file.split == split]


def choose(name: str, kind: str, asked: str | None, present: Sequence[str]) -> str:
    """The config or split to read. Several are never mixed, or picked from, unasked."""
    options = list(dict.fromkeys(present))
    if asked in options or (asked is None and len(options) == 1):
        return asked or options[0]
    wrong = f"has no {kind} {asked!r}. It has" if asked else f"has several {kind}s"
    raise InputError(
        f"{name} {wrong}: {', '.join(options[:30])}. "
        f"Choose one, as in {name}{'@' if kind == 'split' else ':'}{options[0]}"
    )


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__"))]
        for name in names:
            if _BOOKKEEPING.fullmatch(name):
                continue
            if DATA_FILE.fullmatch(name):
                yield Path(parent, name)
            elif name.lower().endswith(_OTHER_DATA):
                warn(f"{Path(parent, name)} is left out. To read it, unpack it or save it as CSV.")


def _natural(name: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]


def _by_name(folder: Path, path: Path) -> _File:
    """A subfolder is a config, unless it is named as a split or `save_to_disk` made it for one."""
    parents = list(path.relative_to(folder).parts[:-1])
    split = next((name for name in parents if _SPLIT.fullmatch(name.lower())), None)
    if parents and (path.parent.parent / "dataset_dict.json").exists():
        split = parents[-1]
    if split:
        parents.remove(split)
    elif (shard := _SHARD.fullmatch(path.name)) and shard[1] != "data":
        split = shard[1]
    elif word := _SPLIT.search(path.name.lower()):
        split = word[0]
    return _File(path, "-".join(parents) or _UNNAMED, split or _UNNAMED)


def _by_card(folder: Path, paths: list[Path]) -> list[_File]:
    """A copy of a Hub repository lists its configs and splits at the top of its README."""
    if not (card := folder / "README.md").is_file():
        return []
    from huggingface_hub import metadata_load

    try:
        return [
            _File(path, str(config["config_name"]), split)
            for config in (metadata_load(card) or {}).get("configs") or []
            for split, pattern in _patterns(config.get("data_files") or [])
            for path in paths
            if fnmatch.fnmatch(path.relative_to(folder).as_posix(), pattern.removeprefix("./"))
        ]
    except Exception as error:  # of YAML, or of any shape that the card should not have
        raise InputError(
            f"The header of {card} cannot be read ({gist(error)}). Give the data files' own paths instead "
            "of the folder."
        ) from error


def _patterns(listed: Any) -> Iterator[tuple[str, str]]:
    for entry in listed if isinstance(listed, list) else [listed]:
        split, paths = ("train", entry) if isinstance(entry, str) else (entry["split"], entry["path"])
        yield from ((str(split), path) for path in ([paths] if isinstance(paths, str) else paths))
