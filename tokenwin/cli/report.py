"""`tokenwin report`."""

from typing import Annotated, Any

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
from tokenwin.cli.results import (
    Json,
    Misaligned,
    Output,
    checked_output,
    say_written,
    write_json,
)
from tokenwin.errors import InputError


def report(
    run_files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="RUN",
            help=f"{READABLE} If you give several, each gets its own report. Default: {DEFAULT_RUN}.",
            show_default=False,
        ),
    ] = None,
    json: Json = False,
    output: Output = None,
    tie: Tie = DEFAULT_TIE,
    include_misaligned: Misaligned = False,
    tokenizer: Tokenizer = None,
    response_key: ResponseKey = None,
    right_above: RightAbove = None,
    loss: LossName = None,
    minus: Minus = None,
    sample: UseSample = False,
) -> None:
    """Say which teacher is likely to raise the student's reward, what each would teach, and what looks wrong.

    Given a training log, it first says whether training broke down, and at which step.

    \b
    For example:
      tokenwin report --sample
      tokenwin report --sample training
      tokenwin report run.parquet --loss trl-gkd --output report.html
    """
    from tokenwin.analysis.report import report_on
    from tokenwin.inputs.load import load
    from tokenwin.run.run import Run

    arguments = run_files or [""]
    paths = [chosen_source(argument, sample) for argument in arguments]
    output = checked_output(output, paths)
    page = output if output and output.suffix.lower() != ".json" else None
    if page and len(paths) > 1:
        raise InputError(
            "An HTML report covers one run. Name one file or one folder of shards, or use `tokenwin compare`."
        )
    contents: list[dict[str, Any]] = []
    for argument, path in zip(arguments, paths, strict=True):
        run = load(path, tokenizer, response_key=response_key)
        # Not through `viewed`, which would warn of an unused threshold. The report says so itself.
        run = run if right_above is None else Run(run.contents.with_threshold(right_above))
        run = viewed(run, right_above=None, minus=minus, loss=loss)
        found = report_on(Run(run.contents.trusting_misaligned(include_misaligned)), tie)
        sample_title = f'The sample "{argument}"' if argument else "The sample"
        contents.append({"run": str(path), **found.as_json()})
        # Files come first, since a reader such as `head` ends the command by closing its pipe.
        if page:
            from tokenwin.views.report.page import write_report

            write_report(found, sample_title if sample else path.name, page)
        if len(contents) == len(paths):
            write_json(contents if len(paths) > 1 else contents[0], json, output)
        if not json:
            from tokenwin.views.report.terminal import print_report

            if len(contents) > 1:
                print()
            print_report(found, sample_title if sample else str(path))
        del run, found  # so that one run is in memory at a time
    say_written(output)
