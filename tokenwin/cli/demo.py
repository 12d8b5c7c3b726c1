"""`tokenwin demo`."""

from pathlib import Path
from typing import Annotated

import typer

from tokenwin.cli.plot import plot
from tokenwin.cli.score import score_and_print

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def demo(
    # Not run.parquet, where it would stand in the way of the first real run.
    output: Annotated[Path, typer.Option(help="Save the run in this file.")] = Path("demo.parquet"),
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an existing output.")] = False,
) -> None:
    """Try tokenwin without a server: score the bundled problems with a small model, and plot the result.

    The model, SmolLM2-135M-Instruct, is downloaded and runs in this process, which needs the `local` extra.
    It is both the student and, once told the answer, the teacher.
    """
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
