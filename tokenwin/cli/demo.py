"""`tokenwin demo`."""

from pathlib import Path
from typing import Annotated

import typer

from tokenwin.cli.plot import plot
from tokenwin.cli.score import score_and_print

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def demo(
    # Not run.parquet, where it would stand in the way of the first real run.
    output: Annotated[Path, typer.Option(help="Where the run goes.")] = Path("demo.parquet"),
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an existing output.")] = False,
) -> None:
    """Score the bundled problems with a small model, as its own hinted teacher, and plot the result."""
    score_and_print(
        {
            "student": MODEL,
            "teachers": ["self"],
            "contexts": ["answer_only", "same_as_student"],
            "n_samples_per_prompt": 2,
            "max_new_tokens": 96,
            "output": output,
            "overwrite": overwrite,
        }
    )
    plot(str(output))
