"""The output of a run: claim it, go on from what it holds, and write it at the end."""

import contextlib
import functools
import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from tokenwin.errors import InputError, TokenwinError, count, gist
from tokenwin.inputs.problem_sets.sources import local_paths
from tokenwin.run import store
from tokenwin.run.journal import Journal, journal_path
from tokenwin.run.records import Rollout, json_text, teacher_samples_by_problem
from tokenwin.scoring.options import Options
from tokenwin.scoring.output.progress import note
from tokenwin.scoring.output.tally import Tally, by_kind
from tokenwin.scoring.planning.plan import Plan
from tokenwin.scoring.planning.probes import probe
from tokenwin.text.arrays import Ints


@contextlib.contextmanager
def claimed(path: Path, options: Options) -> Iterator[None]:
    """Hold `path` against other processes, having checked that it can be written and is ours to write."""
    new_folders = [folder for folder in path.parents if not os.path.exists(folder)]
    try:
        store.check_output(path)
        for dataset in [] if options.dataset is None else local_paths(options.dataset):
            if _is_same_file(path, dataset):
                raise InputError(f"The output {path} is the data set itself. Choose another --output.")
            if any(_is_same_file(folder, dataset) for folder in path.resolve().parents):
                raise InputError(
                    f"The output {path} is inside the data set {dataset}, and would be read as part of it. "
                    "Choose another --output."
                )
        if _is_same_file(path, options.rollouts) and (options.max_problems or options.shard):
            raise InputError(f"A part of the rollouts would replace all of {path}. Choose another --output.")
        if not options.overwrite:
            _stored_provenance(path)
        with _locked(path):
            yield
    finally:
        for folder in new_folders:
            with contextlib.suppress(OSError):  # it stays if anything was written there
                folder.rmdir()


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    lock_path = path.with_name(path.name + ".lock")
    lock = filelock.FileLock(lock_path, thread_local=False)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(
            f"Another process is writing {path}. Wait for it, or choose another --output."
        ) from None
    except OSError as error:
        raise TokenwinError(f"Cannot lock {lock_path}: {gist(error)}. Choose another --output.") from error
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            lock_path.unlink()
        lock.release()


def output_path(options: Options, default: Path) -> Path:
    """With --shard, an output that is not a run file is a folder, which every shard can be given."""
    path = Path(options.output or default)
    if options.shard and (options.output is None or not store.has_run_suffix(path) or path.is_dir()):
        index, shards = options.shard_of
        return (
            path if options.output else path.with_suffix("")
        ) / f"shard-{index:0{len(str(shards))}}-of-{shards}.parquet"
    return path


def check_settings(path: Path, journal: Journal, plan: Plan) -> None:
    """Refuse to touch work that was done with other settings."""
    if plan.options.overwrite:
        return
    for holder, provenance in (
        (path, _earlier_output(path, plan)),
        (journal.path, journal.provenance if journal else None),
    ):
        if provenance is not None and (changes := _changes(provenance, plan)):
            adding = f" To add scores to it, give it as --rollouts {path} too." if plan.given else ""
            raise InputError(
                f"{holder} holds a run with other settings: {'; '.join(changes[:5])}. "
                f"Choose another --output, or replace it with --overwrite.{adding}"
            )


def finished_already(path: Path, journal: Journal, plan: Plan) -> Tally | None:
    if journal or (stored := _earlier_output(path, plan)) is None:
        return None
    if plan.options.right_above not in (None, json.loads(stored).get("right_above")):
        return None  # it is written again with the new threshold, and nothing is scored
    tally = Tally()
    for record in store.read(path):
        tally.add(record, plan)
    return tally if tally.is_whole and tally.rollouts == plan.n_rollouts else None


async def begin(path: Path, journal: Journal, plan: Plan) -> None:
    """Make `journal` ready to append to, holding all earlier work that has the plan's settings."""
    stored = _earlier_output(path, plan)
    if journal and journal.provenance and not _changes(journal.provenance, plan):
        journal.resume()
    else:
        dated = [scorer for scorer in plan.scorers if scorer.model.tokenizer.prints_date]
        day = {"template_date": dated[0].day} if dated else {}
        journal.start(stored or json_text(plan.provenance() | day | await probe(plan)))
    if stored is not None:
        for record in store.read(path):
            if record.rollout not in journal:
                journal.add(record.rollout, record)
    if journal:
        note(f"Going on from {count(len(journal), 'rollout')} already sampled.")


