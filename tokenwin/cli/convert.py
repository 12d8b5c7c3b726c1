"""`tokenwin convert`."""

import os
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from tokenwin.cli.options import READABLE, ResponseKey, Tokenizer
from tokenwin.errors import InputError, count
from tokenwin.files import expanded
from tokenwin.text.literal import literal


class Layout(str, Enum):
    RUN = "run"
    EVAL_JSONL = "eval-jsonl"


def convert(
    source: Annotated[Path, typer.Argument(metavar="IN", help=READABLE, show_default=False)],
    target: Annotated[
        Path, typer.Argument(metavar="OUT", help="A .parquet or .jsonl file.", show_default=False)
    ],
    tokenizer: Tokenizer = None,
    response_key: ResponseKey = None,
    to: Annotated[
        Layout, typer.Option(help="A run, or the eval JSONL that the research scripts and their viewer read.")
    ] = Layout.RUN,
) -> None:
    """Write a run or another tool's rollouts as Parquet, JSONL or eval JSONL."""
    from tokenwin.inputs.foreign import eval_export
    from tokenwin.inputs.load import load

    source, target = expanded(source), expanded(target)
    if os.path.realpath(source) == os.path.realpath(target):
        raise InputError(f"{target} is the input too. Choose another name for the output.")
    if to == Layout.EVAL_JSONL:
        eval_export.check_output(target)
        run = load(source, tokenizer, response_key=response_key)
        eval_export.write(run._records, target)
    else:
        _check_run_output(target)
        run = load(source, tokenizer, response_key=response_key)
        run.save(target)
    print(literal(f"Wrote {count(len(run), 'rollout')} to {target}"))


def _check_run_output(target: Path) -> None:
    from tokenwin.run import store

    store.check_output(target)
    if os.path.exists(target):  # it may replace a run, but never a problem set
        try:
            next(store.read(target), None)
        except InputError as error:
            raise InputError(
                f"{target} exists and is not a run. Remove it, or choose another name."
            ) from error
