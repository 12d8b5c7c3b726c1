"""`tokenwin branch`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from tokenwin.cli.options import DEFAULT_RUN, RightAbove, Tokenizer, viewed
from tokenwin.cli.score import INCOMPLETE, STOPPED
from tokenwin.errors import InputError


def branch(
    run_file: Annotated[
        Path, typer.Argument(metavar="RUN", help="Name a run that `tokenwin score` wrote.")
    ] = DEFAULT_RUN,
    student: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL", help="Name the run's student, by a server's URL, a model's name or a folder."
        ),
    ] = None,
    teacher: Annotated[
        list[str] | None,
        typer.Option(
            metavar="MODEL",
            help="Have this teacher of the run write continuations too. Repeat it for several.",
        ),
    ] = None,
    rollout: Annotated[
        int | None,
        typer.Option(
            help="Continue the rollout with this number. By default, wrong rollouts are chosen from problems "
            "that the student can solve."
        ),
    ] = None,
    position: Annotated[
        int | None,
        typer.Option(
            help="Keep this many tokens of the rollout, and continue from there. By default, search for the "
            "tokens that change the student's chance of success."
        ),
    ] = None,
    samples: Annotated[
        int,
        typer.Option(help="With --position, sample this many continuations for each model and first token."),
    ] = 16,
    budget: Annotated[
        int, typer.Option(help="Without --position, spend at most this many continuations on the search.")
    ] = 512,
    seed: Annotated[
        int | None, typer.Option(help="Give a different seed to add more continuations. Default: 0.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(help="Save the result in this file. By default, RUN itself is updated.")
    ] = None,
    reward: Annotated[
        str | None, typer.Option(metavar="MODULE:F", help="Name the reward function that graded the run.")
    ] = None,
    environment: Annotated[
        str | None, typer.Option(metavar="NAME", help="Name the environment that the run was sampled in.")
    ] = None,
    right_above: RightAbove = None,
    tokenizer: Tokenizer = None,
    config: Annotated[
        Path | None, typer.Option(help="Read other options of `tokenwin score` from this TOML file.")
    ] = None,
) -> None:
    """Find the tokens at which a rollout went wrong, by sampling and grading continuations of it.

    \b
    Search rollout 7 for turning points, or continue it from its first 20 tokens:
      tokenwin branch run.parquet --student localhost:30000 --rollout 7
      tokenwin branch run.parquet --student localhost:30000 --rollout 7 --position 20
    """
    from contextlib import ExitStack, closing

    from tokenwin import files
    from tokenwin.inputs.load import load
    from tokenwin.run import store
    from tokenwin.run.run import Run
    from tokenwin.scoring.branching.request import Request
    from tokenwin.scoring.options import Options
    from tokenwin.scoring.runner import Runner
    from tokenwin.views.terminal.branches import print_branches

    if files.is_database_address(run_file):
        raise InputError(
            "A database holds no scores to branch from, and tokenwin never writes to one. Make a run first: "
            "tokenwin score --rollouts ADDRESS --student MODEL --teacher MODEL"
        )
    request, path = Request(rollout, position, samples, budget), files.expanded(output or run_file)
    given = {"student": student, "teachers": teacher, "seed": seed, "reward": reward, "tokenizer": tokenizer}
    options = Options.of(given | {"config": config, "environment": environment})
    store.check_output(path)
    with ExitStack() as stack:
        stack.enter_context(files.locked(path))  # before it is read, or another command's work could be lost
        stored = load(run_file, tokenizer)
        # The threshold judges this call's continuations, and is not saved over the run's own.
        verdicts = viewed(stored, right_above=right_above, minus=None, loss=None).contents.verdicts
        run = Run(replace(stored.contents, verdicts=verdicts))
        _check_replaceable(path, files.expanded(run_file))
        try:
            grown = stack.enter_context(closing(Runner(lasting=False))).branch(run, request, options, path)
        except (KeyboardInterrupt, SystemExit):
            print(STOPPED, file=sys.stderr)
            raise
    asked = [entry for entry in grown.contents.index if entry is not run.contents.entry(entry.rollout)]
    print_branches(grown.contents.only(asked), position, path)
    if request.gaps(asked):
        raise typer.Exit(INCOMPLETE)


def _check_replaceable(output: Path, run_file: Path) -> None:
    from tokenwin.run import store

    if not output.exists():
        return
    if not (run_file.exists() and output.samefile(run_file)):
        raise InputError(f"{output} exists. Choose another --output. To add to that file, give it as RUN.")
    try:
        next(store.read(output))
    except InputError as error:
        raise InputError(
            f"{run_file} is another program's file, so tokenwin will not change it. Give --output."
        ) from error