def publish(path: Path, journal: Journal, plan: Plan, unsampled: Counter[str]) -> Tally:
    if not journal:
        raise TokenwinError(f"No rollout could be sampled, so nothing was written:{by_kind(unsampled)}")
    # Given rollouts keep their count. Only the first shard has it, as a folder's counts are added up.
    if plan.given is None or plan.options.shard_of[0]:
        journal.provenance = json_text({**json.loads(journal.provenance or "{}"), "unsampled": unsampled})
    if (threshold := plan.options.right_above) is not None:
        journal.provenance = json_text({**json.loads(journal.provenance or "{}"), "right_above": threshold})
    tally = Tally(unsampled=unsampled)
    store.write((tally.add(record, plan) for record in _completed(journal, plan)), path, len(journal))
    journal.close()
    journal_path(path).unlink()
    return tally


def _completed(journal: Journal, plan: Plan) -> Iterator[Rollout]:
    """With what lets each row stand alone: its problem's teacher samples, and the text of its top tokens."""
    samples = teacher_samples_by_problem(journal.unscored()) if plan.options.teacher_samples else {}
    vocabularies = [scorer.model.tokenizer.vocabulary for scorer in plan.scorers if scorer.shares_ids]
    largest = max(vocabularies, key=lambda vocabulary: vocabulary.size, default=None)
    text_of = largest and functools.cache(lambda i: largest.piece(i).decode(errors="backslashreplace"))
    for record in journal:
        record.teacher_samples = samples.get(record.problem, record.teacher_samples)
        if text_of and (tops := [score.top_ids for score in record.scores if score.top_ids is not None]):
            record.piece_ids = ids = _distinct(np.concatenate(tops))
            record.piece_texts = list(map(text_of, ids.tolist()))
        yield record


def _distinct(ids: Ints) -> Ints:
    """Counting is quicker than sorting where there are more ids than the highest of them."""
    is_dense = ids.max(initial=0) < len(ids)
    return np.flatnonzero(np.bincount(ids)).astype(ids.dtype) if is_dense else np.unique(ids)


def _earlier_output(path: Path, plan: Plan) -> str | None:
    """The provenance of an output to go on from. One that is also --rollouts is the input instead."""
    replaced = plan.options.overwrite or _is_same_file(path, plan.options.rollouts)
    return None if replaced else _stored_provenance(path)


def _is_same_file(path: Path, other: Any) -> bool:
    try:
        return path.samefile(os.path.expanduser(other))
    except (OSError, TypeError):  # one is absent, or the other is no path
        return False


def _stored_provenance(path: Path) -> str | None:
    if not path.exists() or path.stat().st_size == 0:
        return None
    try:
        return next(store.read(path)).provenance
    except (InputError, StopIteration) as error:
        raise InputError(
            f"{path} exists and is not a run that tokenwin can add to. "
            "Choose another --output, or replace it with --overwrite."
        ) from error


def _changes(provenance: str, plan: Plan) -> list[str]:
    before, now = json.loads(provenance), json.loads(json_text(plan.provenance()))
    was, are = _dtypes(before), _dtypes(now)
    known = {model: was[model] for model in was if model in are}  # a router does not tell
    return [
        *_differences(before.get("settings") or {}, now["settings"], ""),
        *_differences(known, {model: are[model] for model in known}, ""),
    ]


def _dtypes(provenance: Mapping[str, Any]) -> dict[str, str]:
    models = {f"teachers.{label}": info for label, info in (provenance.get("teachers") or {}).items()}
    models["student"] = provenance.get("student") or {}
    return {
        f"{name}.dtype": info["dtype"]
        for name, info in models.items()
        if info.get("dtype") not in (None, "auto")
    }


def _differences(before: Any, now: Any, name: str) -> Iterator[str]:
    if isinstance(before, Mapping) and isinstance(now, Mapping):
        for key in {**before, **now}:
            yield from _differences(before.get(key), now.get(key), f"{name}.{key}" if name else key)
    elif isinstance(before, Mapping) or isinstance(now, Mapping):
        yield f"{name} is {'new' if before is None else 'gone'}"
    elif before != now:
        short = max(len(str(before)), len(str(now))) < 100 and not name.endswith("digest")
        before, now = ("not set" if value is None else value for value in (before, now))
        yield f"{name} was {before} and is now {now}" if short else f"{name.removesuffix('_digest')} changed"
