"""`tokenwin convert`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from tokenwin.errors import InputError, count
from tokenwin.files import expanded
from tokenwin.text.literal import literal


def convert(
    source: Annotated[Path, typer.Argument(metavar="IN", help="A run.", show_default=False)],
    target: Annotated[
        Path, typer.Argument(metavar="OUT", help="A .parquet or .jsonl file.", show_default=False)
    ],
) -> None:
    """Write a run as the other file type, with the same content."""
    from tokenwin.inputs.load import load
    from tokenwin.run import store

    source, target = expanded(source), expanded(target)
    if os.path.realpath(source) == os.path.realpath(target):
        raise InputError(f"{target} is the input too. Choose another name for the output.")
    store.check_output(target)
    if os.path.exists(target):  # it may replace a run, but never a problem set
        try:
            next(store.read(target), None)
        except InputError as error:
            raise InputError(
                f"{target} exists and is not a run. Remove it, or choose another name."
            ) from error
    run = load(source)
    run.save(target)
    print(literal(f"Wrote {count(len(run), 'rollout')} to {target}"))
