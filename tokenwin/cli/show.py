"""`tokenwin show`."""

from typing import Annotated

import typer

from tokenwin.cli.options import (
    DEFAULT_RUN,
    DEFAULT_TIE,
    READABLE,
    LossName,
    Minus,
    ResponseKey,
    RightAbove,
    Tie,
    Tokenizer,
    UseSample,
    source_of,
    viewed,
)
from tokenwin.errors import InputError


def show(
    run_file: Annotated[
        str | None,
        typer.Argument(metavar="RUN", help=f"{READABLE} Default: {DEFAULT_RUN}.", show_default=False),
    ] = None,
    use_sample: UseSample = False,
    rollout: Annotated[
        int | None, typer.Option(help="Its number. Default: the first.", show_default=False)
    ] = None,
    teacher: Annotated[str | None, typer.Option(help="Default: the first.", show_default=False)] = None,
    context: Annotated[str | None, typer.Option(help="Default: the first.", show_default=False)] = None,
    loss: LossName = None,
    minus: Minus = None,
    tie: Tie = DEFAULT_TIE,
    tokenizer: Tokenizer = None,
    response_key: ResponseKey = None,
    right_above: RightAbove = None,
) -> None:
    """Print one rollout, coloured by what the teacher, or a trainer's loss, raises and lowers."""
    from tokenwin.inputs.load import load
    from tokenwin.inputs.sample import sample
    from tokenwin.run.delta import check_tie
    from tokenwin.run.records import Detail
    from tokenwin.views.rollout_text import print_rollout

    check_tie(tie)
    if run_file and use_sample:
        raise InputError("Name the run once: as an argument, or with --sample.")
    run = sample() if use_sample else load(source_of(run_file), tokenizer, response_key=response_key)
    run = viewed(run, right_above=right_above, minus=minus, loss=loss)
    record = (run.contents.index[0] if rollout is None else run.contents.entry(rollout)).read(Detail.LOGPROBS)
    pair = run.contents.matching(teacher, context)[0] if run.contents.pairs or teacher or context else None
    print_rollout(run.contents, record, pair, tie)
