"""`tokenwin convert`."""

import filecmp
import os
import tempfile
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tokenwin.cli.options import READABLE, ResponseKey, Tokenizer, source_of
from tokenwin.errors import InputError, count
from tokenwin.files import expanded, locked
from tokenwin.text.literal import literal

if TYPE_CHECKING:
    from tokenwin.run.records import Rollout
    from tokenwin.run.run import Run


class Layout(str, Enum):
    RUN = "run"
    EVAL_JSONL = "eval-jsonl"


def convert(
    rollouts: Annotated[str, typer.Argument(metavar="IN", help=READABLE, show_default=False)],
    target: Annotated[
        Path,
        typer.Argument(metavar="OUT", help="Name the .parquet or .jsonl file to write.", show_default=False),
    ],
    tokenizer: Tokenizer = None,
    response_key: ResponseKey = None,
    to: Annotated[
        Layout,
        typer.Option(help="Write a tokenwin run, or the eval JSONL format of slime's research scripts."),
    ] = Layout.RUN,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace OUT if it holds another run.")
    ] = False,
) -> None:
    """Convert a run, or another tool's rollouts, to Parquet, JSONL or eval JSONL.

    \b
    For example:
      tokenwin convert run.parquet run.jsonl
    """
    from tokenwin.inputs.foreign import eval_export
    from tokenwin.inputs.load import load

    source, target = source_of(rollouts), expanded(target)
    if isinstance(source, Path) and os.path.realpath(source) == os.path.realpath(target):
        raise InputError(f"{target} is the input too. Choose another name for the output.")
    (eval_export.check_output if to == Layout.EVAL_JSONL else _check_run_output)(target)
    with locked(target):
        run = load(source, tokenizer, response_key=response_key)
        may_replace = overwrite or not os.path.exists(target) or os.path.getsize(target) == 0
        (_write_eval_jsonl if to == Layout.EVAL_JSONL else _write_run)(run, target, may_replace)
    print(literal(f"Wrote {count(len(run), 'rollout')} to {target}"))


def _write_run(run: "Run", target: Path, may_replace: bool) -> None:
    """An earlier conversion may be replaced, as nothing in it is lost."""
    from tokenwin.run import store
    from tokenwin.run.records import Detail

    entries = {entry.rollout: entry for entry in run.contents.index}
    for record in () if may_replace else store.read(target):
        entry = entries.get(record.rollout)
        if entry is None or _content(entry.read(Detail.TOP_TOKENS)) != _content(record):
            raise _holds_another(target)
    run.save(target)


def _write_eval_jsonl(run: "Run", target: Path, may_replace: bool) -> None:
    from tokenwin.inputs.foreign import eval_export
    from tokenwin.run.records import Detail

    records = run.contents.records(Detail.AMOUNTS)
    if may_replace:
        eval_export.write(records, target)
        return
    with tempfile.TemporaryDirectory(prefix="tokenwin-") as folder:
        eval_export.write(records, again := Path(folder, "again.jsonl"))
        if not filecmp.cmp(again, target, shallow=False):
            raise _holds_another(target)


def _content(record: "Rollout") -> str:
    """Without the provenance, as an import records when it was made."""
    import msgspec

    from tokenwin.run.records import json_text

    return json_text(msgspec.structs.replace(record, provenance="{}"))


def _holds_another(target: Path) -> InputError:
    return InputError(f"{target} holds another run. Choose another name, or replace it with --overwrite.")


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
