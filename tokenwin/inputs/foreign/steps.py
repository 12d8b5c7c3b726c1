"""A folder in which a trainer leaves a file for each step, read as one run."""

import re
from pathlib import Path

from tokenwin.inputs.foreign import formats, slime, trl
from tokenwin.inputs.foreign.importer import Importer
from tokenwin.run.records import Rollout

_STEP = re.compile(r"(?:^|(?:step|iter|iteration|rollout|completions)[-_ =]?)(\d{1,18})\.", re.IGNORECASE)


def in_order(paths: list[Path]) -> list[Path]:
    """By the numbers in their names: 2.pt, eval_2.pt, 10.pt."""
    return sorted(paths, key=lambda path: ([int(n) for n in re.findall(r"\d+", path.name)], path.name))


def read(folder: Path, paths: list[Path], tokenizer: str | None) -> list[Rollout] | None:
    """None unless these are the files of one trainer, and the step of each is known."""
    empty = [path for path in paths if path.is_file() and not path.stat().st_size]
    found = [formats.recognise(path) for path in in_order(paths) if path not in empty]
    names = {file.name for file in found}
    if len(names) != 1 or names & {formats.RUN, formats.EVAL_JSONL}:
        return None
    importer = Importer(folder, use_groups=False)
    for path in empty:
        importer.note("Empty files are left out.", str(path))
    previous: list[tuple[str, str]] = []
    for file in found:
        start = len(importer.records)
        file.add_to(importer)
        added, named = importer.records[start:], _STEP.search(file.path.name)
        for record in added:
            if record.step is None and named:
                record.step = int(named[1])
            elif record.step is None and len(found) > 1:
                return None
        texts = [(record.messages, record.response) for record in added]
        if texts == previous and texts and file.name == trl.NAME:
            importer.note(
                "Steps that shared a batch of completions repeat its rows. All are kept.", str(file.path)
            )
        previous = texts
    if any(record.source for record in importer.records) and names == {slime.NAME}:
        for record in importer.records:  # so that a comparison keeps them apart from the evaluations
            record.source = record.source or "train"
    return importer.finish(names.pop(), tokenizer)
