"""`load`: open a run, whatever file or folder holds it."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tokenwin import files
from tokenwin.errors import InputError, count, warn
from tokenwin.inputs import step_folders
from tokenwin.inputs.foreign import eval_jsonl, formats, steps
from tokenwin.inputs.foreign.importer import Importer
from tokenwin.inputs.foreign.tokenise import lacks_tokens, with_tokens
from tokenwin.inputs.mongo import rollouts as mongo
from tokenwin.inputs.mongo.address import Address, address_in
from tokenwin.inputs.rows.columns import Keys
from tokenwin.run import shards, store
from tokenwin.run.contents import no_teacher
from tokenwin.run.journal import journal_path
from tokenwin.run.records import Detail, Entry
from tokenwin.run.run import Run
from tokenwin.run.step_files import SUPERSEDED

TRAINERS_FOLDERS = ("rollout_data", "completions")  # in slime's --dump-details, and TRL's output_dir
_TABLE, _USUAL = "The table", Keys()

Rollouts = files.PathLike | Address | Iterable[Any]  # where they are; or a DataFrame or a list of rows


def load(path: Rollouts, tokenizer: files.PathLike | None = None, *, response_key: str | None = None) -> Run:
    """Open a saved run, or read another tool's rollouts as a run.

    Args:
        path: A run's file, even one that is still being scored, or a folder of its shards or of training
            steps, as `tw.Logger` writes. It may also be an eval JSONL; a log of slime, verl, TRL, lm-eval or
            Qwen2.5-Math; or a file, DataFrame or list of chats or of rows with a prompt and a response.
            A `mongodb://` address names AgentCPM's database, or a collection of such rows.
        tokenizer: The student's tokenizer, as a Hugging Face name, a folder or a tokenizer.json. It is
            needed only if the file lacks the tokens' text.
        response_key: The column that holds the responses, if its name is unusual.

    Example:
        >>> tw.sample().where("problem == 0").save("first.parquet")
        >>> tw.load("first.parquet").rollouts().problem.unique().tolist()
        [0]
    """
    path = address_in(path) or path
    run = read_run(path, tokenizer, Keys(response=response_key))
    name = files.expanded(path) if isinstance(path, str | os.PathLike) else None
    # An address is shown without its password, so a command that held it would not work.
    title, argument = (path, "ADDRESS") if isinstance(path, Address) else (name or _TABLE, name or "RUN")
    for advice in _advice(run, argument):
        warn(f"{title}: {advice}")
    return run


def read_run(path: Rollouts, tokenizer: files.PathLike | None = None, keys: Keys = _USUAL) -> Run:
    """`load` without its advice on what to do next, for a caller that is about to do it."""
    if address := address_in(path):
        return Run(_tokenised(mongo.read(address, tokenizer, keys), tokenizer))
    if not isinstance(path, str | os.PathLike):
        if isinstance(path, Mapping | bytes) or not isinstance(path, Iterable):
            raise InputError(
                f"Rollouts must be a file, a DataFrame or a list of rows, not a {type(path).__name__}."
            )
        return Run(_records(formats.recognise_table(path, _TABLE, keys), tokenizer, keys))
    given = files.expanded(path)
    if os.path.isdir(given):
        if own := _load_own_steps(given, tokenizer):
            return own
        folder, paths = _files_in(given)
        if stepped := _load_steps(folder, paths, tokenizer, keys):
            return stepped
        return shards.joined(_load_files(paths, tokenizer, keys), folder)
    if run := _load_file(given, tokenizer, keys):
        return run
    raise InputError(f"{given} is not finished, and holds no rollouts yet.")


def load_each(folder: Path, tokenizer: files.PathLike | None, keys: Keys = _USUAL) -> dict[Path, Run]:
    """The runs in a folder: one if it holds steps or shards, else one for each file and sub-folder."""
    own, is_logged = _load_own_steps(folder, tokenizer), step_folders.is_logged(step_folders.names_in(folder))
    if own and (is_logged or len(own.contents.by_step) > 1):  # saved runs of a single step are rivals
        return {folder: own}
    inner = [path for path in folder.iterdir() if path.is_dir() and not path.name.startswith(".")]
    inner = [path for path in inner if path.name != SUPERSEDED and shards.run_files(path, only_runs=True)]
    paths = shards.run_files(folder, only_runs=bool(inner))
    if not paths and (not inner or any((folder / name).is_dir() for name in TRAINERS_FOLDERS)):
        return {folder: read_run(folder, tokenizer, keys)}
    if stepped := _load_steps(folder, paths, tokenizer, keys):
        return {folder: stepped}
    runs = _load_files(paths, tokenizer, keys)
    if len({run.contents.provenance.settings.shard for run in runs.values() if shards.is_shard(run)}) > 1:
        runs = {folder: shards.joined(runs, folder)}
    runs |= {path: read_run(path, tokenizer, keys) for path in inner}
    return {path: runs[path] for path in steps.in_order(list(runs))}


def _files_in(given: Path) -> tuple[Path, list[Path]]:
    if paths := shards.run_files(given, only_runs=True):
        return given, paths
    for folder in (*(given / name for name in TRAINERS_FOLDERS), given):
        if folder.is_dir() and (paths := shards.run_files(folder)):
            return folder, paths
    if all(name == SUPERSEDED or name.startswith(".") for name in step_folders.names_in(given)):
        raise InputError(
            f"The folder {given} holds no .parquet or .jsonl file yet. If it is a logger's, no step has "
            "been written so far. Check the logger's `every`, or wait for a step with `tokenwin plot "
            f"--follow {given}`."
        )
    raise InputError(
        f"The folder {given} holds no .parquet or .jsonl file, and no .pt dump. "
        "Name a run, or a folder of shards or of steps."
    )


def _load_own_steps(folder: Path, tokenizer: files.PathLike | None) -> Run | None:
    names = step_folders.names_in(folder)
    if not (logged := step_folders.is_logged(names)):
        # One file is a run as it stands, and a journal belongs to `score`.
        paths = shards.run_files(folder, only_runs=True)
        if len(paths) < 2 or any(map(_journal_of, paths)) or not step_folders.is_saved(folder, names):
            return None
    entries = step_folders.StepFolder(folder, tokenizer, logged=logged).read_whole(names)
    return Run(entries) if entries else None


def _load_steps(folder: Path, paths: list[Path], tokenizer: files.PathLike | None, keys: Keys) -> Run | None:
    records = steps.read(folder, paths, tokenizer, keys)
    return Run(_tokenised(records, tokenizer)) if records else None


def _load_files(paths: list[Path], tokenizer: files.PathLike | None, keys: Keys) -> dict[Path, Run]:
    return {path: run for path in paths if (run := _load_file(path, tokenizer, keys))}


def _load_file(given: Path, tokenizer: files.PathLike | None, keys: Keys) -> Run:
    """Empty for a run that has only just begun."""
    records: Sequence[Entry]
    journal = _journal_of(given)
    if journal and (journal == given or not given.exists()):
        records = store.journal_index(journal)
        if records:
            warn(
                f"{given} is not finished. Only the work saved so far is loaded: "
                f"{count(len(records), 'rollout')}."
            )
        if records or journal == given or not given.exists():
            return Run(records)
        journal = None  # the run ended this moment
    records = _records(formats.recognise(files.existing(given), keys), tokenizer, keys)
    if not records:
        raise InputError(f"{given} holds no rollouts.")
    number, times = Counter(record.rollout for record in records).most_common(1)[0]
    if times > 1:
        raise InputError(
            f"{given} holds rollout {number} {times} times. Keep separate runs in separate files."
        )
    if journal:
        warn(f"{given} lacks the results of a later job, which is unfinished. To see those, open {journal}.")
    return Run(records)


def _records(log: formats.Log, tokenizer: files.PathLike | None, keys: Keys) -> Sequence[Entry]:
    if log.path and log.name == formats.EVAL_JSONL:
        return eval_jsonl.read(log.path, tokenizer)
    if log.path and log.name == formats.RUN:
        return _tokenised(store.index(log.path), tokenizer)
    importer = Importer(str(log.path or _TABLE), keys)
    formats.read([log], importer)
    return _tokenised(importer.finish(log.name, tokenizer), tokenizer)


def _tokenised(entries: Sequence[Entry], tokenizer: files.PathLike | None) -> Sequence[Entry]:
    if tokenizer is None or not any(map(lacks_tokens, entries)):
        return entries
    return with_tokens([entry.read(Detail.TOP_TOKENS) for entry in entries], tokenizer)


def _advice(run: Run, path: files.PathLike) -> Iterator[str]:
    """For imported rollouts. The reader of an eval JSONL gives its own."""
    imported = run.contents.provenance.imported
    if imported.format in (None, formats.EVAL_JSONL):
        return
    if bare := [record for record in run.contents.index if lacks_tokens(record)]:
        lack = (
            "are shown as whole text, uncoloured"
            if bare[0].outline.has_ids
            else "are only text, with no tokens"
        )
        yield f"The rollouts {lack}. Name the student's tokenizer with --tokenizer."
    if run.contents.pairs:
        return
    yield no_teacher(path)
    if imported.prompts in ("rebuilt", "question") and run.contents.index[0].origin != "ids":
        held = "the questions" if imported.prompts == "question" else "the prompts as decoded text"
        yield (
            f"The file holds only {held}, so a prompt cannot be rebuilt exactly. To take the prompts from "
            f"their problem set, run `tokenwin score --rollouts {path} --dataset SET`."
        )


def _journal_of(path: Path) -> Path | None:
    journal = journal_path(path) if path.name and path.suffix != ".journal" else path
    return journal if os.path.isfile(journal) else None
