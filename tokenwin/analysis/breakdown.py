"""How the signal is spread over kinds of tokens."""

from typing import Any

import numpy as np
import pandas as pd

from tokenwin.analysis.bootstrap import Estimate, ratio
from tokenwin.analysis.marks import CLASSES
from tokenwin.analysis.sums import ENTROPY_BINS, RunSums
from tokenwin.analysis.turns import TOOL_USE, TURNS
from tokenwin.errors import InputError
from tokenwin.run.delta import DEFAULT_TIE
from tokenwin.run.run import Run, check_run

# For each way to break down: the prefix of its groups in the sums, and their names.
WAYS = {
    "segment": ("segment ", ("think", "response", "answer", "stop")),
    "class": ("class ", tuple(CLASSES)),
    "entropy": ("entropy ", tuple(ENTROPY_BINS)),
    "answer": ("", ("final answer", "any box", "box in thinking", "box outside thinking")),
    "landmark": ("", ("first token", "end of thinking", "stop", "hesitation", "repeated", "leaked")),
}
WAYS_OF_TURNS = {"turn": ("turn ", tuple(TURNS)), "tool": ("", TOOL_USE)}
_EVERY_WAY = WAYS | WAYS_OF_TURNS
_COLUMNS = [
    *("teacher", "context", "group", "n_tokens", "token_share", "signal_share", "mean_delta", "low", "high"),
    *("mean_delta_right", "mean_delta_wrong", "mean_of_rollouts"),
]


def breakdown(run: Run, by: str = "segment") -> pd.DataFrame:
    """Show how each teacher treats different kinds of token, such as thinking, digits or the final answer.

    Args:
        run: The run to describe.
        by: How to group the tokens. "segment" is the part of the response, "class" the type of text (such as
            words or digits), and "entropy" how unsure the student was. "answer" picks out the final answer
            and boxes, and "landmark" the first token, the stop token, repeats and the like. A run with
            several turns can also be grouped by "turn" and by "tool".

    Returns:
        A row for each teacher, context and group that has a scored token. `low` and `high` bound the 95%
        interval of `mean_delta`, and `signal_share` is the group's share of the sum of absolute deltas.

    Example:
        >>> table = tw.breakdown(tw.sample(), by="segment")
        >>> table["group"].unique().tolist()
        ['response', 'answer', 'stop']
    """
    check_run(run)
    if by not in _EVERY_WAY:
        raise InputError(f"`by` must be one of {', '.join(_EVERY_WAY)}, not {by!r}.")
    sums = RunSums(run, DEFAULT_TIE, slopes=False)
    if by in WAYS_OF_TURNS and not sums.has_turns:
        raise InputError(
            f"A breakdown by {by} needs rollouts with several turns, and no rollout of this run has a second "
            "turn. Score with --environment, or import trajectories."
        )
    scored = [table for table in sums.tables.values() if table["all.n"].any()]
    if by == "entropy" and scored and not any("forks.n" in table for table in scored):
        raise InputError("This run holds no entropies. Score it with --top-logprobs.")
    return breakdown_table(sums, by)


def breakdown_table(sums: RunSums, by: str) -> pd.DataFrame:
    (prefix, groups), rows = _EVERY_WAY[by], []
    for pair, table in sums.tables.items():
        totals = sums.totals(pair)
        for group in groups:
            n, total, size = (
                table.get(f"{prefix}{group}.{name}", np.zeros(0)) for name in ("n", "sum", "abs")
            )
            if not n.any():
                continue
            mean = Estimate.of(
                ratio(totals[f"{prefix}{group}.sum"], totals[f"{prefix}{group}.n"]), totals.problems_with(n)
            )
            shares = (n.sum() / table["all.n"].sum(), float(ratio(size.sum(), table["all.abs"].sum())))
            sides: Any = (table["right"], table["graded"] & ~table["right"])
            by_reward = (float(ratio(total[side].sum(), n[side].sum())) for side in sides)
            rows.append(
                [
                    *pair,
                    group,
                    int(n.sum()),
                    *shares,
                    mean.value,
                    mean.low,
                    mean.high,
                    *by_reward,
                    (total[n > 0] / n[n > 0]).mean(),
                ]
            )
    return pd.DataFrame(rows, columns=list(map(sums.signal.named, _COLUMNS)))
