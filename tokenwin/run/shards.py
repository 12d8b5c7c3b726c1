"""A folder of shards, as `score --shard` writes them, read as one run."""

import json
from collections import Counter
from datetime import date
from pathlib import Path
from typing import Any

from tokenwin.errors import InputError, warn
from tokenwin.run.fingerprint import Fingerprint, Match, compare
from tokenwin.run.provenance import FUNCTION_DIGESTS, Provenance, day_of
from tokenwin.run.records import Detail, json_text
from tokenwin.run.run import Run

# The first kind that a folder has. A trainer's metrics or weights may lie beside its rollouts.
_SUFFIXES = ((".parquet", ".jsonl", ".gz"), (".pt",), (".json", ".csv"))


def run_files(folder: Path, *, only_runs: bool = False) -> list[Path]:
    """A shard that is still being scored is there as its journal."""
    names = {path.name.removesuffix(".journal") for path in folder.iterdir() if not path.name.startswith(".")}
    kinds = (sorted(folder / name for name in names if name.lower().endswith(kind)) for kind in _SUFFIXES)
    return next(kinds) if only_runs else next(filter(None, kinds), [])


def is_shard(run: Run) -> bool:
    return bool(run.contents.provenance.settings.shard)


def joined(parts: dict[Path, Run], folder: Path) -> Run:
    if not parts:
        raise InputError(f"The shards in {folder} are not finished, and hold no rollouts yet.")
    for absent in check(parts):
        warn(f"Shard {absent} is absent from {folder}, so its rollouts are missing.")
    first, days = next(iter(parts)), _days(parts)
    records = [record for run in parts.values() for record in run.contents.index]
    if is_shard(parts[first]):
        dates: dict[str, Any] = {}
        if len(set(days.values())) > 1:
            others = {
                str(r.problem): day
                for r in records
                if (day := day_of(r.read(Detail.LOGPROBS))) != days[first]
            }
            dates = {"template_date": days[first], "template_date_by_problem": others}
        provenance = _whole_provenance([run.contents.provenance.updated(**dates) for run in parts.values()])
        for record in records:
            record.provenance = provenance
    return Run(records)


def _days(parts: dict[Path, Run]) -> dict[Path, date | None]:
    return {path: day_of(run.contents.index[0].read(Detail.LOGPROBS)) for path, run in parts.items()}


def check(parts: dict[Path, Run]) -> list[str]:
    """Raises unless they are shards of one run. Returns the shards that are absent, such as 2/4."""
    settings = {path: run.provenance.get("settings") or {} for path, run in parts.items()}
    shards = {path: str(its.get("shard") or "0/1").partition("/")[::2] for path, its in settings.items()}
    first, days = next(iter(parts)), _days(parts)
    holder: dict[str, Path] = {}
    for path, (index, total) in shards.items():
        differs = _differing(settings[first], settings[path], days[first] == days[path])
        if differs or total != shards[first][1]:
            raise InputError(
                f"{first} and {path} are not shards of one run: they differ in "
                f"{(differs or ['their number of shards'])[0]}. Name one file, or keep each run in its own "
                "folder."
            )
        if path != first and not settings[path]:
            raise InputError(
                f"{first} and {path} are not shards of one run. Name one, or use `tokenwin compare`."
            )
        if holder.setdefault(index, path) != path:
            raise InputError(
                f"{holder[index]} and {path} hold the same rollouts. Name one file, or move the other away."
            )
    _check_models({path: run.contents.provenance for path, run in parts.items()})
    total = shards[first][1]
    return [f"{i}/{total}" for i in range(int(total)) if str(i) not in holder]


def _check_models(parts: dict[Path, Provenance]) -> None:
    """Compares each model with the first shard that describes it, since older shards have no fingerprints."""
    fingerprints: dict[str, tuple[Path, Fingerprint]] = {}
    dtypes: dict[str, tuple[Path, str]] = {}
    for path, part in parts.items():
        for model, dtype in part.dtypes().items():
            first, known_dtype = dtypes.setdefault(model, (path, dtype))
            if dtype != known_dtype:
                raise _other_model(first, path, f"{model}.dtype is {known_dtype} and {dtype}")
        for key, its in part.fingerprints.items():
            first, known = fingerprints.setdefault(key, (path, its))
            quieter, noisier = sorted((known, its), key=lambda fingerprint: fingerprint.noise)
            if compare(noisier, [quieter.logprobs]) is Match.OTHER:
                raise _other_model(first, path, f"the {key} had other weights")


def _other_model(first: Path, path: Path, how: str) -> InputError:
    return InputError(
        f"{first} and {path} are not shards of one run: {how}. "
        "Score one of them again with --overwrite, or name one file."
    )


def _differing(one: dict[str, Any], other: dict[str, Any], same_day: bool) -> list[str]:
    own = {"shard"} if same_day else {"shard", "prompts_digest"}  # a template may print the date
    if "problems_digest" in one and "rollouts_digest" in one | other:
        own |= {"rollouts_digest", "prompts_digest"}  # a shard that was scored again digests only its part
    own |= {name for name in FUNCTION_DIGESTS if not all(name in json_text(its) for its in (one, other))}
    one, other = (
        json.loads(json_text(its), object_hook=lambda found: {k: v for k, v in found.items() if k not in own})
        for its in (one, other)
    )
    return [name for name in one | other if one.get(name) != other.get(name)]


def _whole_provenance(parts: list[Provenance]) -> str:
    """The joined run's provenance. It must not pass for a shard if it is saved or scored again."""
    return (
        parts[0]
        .updated(
            settings=parts[0].as_dict()["settings"] | {"shard": None},
            noise_floor=max(
                (part.noise_floor for part in parts if part.noise_floor is not None), default=None
            ),
            fingerprints={key: its for part in reversed(parts) for key, its in part.fingerprints.items()},
            unsampled=sum((Counter(part.unsampled) for part in parts), Counter[str]()),
        )
        .text
    )
