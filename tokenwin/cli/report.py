"""`tokenwin report` and `tokenwin compare`."""

import os
import sys
from pathlib import Path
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
    Source,
    Tie,
    Tokenizer,
    UseSample,
    source_of,
    viewed,
)
from tokenwin.errors import InputError, warn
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
      tokenwin report run.parquet --loss trl-gkd --output report.html
    """
    from tokenwin.analysis.report import report_on
    from tokenwin.inputs.load import load
    from tokenwin.inputs.sample import sample_file
    from tokenwin.run.run import Run

    _refuse_both(run_files, sample)
    paths: list[Source] = [sample_file("run")] if sample else list(map(source_of, run_files or [""]))
    output = _checked(output, paths)
    page = output if output and output.suffix.lower() != ".json" else None
    if page and len(paths) > 1:
        raise InputError(
            "An HTML report covers one run. Name one file or one folder of shards, or use `tokenwin compare`."
        )
    contents: list[dict[str, Any]] = []
    for path in paths:
        run = load(path, tokenizer, response_key=response_key)
        run = run if right_above is None else Run(run.contents.with_threshold(right_above))
        run = viewed(
            run, right_above=None, minus=minus, loss=loss
        )  # the report says if a threshold is unused
        found = report_on(Run(run.contents.trusting_misaligned(include_misaligned)), tie)
        if not json:
            from tokenwin.views.report_text import print_report

            if contents:
                print()
            print_report(found, "The sample" if sample else str(path))
        contents.append({"run": str(path), **found.as_json()})
        if page:
            from tokenwin.views.report_page import write_report

            write_report(found, "The sample" if sample else path.name, page)
        del run, found  # so that one run is in memory at a time
    _write_json(contents if len(paths) > 1 else contents[0], json, output)
    _say_written(output)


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
        bool, typer.Option("--sample", help="Compare the two sample runs that come with tokenwin.")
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

    _refuse_both(run_files, sample)
    sources = list(map(source_of, run_files or []))
    if sample:
        sources = [sample_file("run"), sample_file("360M")]
    output, keys = _checked(output, sources), Keys(response=response_key)
    found: list[tuple[Source, Run]]
    if len(sources) == 1 and isinstance(folder := sources[0], Path) and os.path.isdir(folder):
        found = list(load_each(folder, tokenizer, keys).items())
    else:
        found = [(path, read_run(path, tokenizer, keys)) for path in sources]
    names = ["135M", "360M"] if sample else _names([path for path, _ in found])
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
    told = {"training": {name: t.as_json() for name, t in trainings.items()}} if trainings else {}
    _write_json({**told, "comparison": table.to_dict("records"), "cautions": cautions}, json, output)
    if not json:
        from tokenwin.views.report_text import print_comparison

        print_comparison(table, trainings)
    if output and output.suffix.lower() != ".json":
        from tokenwin.views.report_page import write_comparison

        write_comparison(table, cautions, trainings, output)
    _say_written(output)


def _refuse_both(run_files: list[str] | None, sample: bool) -> None:
    if sample and run_files:
        raise InputError("Give a run or --sample, not both.")


def _names(paths: list[Source]) -> list[str]:
    """The shortest names that tell the files apart."""
    for names in (
        [(p.stem if isinstance(p, Path) and not os.path.isdir(p) else p.name) or str(p) for p in paths],
        [str(path) for path in paths],
    ):
        if len(set(names)) == len(names):
            return names
    return [f"{path} ({i + 1})" for i, path in enumerate(paths)]


def _checked(output: Path | None, inputs: list[Source]) -> Path | None:
    if output is None:
        return None
    if output.suffix.lower() not in (".html", ".htm", ".json"):
        raise InputError(f"The output {output} must end in .html or .json.")
    if os.path.realpath(expanded(output)) in {os.path.realpath(p) for p in inputs if isinstance(p, Path)}:
        raise InputError(f"{output} is an input too. Choose another name for the output.")
    check_writable(expanded(output))
    return expanded(output)


def _write_json(content: Any, to_stdout: bool, output: Path | None) -> None:
    """Strict, with null for NaN, and in ASCII, so that no character of a rollout reaches a terminal."""
    import json

    from tokenwin.run.records import json_text

    to_file = output is not None and output.suffix.lower() == ".json"
    text = (
        json.dumps(json.loads(json_text(content)), indent=1).replace("\x7f", "\\u007f")
        if to_stdout or to_file
        else ""
    )
    if to_stdout:
        print(text)
    if output and to_file:
        with replacing(output) as file:
            file.write(text.encode() + b"\n")


def _say_written(output: Path | None) -> None:
    if output:
        print(literal(f"Wrote {output}"), file=sys.stderr)
