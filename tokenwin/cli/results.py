"""The options and the output that `report` and `compare` share."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from tokenwin.cli.options import Source
from tokenwin.errors import InputError
from tokenwin.files import check_writable, expanded, replacing
from tokenwin.text.literal import literal

Json = Annotated[bool, typer.Option("--json", help="Print all the results as JSON, instead of text.")]
Output = Annotated[
    Path | None,
    typer.Option(
        help="Also write the results to an .html page with charts, or to a .json file.", show_default=False
    ),
]
Misaligned = Annotated[
    bool,
    typer.Option(
        "--include-misaligned", help="Also count rollouts whose log-probs look shifted against their tokens."
    ),
]


def checked_output(output: Path | None, inputs: list[Source]) -> Path | None:
    if output is None:
        return None
    if output.suffix.lower() not in (".html", ".htm", ".json"):
        raise InputError(f"The output {output} must end in .html or .json.")
    if os.path.realpath(expanded(output)) in {os.path.realpath(p) for p in inputs if isinstance(p, Path)}:
        raise InputError(f"{output} is an input too. Choose another name for the output.")
    check_writable(expanded(output))
    return expanded(output)


def write_json(content: Any, to_stdout: bool, output: Path | None) -> None:
    """Strict, with null for NaN, and in ASCII, so that no character of a rollout reaches a terminal."""
    import json

    from tokenwin.run.records import json_text

    to_file = output is not None and output.suffix.lower() == ".json"
    text = (
        json.dumps(json.loads(json_text(content)), indent=1).replace("\x7f", "\\u007f")
        if to_stdout or to_file
        else ""
    )
    if output and to_file:
        with replacing(output) as file:
            file.write(text.encode() + b"\n")
    if to_stdout:
        print(text)


def say_written(output: Path | None) -> None:
    if output:
        print(literal(f"Wrote {output}"), file=sys.stderr)
