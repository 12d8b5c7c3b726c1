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
    chosen_source,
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
        int | None,
        typer.Option(metavar="N", help="The rollout's number. Default: the first.", show_default=False),
    ] = None,
    start: Annotated[
        int | None,
        typer.Option(
            metavar="POSITION",
            help="Begin at this token. The first is 0, and a negative position counts from the end.",
            show_default=False,
        ),
    ] = None,
    end: Annotated[
        int | None, typer.Option(metavar="POSITION", help="Stop before this token.", show_default=False)
    ] = None,
    teacher: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Show this teacher. Repeat it for several. Default: the first, or with --output all.",
            show_default=False,
        ),
    ] = None,
    context: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Show this context. Repeat it for several. Default: the first, or with --output all.",
            show_default=False,
        ),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Save the coloured text as a figure, and do not print it. "
            "End the name in .svg, .pdf, .png, .html or .tex.",
            show_default=False,
        ),
    ] = None,
    width: Annotated[
        str | None,
        typer.Option(
            metavar="INCHES",
            help="The saved figure's width: a number of inches, column (3.25, the default) or page (6.75).",
            show_default=False,
        ),
    ] = None,
    loss: LossName = None,
    minus: Minus = None,
    tie: Tie = DEFAULT_TIE,
    tokenizer: Tokenizer = None,
    response_key: ResponseKey = None,
    right_above: RightAbove = None,
) -> None:
    """Print one rollout, coloured by what the teacher raises and lowers, or save it as a figure.

    \b
    For example:
      tokenwin show --sample --rollout 53 --context answer_only --context wrong_answer
      tokenwin show run.parquet --rollout 7 --start -40 --output ending.tex
    """
    from tokenwin.inputs.load import load
    from tokenwin.run.delta import check_tie
    from tokenwin.text.literal import literal
    from tokenwin.views.choice import featured_pairs, positions_of
    from tokenwin.views.paper import inches_of
    from tokenwin.views.passages.passage import checked_output, passage
    from tokenwin.views.terminal.rollout import print_rollout

    check_tie(tie)
    if output is not None:  # before a large run is read
        checked_output(output)
        inches_of(width)
    elif width is not None:
        raise InputError("--width is the width of a saved figure. Add --output FILE.")
    run = load(chosen_source(run_file, use_sample), tokenizer, response_key=response_key)
    run = viewed(run, right_above=right_above, minus=minus, loss=loss)
    contents, teachers, contexts = run.contents, _names(teacher), _names(context)
    entry = contents.index[0] if rollout is None else contents.entry(rollout)
    if output is not None:
        figure = passage(run, entry.rollout, start, end, teacher=teachers, context=contexts, tie=tie)
        figure.save(output, width=width)
        print(literal(f"Wrote {output}: {figure}"))
    else:
        pairs = featured_pairs(contents, teachers, contexts) if contents.pairs or teacher or context else []
        print_rollout(contents, entry, pairs, positions_of(contents, entry, start, end), tie)


def _names(given: list[str] | None) -> str | list[str] | None:
    return given[0] if given and len(given) == 1 else given or None
