"""`tokenwin score`. Its flags are those that scoring/options.py declares."""

import sys
from dataclasses import Field, fields
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer

from tokenwin.scoring.option_rules import Flag, Panel
from tokenwin.scoring.options import DEFAULT_RUN, Options

INCOMPLETE = 3  # the exit code of a run that was saved with gaps
STOPPED = "Stopped. Finished work is kept. To continue, run the same command again."


def score(**given: Any) -> None:
    """Sample responses from a student, score their tokens with it and its teachers, and save the run.

    \b
    For example, this makes the student its own teacher, by telling it the answer:
      tokenwin score --student localhost:30000 --teacher self --context answer_only --max-problems 8
    """
    if not score_and_print(given):
        raise typer.Exit(INCOMPLETE)


def score_and_print(given: dict[str, Any]) -> bool:
    """Returns False if some samples, scores or grades are missing from the saved run."""
    from tokenwin.inputs.problem_sets.sources import Name
    from tokenwin.scoring.output.claim import output_path
    from tokenwin.scoring.session import score_to_file

    options = Options.of(given | {"dataset": [Name(name) for name in given.get("dataset") or []] or None})
    path = output_path(options, DEFAULT_RUN)
    try:
        tally = score_to_file(options, path)
    except (KeyboardInterrupt, SystemExit):
        print(STOPPED, file=sys.stderr)
        raise
    if tally is not None:
        from tokenwin.views.terminal.scored import print_saved_run

        print_saved_run(path)
    return tally is None or tally.is_whole


def _flagged() -> list[Field[Any]]:
    """In the order of the help."""
    declared = {option.name: option for option in fields(Options) if option.metadata["flag"]}
    names = list(declared)
    for name, option in declared.items():
        if before := option.metadata["flag"].after:
            names.remove(name)
            names.insert(names.index(before) + 1, name)
    return [declared[n] for panel in Panel for n in names if declared[n].metadata["flag"].panel is panel]


def _parameter(option: Field[Any]) -> Parameter:
    """Every flag defaults to None, which leaves the choice to the config file and the library."""
    flag: Flag = option.metadata["flag"]
    name, default = flag.name or option.name, flag.default
    if default is None and type(option.default) in (int, float, str):
        default = str(option.default).removesuffix(".0")
    shown = typer.Option(
        f"--{name.replace('_', '-')}",
        help=f"{flag.help} Default: {default}." if default else flag.help,
        rich_help_panel=flag.panel.value,
        show_default=False,
        metavar=flag.metavar,
    )
    kind = option.metadata["rule"].flag_type | None
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, shown])


score.__signature__ = Signature(list(map(_parameter, _flagged())))  # type: ignore[attr-defined]
