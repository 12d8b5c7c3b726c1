"""`tokenwin convert`."""

from pathlib import Path
from typing import Annotated

import typer

from tokenwin.errors import InputError, count
from tokenwin.text.literal import literal


def convert(
    source: Annotated[Path, typer.Argument(metavar="IN", help="A run.", show_default=False)],
    target: Annotated[
        Path, typer.Argument(metavar="OUT", help="A .parquet or .jsonl file.", show_default=False)
    ],
) -> None:
    """Write a run as the other file type, with the same content."""
    from tokenwin.inputs.load import load
    from tokenwin.run.store import check_output

    if source.resolve() == target.resolve():
        raise InputError(f"{target} is the input too. Choose another name for the output.")
    check_output(target)
    run = load(source)
    run.save(target)
    print(literal(f"Wrote {count(len(run), 'rollout')} to {target}"))
