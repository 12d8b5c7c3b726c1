"""The options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tokenwin.errors import InputError
from tokenwin.files import but_near, expanded
from tokenwin.inputs.mongo.address import Address, address_in
from tokenwin.run.loss import PRESETS, loss_named
from tokenwin.scoring.options import DEFAULT_RUN as DEFAULT_RUN
from tokenwin.scoring.options import READABLE as READABLE

if TYPE_CHECKING:
    from tokenwin.run.run import Run

DEFAULT_TIE = 0.05  # as run/delta.py's, which would cost `--help` the import of numpy

Tie = Annotated[
    float,
    typer.Option(
        min=0,
        metavar="NATS",
        help="Count a token as a tie if the teacher's log-prob is within this many nats of the student's. "
        "With --loss, the threshold is scaled to match that loss's gradient.",
    ),
]
Tokenizer = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Name the student's tokenizer, for a file that holds only text or only token ids. Give a "
        "Hugging Face name, a folder or a tokenizer.json.",
        show_default=False,
    ),
]
ResponseKey = Annotated[
    str | None,
    typer.Option(
        metavar="KEY",
        help="Name the column that holds the response, if tokenwin does not find it.",
        show_default=False,
    ),
]
RightAbove = Annotated[
    float | None,
    typer.Option(
        metavar="X",
        help="If the rewards are not pass or fail, count a rollout as right when its reward is above X.",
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
        help="Show how this trainer's loss would raise or lower each token (its push), in place of the "
        f"difference in log-probs. Choose from {', '.join(PRESETS)}.",
        show_default=False,
        callback=_checked_loss,
    ),
]
Minus = Annotated[
    str | None,
    typer.Option(
        "--minus",
        metavar="CONTEXT",
        help="Compare each teacher with itself under this context, instead of with the student. For "
        "example, --minus wrong_answer shows what a true hint adds over a false one.",
        show_default=False,
    ),
]
UseSample = Annotated[
    bool,
    typer.Option(
        "--sample",
        help="Use the sample run that comes with tokenwin. `--sample training` is a training log instead, "
        "and `--sample images` is a run with images.",
        show_default=False,
    ),
]


Source = Path | Address


def source_of(argument: str | None) -> Source:
    """A command takes its RUN as text, since a `Path` would drop a slash from a database's address."""
    return address_in(argument) or expanded(argument or DEFAULT_RUN)


def sample_source(argument: str | None) -> Path:
    """With --sample, RUN is the name of a bundled run."""
    from tokenwin.inputs.sample import checked_name, sample_file

    try:
        return sample_file(checked_name(argument or "run"))
    except InputError as error:
        raise InputError(f"{error} To open a file of your own, leave out --sample.") from error


def chosen_source(argument: str | None, sample: bool) -> Source:
    if sample:
        return sample_source(argument)
    if not (argument or any(Path().glob(f"{DEFAULT_RUN}*"))):  # its journal would do
        raise InputError(
            f"{DEFAULT_RUN} does not exist{but_near(Path(DEFAULT_RUN))}. Name a run, make one with "
            "`tokenwin score`, or try --sample."
        )
    return source_of(argument)


def viewed(run: "Run", *, right_above: float | None, minus: str | None, loss: str | None) -> "Run":
    """`run` as --right-above, --minus and --loss ask to see it."""
    run = run if right_above is None else run.right_above(right_above)
    run = run if minus is None else run.minus(minus)
    return run if loss is None else run.with_loss(loss)
