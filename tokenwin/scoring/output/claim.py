"""Choose the output's path, check that writing it destroys nothing, and lock it."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenwin import files
from tokenwin.errors import InputError
from tokenwin.inputs.problem_sets.sources import local_paths
from tokenwin.run import store
from tokenwin.run.provenance import Provenance
from tokenwin.scoring.options import Options


def output_path(options: Options, default: Path) -> Path:
    """With --shard, an output that is not a run file is a folder, which every shard can be given."""
    path = Path(options.output or default)
    if options.shard and (options.output is None or not store.has_run_suffix(path) or path.is_dir()):
        index, shards = options.shard_of
        return (
            path if options.output else path.with_suffix("")
        ) / f"shard-{index:0{len(str(shards))}}-of-{shards}.parquet"
    return path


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
            raise InputError(
                f"With --max-problems or --shard, a part of the rollouts would replace all of {path}. "
                "Choose another --output."
            )
        if not options.overwrite:
            _stored_provenance(path)
        with files.locked(path):
            yield
    finally:
        for folder in new_folders:
            with contextlib.suppress(OSError):  # it stays if anything was written there
                folder.rmdir()


def earlier_output(path: Path, options: Options) -> Provenance | None:
    """The provenance of an output that is to be resumed. None if it will be replaced, or is the input."""
    replaced = options.overwrite or _is_same_file(path, options.rollouts)
    return None if replaced else _stored_provenance(path)


def _is_same_file(path: Path, other: Any) -> bool:
    try:
        return path.samefile(os.path.expanduser(other))
    except (OSError, TypeError):  # one is absent, or the other is no path
        return False


def _stored_provenance(path: Path) -> Provenance | None:
    if not path.exists() or path.stat().st_size == 0:
        return None
    try:
        return Provenance.of(next(store.read(path)).provenance)
    except (InputError, StopIteration) as error:
        raise InputError(
            f"{path} exists and is not a run that tokenwin can add to. "
            "Choose another --output, or replace it with --overwrite."
        ) from error
