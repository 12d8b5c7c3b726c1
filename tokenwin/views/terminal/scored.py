"""The short summary that `score` prints when it has saved a run."""

from pathlib import Path

import numpy as np
import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tokenwin.analysis.summary import summary
from tokenwin.errors import count, warn
from tokenwin.run import store
from tokenwin.run.delta import DEFAULT_TIE
from tokenwin.run.run import Run
from tokenwin.run.verdicts import NOT_PASS_OR_FAIL
from tokenwin.text.literal import literal

_LEFT_OUT = {"n_unscored": "unscored", "n_zero": "zero prob.", "n_misaligned": "misaligned"}


def print_saved_run(path: Path) -> None:
    """Prints how many rollouts are right, and a row for each teacher and context."""
    run = Run(store.index(path))
    table, verdicts = summary(run), run.contents.verdicts
    outcomes = [entry.reward if verdicts.rewards_only else verdicts.of(entry) for entry in run.contents.index]
    graded = np.array([outcome for outcome in outcomes if outcome is not None])
    told = (
        f"mean reward {graded.mean():.4g}"
        if verdicts.rewards_only
        else f"{(graded == 1).sum()} right, {(graded == 0).sum()} wrong"
    )
    ungraded = f", {len(outcomes) - len(graded)} not graded" if len(graded) < len(outcomes) else ""
    print(literal(f"{path}: {count(len(outcomes), 'rollout')} ({told}{ungraded})"))
    if verdicts.rewards_only:
        print(f"There is no accuracy, because {NOT_PASS_OR_FAIL}.")
    if verdicts.unused_threshold:
        warn(verdicts.unused_threshold)
    if len(table):
        console = Console(highlight=False)
        console.width = console.width if console.is_terminal else 200  # a log should cut no name
        console.print(_summary_table(table))
        print(
            "A token's delta is the teacher's log-prob minus the student's. "
            f"A delta within {DEFAULT_TIE} of 0 counts as a tie."
        )
        if "coverage" in table:
            print(
                "For a teacher with another tokenizer, each span of matching text counts as one token. "
                "Coverage is the share of tokens that lie in such spans."
            )
        if "n_shared" in table:
            shared = count(table.n_shared[0], "rollout")
            print(f"To compare rows, use the shared mean, which covers the {shared} that all have scored.")


def _summary_table(summary: pd.DataFrame) -> Table:
    summary = summary.assign(n_unscored=summary["n_unscored"] - summary.get("n_joined", 0))
    left_out = [name for name in _LEFT_OUT if summary[name].any()]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in ("teacher", "context"):
        table.add_column(name, overflow="fold")
    for name in ("tokens", "mean delta", "raises", "lowers", "ties", *(_LEFT_OUT[n] for n in left_out)):
        table.add_column(name, justify="right")
    if "coverage" in summary:
        table.add_column("coverage", justify="right")
    if "n_shared" in summary:
        table.add_column("shared mean", justify="right")
    if "teacher_accuracy" in summary:
        table.add_column(
            "own mean reward" if "teacher_reward" in summary else "own answers right", justify="right"
        )
    own_name, own_form = (
        ("teacher_reward", ".4g") if "teacher_reward" in summary else ("teacher_accuracy", ".0%")
    )
    for row in summary.to_dict("records"):
        own = [row[own_name]] if own_name in row else []
        shares = [f"{row[f'{winner}_share']:.1%}" for winner in ("teacher", "student", "tie")]
        table.add_row(
            Text(literal(row["teacher"])),
            Text(literal(row["context"])),
            f"{row['n_tokens']:,}",
            *([_signed(row["mean_delta"]), *shares] if row["n_tokens"] else ["-"] * 4),
            *(f"{row[name]:,}" for name in left_out),
            *([f"{np.nan_to_num(row['coverage']):.1%}"] if "coverage" in row else []),
            *([_signed(row["shared_mean_delta"])] if "n_shared" in row else []),
            *("-" if np.isnan(value) else f"{value:{own_form}}" for value in own),
        )
    return table


def _signed(mean: float) -> str:
    return "-" if np.isnan(mean) else f"{round(mean, 4) + 0:+.4f}"
