"""Format a comparison's figures as table cells and lines of text, for both the terminal and the page."""

from typing import Any

import pandas as pd

from tokenwin.analysis.comparing.sides import ALL
from tokenwin.analysis.metrics import MAIN, NO_THRESHOLD
from tokenwin.analysis.report import NO_ACCURACY
from tokenwin.errors import count
from tokenwin.views.report.wording import Cells, with_interval

# Each is a main metric where the one beside it is missing.
_STAND_INS = {
    "mean_reward": "accuracy",
    "rank_correlation": "auroc",
    "rank_correlation_within": "auroc_within",
}


def legend(comparison: pd.DataFrame) -> str:
    return (
        f"Changes are from {comparison['run'].iloc[0]}. Brackets hold 95% intervals, and * marks a change "
        "that is significant after correcting for the number of comparisons."
    )


def main_metrics(comparison: pd.DataFrame) -> set[str]:
    """Those that the terminal shows, and that the page draws."""
    unjudged = set(comparison["metric"][comparison["note"] == NO_THRESHOLD])
    spare = {metric for metric, missing in _STAND_INS.items() if missing not in unjudged}
    spare |= {"mean_delta"} if "mean_push" in set(comparison["metric"]) else set()
    return {metric for metric in comparison["metric"] if metric in MAIN or metric.startswith("pass@")} - spare


def notes(comparison: pd.DataFrame) -> list[str]:
    rows = comparison[comparison["metric"] == "accuracy"]
    lacking = rows["run"][rows["note"] == NO_THRESHOLD].unique()
    which = "" if len(lacking) == rows["run"].nunique() else f"{', '.join(lacking)}: "
    return [which + NO_ACCURACY] if len(lacking) else []


def tables(comparison: pd.DataFrame, wanted: set[str]) -> list[Cells]:
    """A table for the rollouts, and one for the teachers. Under each figure stands its change."""
    found, of_student = [], comparison["teacher"].isna()
    named = comparison.fillna({"teacher": "", "context": "", "control": ""})
    for rows in (named[of_student], named[~of_student]):
        known = rows[rows["value"].notna() & rows["metric"].isin(wanted)]
        if not (metrics := list(dict.fromkeys(zip(known["metric"], known["control"], strict=True)))):
            continue
        cells = [["run", *(m.replace("_", " ") + (c and f" against {c}") for m, c in metrics)]]
        keys = rows.groupby(["source", "context", "run", "teacher"], sort=False)
        order = {key: i for i, key in enumerate(dict.fromkeys(name[:2] for name, _ in keys))}
        for (source, context, run, teacher), group in sorted(keys, key=lambda item: order[item[0][:2]]):
            by_metric = {(row["metric"], row["control"]): row for row in group.to_dict("records")}
            chosen = [by_metric.get(m) for m in metrics]
            whose, where = teacher and f": {teacher} / {context}", "" if source == ALL else f" on {source}"
            cells.append([f"{run}{whose}{where}", *map(_value, chosen)])
            if set(changes := list(map(_change, chosen))) - {"-"}:
                shared = group["n_shared"].iloc[0]
                how = f" on {count(shared, 'shared problem')}" if shared else ", unpaired"
                cells.append([f"  change{how}", *changes])
        found.append(cells)
    return found


def _value(row: dict[Any, Any] | None) -> str:
    return with_interval(row["value"], row["low"], row["high"], row["metric"]) if row else "-"


def _change(row: dict[Any, Any] | None) -> str:
    if not row:
        return "-"
    figures = row["difference"], row["difference_low"], row["difference_high"]
    return ("* " if row["changed"] is True else "") + with_interval(*figures, row["metric"], signed=True)
