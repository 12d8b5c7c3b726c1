"""`tokenwin show`."""

from pathlib import Path
from typing import Annotated

import typer

from tokenwin.cli.options import DEFAULT_RUN, DEFAULT_TIE, READABLE, Tie, Tokenizer


def show(
    run_file: Annotated[
        Path, typer.Argument(metavar="RUN", help=f"{READABLE} Default: {DEFAULT_RUN}.", show_default=False)
    ] = DEFAULT_RUN,
    rollout: Annotated[
        int | None, typer.Option(help="Its number. Default: the first.", show_default=False)
    ] = None,
    teacher: Annotated[str | None, typer.Option(help="Default: the first.", show_default=False)] = None,
    context: Annotated[str | None, typer.Option(help="Default: the first.", show_default=False)] = None,
    tie: Tie = DEFAULT_TIE,
    tokenizer: Tokenizer = None,
) -> None:
    """Print one rollout, coloured by what the teacher raises and lowers."""
    from tokenwin.inputs.load import load
    from tokenwin.run.delta import check_tie
    from tokenwin.views.reading import print_rollout

    check_tie(tie)
    run = load(run_file, tokenizer)
    record = run._records[0] if rollout is None else run._record(rollout)
    print_rollout(
        record, run._matching(teacher, context)[0] if run._pairs or teacher or context else None, tie
    )
