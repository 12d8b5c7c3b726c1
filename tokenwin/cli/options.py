"""What several commands take alike."""

from typing import Annotated

import typer

from tokenwin.scoring.options import DEFAULT_RUN as DEFAULT_RUN
from tokenwin.scoring.options import READABLE as READABLE

DEFAULT_TIE = 0.05  # as run/delta.py's, which would cost `--help` the import of numpy

Tie = Annotated[float, typer.Option(min=0, help="Deltas within this many nats of 0 are ties.")]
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
