"""`tokenwin compare`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from tokenwin.cli.options import (
    DEFAULT_TIE,
    LossName,
    Minus,
    ResponseKey,
    RightAbove,
    Source,
    Tie,
    Tokenizer,
    sample_source,
    source_of,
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
from tokenwin.errors import InputError, warn


def compare(
    run_files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="RUN",
            help="Name two or more runs, a folder of runs, or one training log to compare its steps.",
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
    sample: Annotated[
        bool,
        typer.Option(
            "--sample",
            help="Compare two students' runs that come with tokenwin. `--sample training` compares the "
            "steps of a training log instead.",
        ),
    ] = False,
) -> None:
    """Compare runs problem by problem, such as those of two checkpoints or two teachers.

    Each run's metrics are shown with their difference from the first run.

    \b
    For example:
      tokenwin compare --sample
      tokenwin compare step_100.parquet step_200.parquet --output compare.html
    """
    from tokenwin.analysis.compare import comparison
    from tokenwin.analysis.report import cautions_of_runs
    from tokenwin.inputs.load import load_each, read_run
    from tokenwin.inputs.rows.columns import Keys
    from tokenwin.inputs.sample import sample_file
    from tokenwin.run.records import Detail
    from tokenwin.run.run import Run

    sources: list[Source] = [(sample_source if sample else source_of)(name) for name in run_files or []]
    if two_students := sample and not sources:
        sources = [sample_file("run"), sample_file("360M")]
    output, keys = checked_output(output, sources), Keys(response=response_key)
    found: list[tuple[Source, Run]]
    if len(sources) == 1 and isinstance(folder := sources[0], Path) and os.path.isdir(folder):
        found = list(load_each(folder, tokenizer, keys).items())
    else:
        found = [(path, read_run(path, tokenizer, keys)) for path in sources]
    names = ["135M", "360M"] if two_students else _names([path for path, _ in found])
    runs = {}
    for name, (_, run) in zip(names, found, strict=True):
        try:
            runs[name] = viewed(run, right_above=None, minus=minus, loss=loss)
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
    if right_above is not None:  # the cautions name the runs where it decides nothing
        runs = {name: Run(run.contents.with_threshold(right_above)) for name, run in runs.items()}
    table, cautions, trainings = comparison(runs, tie, include_misaligned)
    cautions += cautions_of_runs(
        {name: Run(run.contents.trusting_misaligned(include_misaligned)) for name, run in runs.items()}
    )
    if any(
        not (entry.n_tokens or entry.outline.has_ids) and entry.read(Detail.LOGPROBS).response
        for run in runs.values()
        for entry in run.contents.index
    ):
        cautions.append(
            "Some rollouts hold only text, so their length in tokens is unknown. Name the student's "
            "tokenizer with --tokenizer."
        )
    for caution in cautions:
        warn(caution)
    # Files come first, since a reader such as `head` ends the command by closing its pipe.
    if output and output.suffix.lower() != ".json":
        from tokenwin.views.report.page import write_comparison

        write_comparison(table, cautions, trainings, output)
    told = {"training": {name: t.as_json() for name, t in trainings.items()}} if trainings else {}
    write_json({**told, "comparison": table.to_dict("records"), "cautions": cautions}, json, output)
    if not json:
        from tokenwin.views.report.terminal import print_comparison

        print_comparison(table, trainings)
    say_written(output)


def _names(paths: list[Source]) -> list[str]:
    """The shortest names that tell the files apart."""
    for names in (
        [(p.stem if isinstance(p, Path) and not os.path.isdir(p) else p.name) or str(p) for p in paths],
        [str(path) for path in paths],
    ):
        if len(set(names)) == len(names):
            return names
    return [f"{path} ({i + 1})" for i, path in enumerate(paths)]
