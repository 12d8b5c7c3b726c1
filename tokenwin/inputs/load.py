"""`load`: open a run, whatever file holds it."""

import os
from collections import Counter
from pathlib import Path

from tokenwin import files
from tokenwin.errors import InputError, count, warn
from tokenwin.inputs import formats, shards
from tokenwin.run import store
from tokenwin.run.journal import Journal, journal_path
from tokenwin.run.run import Run


def load(path: files.PathLike, tokenizer: files.PathLike | None = None) -> Run:
    """Open a run, a folder of its shards, the finished part of one being scored, or an eval JSONL.

    `tokenizer` is the student's: a Hugging Face name, a folder or a tokenizer.json. Only a file that
    does not hold its tokens' text needs it.
    """
    given = files.expanded(path)
    if os.path.isdir(given):
        parts = {part: _load_file(part, tokenizer) for part in shards.run_files(given)}
        return shards.joined({part: run for part, run in parts.items() if run}, given)
    if run := _load_file(given, tokenizer):
        return run
    raise InputError(f"{given} is not finished, and holds no rollouts yet.")


def _load_file(given: Path, tokenizer: files.PathLike | None) -> Run:
    """Empty for a run that has only just begun."""
    journal = _journal_of(given)
    if journal and (journal == given or not given.exists()):
        with Journal(journal) as unfinished:
            records = list(unfinished)
        if records:
            warn(
                f"{given} is not finished. This is what its journal holds: {count(len(records), 'rollout')}."
            )
        if records or journal == given or not given.exists():
            return Run(records)
        journal = None  # the run ended this moment
    foreign = formats.recognise(files.existing(given))
    records = foreign.read(given, tokenizer) if foreign else list(store.read(given))
    if not records:
        raise InputError(f"{given} holds no rollouts.")
    number, times = Counter(record.rollout for record in records).most_common(1)[0]
    if times > 1:
        raise InputError(
            f"{given} holds rollout {number} {times} times. Keep separate runs in separate files."
        )
    if journal:
        warn(f"{given} lacks later, unfinished work. To see that, open {journal}.")
    return Run(records)


def _journal_of(path: Path) -> Path | None:
    journal = journal_path(path) if path.name and path.suffix != ".journal" else path
    return journal if os.path.isfile(journal) else None
