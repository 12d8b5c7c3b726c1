"""`tokenwin show`."""

from pathlib import Path
from typing import Annotated

import typer

from tokenwin.cli.options import DEFAULT_RUN, DEFAULT_TIE, READABLE, ResponseKey, RightAbove, Tie, Tokenizer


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
    response_key: ResponseKey = None,
    right_above: RightAbove = None,
) -> None:
    """Print one rollout, coloured by what the teacher raises and lowers."""
    from tokenwin.inputs.load import load
    from tokenwin.run.delta import check_tie
    from tokenwin.run.records import Detail
    from tokenwin.views.rollout_text import print_rollout

    check_tie(tie)
    run = load(run_file, tokenizer, response_key=response_key)
    run = run if right_above is None else run.right_above(right_above)
    record = (run.contents.index[0] if rollout is None else run.contents.entry(rollout)).read(Detail.LOGPROBS)
    pair = run.contents.matching(teacher, context)[0] if run.contents.pairs or teacher or context else None
    print_rollout(record, pair, tie, run.contents.verdicts.of(record))
