"""What several commands take alike."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_RUN = Path("run.parquet")
DEFAULT_TIE = 0.05  # as run/delta.py's, which would cost `--help` the import of numpy

Tie = Annotated[float, typer.Option(min=0, help="Deltas within this many nats of 0 are ties.")]
Tokenizer = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="For a file that holds only text: the student's tokenizer.", show_default=False
    ),
]
