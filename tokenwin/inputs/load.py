"""`load`: open a run, whatever file holds it."""

from collections import Counter
from pathlib import Path

from tokenwin import files
from tokenwin.errors import InputError, count, warn
from tokenwin.run import store
from tokenwin.run.journal import Journal, journal_path
from tokenwin.run.run import Run


def load(path: files.PathLike) -> Run:
    """Open a run saved as Parquet or JSONL, or the finished part of one that is being scored."""
    given = Path(path).expanduser()
    journal = given if given.suffix == ".journal" else journal_path(given) if given.name else None
    if journal is not None and journal.is_file() and (journal == given or not given.exists()):
        with Journal(journal) as unfinished:
            records = list(unfinished)
        warn(f"{given} is not finished. This is what its journal holds: {count(len(records), 'rollout')}.")
    else:
        records = list(store.read(files.existing(given)))
    if not records:
        raise InputError(f"{given} holds no rollouts.")
    number, times = Counter(record.rollout for record in records).most_common(1)[0]
    if times > 1:
        raise InputError(
            f"{given} holds rollout {number} {times} times. Keep separate runs in separate files."
        )
    return Run(records)
