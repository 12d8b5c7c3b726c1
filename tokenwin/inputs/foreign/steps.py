"""A folder in which a trainer leaves a file for each step, read as one run."""

import re
from pathlib import Path

from tokenwin.files import PathLike
from tokenwin.inputs.foreign import formats, slime
from tokenwin.inputs.foreign.importer import Importer
from tokenwin.inputs.rows.columns import Keys
from tokenwin.run.records import Rollout


def in_order(paths: list[Path]) -> list[Path]:
    """By the numbers in their names: 2.pt, eval_2.pt, 10.pt."""
    return sorted(paths, key=lambda path: ([int(n) for n in re.findall(r"\d+", path.name)], path.name))


def read(folder: Path, paths: list[Path], tokenizer: PathLike | None, keys: Keys) -> list[Rollout] | None:
    """None unless these are the files of one trainer, and the step of each is known."""
    empty = [path for path in paths if path.is_file() and not path.stat().st_size]
    found = [formats.recognise(path, keys) for path in in_order(paths) if path not in empty]
    names = {log.name for log in found}
    if len(names) != 1 or names & {formats.RUN, formats.EVAL_JSONL}:
        return None
    importer = Importer(str(folder), keys, is_folder=True)
    for path in empty:
        importer.notes.add("Empty files are left out.", str(path))
    formats.read(found, importer)
    if len(found) > 1 and any(record.step is None for record in importer.records):
        return None
    if any(record.source for record in importer.records) and names == {slime.NAME}:
        for record in importer.records:  # so that a comparison keeps them apart from the evaluations
            record.source = record.source or "train"
    return importer.finish(names.pop(), tokenizer)
