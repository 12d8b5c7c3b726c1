"""What several commands take alike."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tokenwin.files import expanded
from tokenwin.inputs.mongo.address import Address, address_in
from tokenwin.run.loss import PRESETS, loss_named
from tokenwin.scoring.options import DEFAULT_RUN as DEFAULT_RUN
from tokenwin.scoring.options import READABLE as READABLE

if TYPE_CHECKING:
    from tokenwin.run.run import Run

DEFAULT_TIE = 0.05  # as run/delta.py's, which would cost `--help` the import of numpy

Tie = Annotated[
    float, typer.Option(min=0, help="Deltas within this many nats of 0 are ties. --loss scales it to pushes.")
]
Tokenizer = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The student's tokenizer, for a file that holds only text or only ids: a Hugging Face name, "
        "a folder or a tokenizer.json.",
        show_default=False,
    ),
]
ResponseKey = Annotated[
    str | None,
    typer.Option(
        metavar="KEY", help="The response's column, where it is not found by itself.", show_default=False
    ),
]
RightAbove = Annotated[
    float | None,
    typer.Option(
        metavar="X",
        help="Where rewards are not pass or fail, count those above X as right.",
        show_default=False,
    ),
]


def _checked_loss(name: str | None) -> str | None:
    """Runs as the command line is parsed, so a typing slip does not wait for a large run to load."""
    if name is not None:
        loss_named(name)
    return name


LossName = Annotated[
    str | None,
    typer.Option(
        "--loss",
        metavar="NAME",
        help=f"Show this trainer's push on each token, in place of the delta: {', '.join(PRESETS)}.",
        show_default=False,
        callback=_checked_loss,
    ),
]
Minus = Annotated[
    str | None,
    typer.Option(
        "--minus",
        metavar="CONTEXT",
        help="Set each teacher against itself under this context, such as wrong_answer, not the student.",
        show_default=False,
    ),
]
UseSample = Annotated[
    bool, typer.Option("--sample", help="Use the real run that comes with tokenwin.", show_default=False)
]


Source = Path | Address


def source_of(argument: str | None) -> Source:
    """A command takes its RUN as text, since a `Path` would drop a slash from a database's address."""
    return address_in(argument) or expanded(argument or DEFAULT_RUN)


def viewed(run: "Run", *, right_above: float | None, minus: str | None, loss: str | None) -> "Run":
    """`run` as --right-above, --minus and --loss ask to see it."""
    run = run if right_above is None else run.right_above(right_above)
    run = run if minus is None else run.minus(minus)
    return run if loss is None else run.with_loss(loss)
