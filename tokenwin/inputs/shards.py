"""A folder of shards, as `score --shard` writes them, read as one run."""

from pathlib import Path

from tokenwin.errors import InputError, warn
from tokenwin.run.run import Run

_SUFFIXES = (".parquet", ".jsonl", ".gz")


def run_files(folder: Path) -> list[Path]:
    """A shard that is still being scored is there as its journal."""
    names = {path.name.removesuffix(".journal") for path in folder.iterdir() if not path.name.startswith(".")}
    found = sorted(folder / name for name in names if name.lower().endswith(_SUFFIXES))
    if not found:
        raise InputError(
            f"The folder {folder} holds no .parquet or .jsonl file. Name a run, or a folder of shards."
        )
    return found


def joined(parts: dict[Path, Run], folder: Path) -> Run:
    settings = {path: dict(run.provenance.get("settings") or {}) for path, run in parts.items()}
    shards = {path: str(its.pop("shard", None) or "0/1").split("/") for path, its in settings.items()}
    first = next(iter(parts))
    holder: dict[str, Path] = {}
    for path, (index, total) in shards.items():
        differs = [
            name
            for name in {**settings[first], **settings[path]}
            if settings[first].get(name) != settings[path].get(name)
        ]
        if differs or total != shards[first][1]:
            raise InputError(
                f"{first} and {path} are not shards of one run: they differ in "
                f"{(differs or ['their number of shards'])[0]}. Name one file, or keep each run in its own "
                "folder."
            )
        if holder.setdefault(index, path) != path:
            raise InputError(
                f"{holder[index]} and {path} hold the same rollouts. Name one file, or move the other away."
            )
    total = shards[first][1]
    for absent in (str(i) for i in range(int(total)) if str(i) not in holder):
        warn(f"Shard {absent}/{total} is absent from {folder}, so its rollouts are missing.")
    return Run(record for run in parts.values() for record in run._records)
