"""`tokenwin branch`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from tokenwin.cli.options import DEFAULT_RUN, RightAbove, Tokenizer, viewed
from tokenwin.cli.score import INCOMPLETE
from tokenwin.errors import InputError


def branch(
    run_file: Annotated[Path, typer.Argument(metavar="RUN", help="A run that `score` wrote.")] = DEFAULT_RUN,
    student: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="The run's student: a server's URL, a name or a folder."),
    ] = None,
    teacher: Annotated[
        list[str] | None,
        typer.Option(
            metavar="MODEL", help="A teacher of the run that should continue too. Repeat it for several."
        ),
    ] = None,
    rollout: Annotated[
        int | None, typer.Option(help="Default: wrong rollouts of problems that the student can solve.")
    ] = None,
    position: Annotated[
        int | None, typer.Option(help="Keep this many tokens. Default: search for the turning points.")
    ] = None,
    samples: Annotated[int, typer.Option(help="Continuations of each kind, with --position.")] = 16,
    budget: Annotated[int, typer.Option(help="Continuations in all, for a search.")] = 512,
    seed: Annotated[
        int | None, typer.Option(help="Another seed adds more continuations. Default: 0.")
    ] = None,
    output: Annotated[Path | None, typer.Option(help="Default: add to the run in place.")] = None,
    reward: Annotated[
        str | None, typer.Option(metavar="MODULE:F", help="The reward function that the run was graded with.")
    ] = None,
    right_above: RightAbove = None,
    tokenizer: Tokenizer = None,
    config: Annotated[
        Path | None, typer.Option(help="A TOML file of `score`, for its other options.")
    ] = None,
) -> None:
    """Continue a rollout from one token, or find the tokens at which it went wrong."""
    from contextlib import ExitStack, closing

    from tokenwin import files
    from tokenwin.inputs.load import load
    from tokenwin.run import store
    from tokenwin.run.run import Run
    from tokenwin.scoring.branching.request import Request
    from tokenwin.scoring.options import Options
    from tokenwin.scoring.runner import Runner
    from tokenwin.views.branch_text import print_branches

    if files.is_database_address(run_file):
        raise InputError(
            "A database holds no scores to branch from, and is never written to. Make a run first: "
            "tokenwin score --rollouts ADDRESS --student MODEL --teacher MODEL"
        )
    request, path = Request(rollout, position, samples, budget), files.expanded(output or run_file)
    given = {"student": student, "teachers": teacher, "seed": seed, "reward": reward, "tokenizer": tokenizer}
    options = Options.of(given | {"config": config})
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
            print("Stopped. Finished work is kept: the same command goes on from here.", file=sys.stderr)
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
        raise InputError(f"{output} exists. Choose another --output, or name it as the run to add to it.")
    try:
        next(store.read(output))
    except InputError as error:
        raise InputError(
            f"{run_file} is another program's file, so it is left alone. Give --output."
        ) from error
