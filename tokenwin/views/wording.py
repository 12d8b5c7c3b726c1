"""A report and a comparison as rows of text, which the terminal and the page both show."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tokenwin.analysis.compare import ALL
from tokenwin.analysis.metrics import Unit, unit_of
from tokenwin.analysis.report import NO_ACCURACY, Report
from tokenwin.errors import count
from tokenwin.run.verdicts import NOT_PASS_OR_FAIL

Cells = list[list[str]]
"""A table, its heading first."""

_MAIN = (
    "accuracy",
    "length",
    "cut_share",
    "mean_delta",
    "teacher_share",
    "auroc",
    "auroc_within",
    "reverse_kl",
)
# Each is a main metric where the one beside it is missing.
_STAND_INS = {
    "mean_reward": "accuracy",
    "rank_correlation": "auroc",
    "rank_correlation_within": "auroc_within",
}


@dataclass(frozen=True)
class Finding:
    """One finding, told for the first pair that has it."""

    row: dict[Any, Any]
    who: str | None
    also: list[str]


def figure(value: float, metric: str, *, signed: bool = False) -> str:
    if np.isnan(value):
        return "-"
    sign, unit = "+" if signed else "", unit_of(metric)
    if unit is Unit.SHARE:
        return f"{value:{sign}.0%}" if abs(value) >= 0.1 or not value else f"{value:{sign}.1%}"
    if unit is Unit.CORRELATION:
        return f"{round(value, 2) + 0:+.2f}"
    if unit is Unit.REWARD and 0 < abs(value) < 0.1:  # rewards come on any scale
        return f"{value:{sign}#.3g}" if abs(value) > 1e-12 else f"{0:{sign}.3f}"
    if unit is Unit.TOKENS:
        return f"{value:{sign},.0f}"
    if unit is Unit.AUROC:
        return f"{value:{sign}.2f}"
    return f"{round(value, 3) + 0:{'+' if unit is Unit.SIGNED else sign}.3f}"


def with_interval(value: float, low: float, high: float, metric: str, *, signed: bool = False) -> str:
    texts = [figure(number, metric, signed=signed) for number in (value, low, high)]
    return texts[0] if np.isnan(low) else "{} [{}, {}]".format(*texts)


def headline(report: Report) -> str:
    counts, floor = report.counts, report.sums.noise_floor
    parts = [f"{count(counts['n_rollouts'], 'rollout')} of {count(counts['n_problems'], 'problem')}"]
    parts += _grades(report) or ["no rewards"]
    lengths = report.sums.rollouts["length"][report.sums.rollouts["length_known"]]
    parts += [f"{lengths.mean():,.0f} tokens on average" if len(lengths) else "no tokens yet"]
    parts += [f"tie {report.sums.tie:g}"]
    return ", ".join([*parts, *([] if floor is None else [f"noise floor {floor:.2g}"])])


def _grades(report: Report) -> list[str]:
    counts, verdicts, parts = report.counts, report.sums.run.contents.verdicts, []
    if counts["n_graded"] and not verdicts.rewards_only:
        rule = f" ({verdicts.meaning})" if verdicts.by_threshold else ""
        rule = " (by the correctness column)" if verdicts.has_column else rule
        parts.append(f"{counts['n_right'] / counts['n_graded']:.0%} right{rule}")
    if not (verdicts.pass_or_fail or np.isnan(report.mean_reward)):
        parts.append(f"mean reward {figure(report.mean_reward, 'mean_reward')}")
    return parts


def summary_cells(report: Report) -> Cells:
    table = report.summary
    title, ranking = (
        ("reward rank correlation", "rank_correlation") if "rank_correlation" in table else ("AUROC", "auroc")
    )
    plain = ("teacher_share", "student_share", f"{ranking}_within", f"{ranking}_length")
    cells = [["teacher / context", "tokens", "mean delta", "raises", "lowers", title, "within", "by length"]]
    for row in table.to_dict("records"):
        mean, ranked = (
            with_interval(row[m], row[f"{m}_low"], row[f"{m}_high"], m) for m in ("mean_delta", ranking)
        )
        raises, lowers, within, length = (figure(row[name], name) for name in plain)
        who = f"{row['teacher']} / {row['context']}"
        cells.append([who, f"{row['n_tokens']:,}", mean, raises, lowers, ranked, within, length])
    for name, heading in (("teacher_accuracy", "own answers"), ("teacher_reward", "own reward")):
        if name in table:
            _add_column(cells, heading, [figure(value, name) for value in table[name]])
    if "n_shared" in table:
        means = [figure(value, "mean_delta") for value in table["shared_mean_delta"]]
        _add_column(cells, f"on {table['n_shared'].iloc[0]} shared", means)
    if "coverage" in table:
        _add_column(
            cells, "coverage", ["-" if share != share else f"{share:.1%}" for share in table["coverage"]]
        )
    left_out = table[["n_unscored", "n_zero", "n_misaligned"]].sum(axis=1) - table.get("n_joined", 0)
    if left_out.any():
        _add_column(cells, "left out", [f"{n:,}" for n in left_out])
    return _without_empty_columns(cells)


def grouped_findings(report: Report) -> list[Finding]:
    found: dict[tuple[str, str], Finding] = {}
    for row in report.findings.to_dict("records"):
        who = f"{row['teacher']} / {row['context']}" if isinstance(row["teacher"], str) else None
        first = found.setdefault((row["finding"], row["text"][:9]), Finding(row, who, []))
        if first.row is not row and who:
            first.also.append(who)
    return list(found.values())


def main_metrics(comparison: pd.DataFrame) -> set[str]:
    """Those that the terminal shows, and that the page draws."""
    unjudged = set(comparison["metric"][comparison["note"] == NOT_PASS_OR_FAIL])
    stand_ins = {metric for metric, missing in _STAND_INS.items() if missing in unjudged}
    return {*_MAIN, *stand_ins, *(metric for metric in comparison["metric"] if metric.startswith("pass@"))}


def comparison_notes(comparison: pd.DataFrame) -> list[str]:
    rows = comparison[comparison["metric"] == "accuracy"]
    lacking = rows["run"][rows["note"] == NOT_PASS_OR_FAIL].unique()
    which = "" if len(lacking) == rows["run"].nunique() else f"{', '.join(lacking)}: "
    return [which + NO_ACCURACY] if len(lacking) else []


def comparison_cells(table: pd.DataFrame, wanted: set[str]) -> list[Cells]:
    """A table for the rollouts, and one for the teachers. Under each figure stands its change."""
    tables, table = [], table.fillna({"control": ""})
    for rows in (table[table["teacher"].isna()], table[table["teacher"].notna()]):
        known = rows[rows["value"].notna() & rows["metric"].isin(wanted)]
        metrics = list(dict.fromkeys(zip(known["metric"], known["control"], strict=True)))
        cells = [
            ["run", *(m.replace("_", " ") + (control and f" against {control}") for m, control in metrics)]
        ]
        keys = rows.fillna({"teacher": "", "context": ""}).groupby(
            ["source", "context", "run", "teacher"], sort=False
        )
        order = {key: i for i, key in enumerate(dict.fromkeys(name[:2] for name, _ in keys))}
        for (source, context, run, teacher), group in sorted(keys, key=lambda item: order[item[0][:2]]):
            by_metric = {(row["metric"], row["control"]): row for row in group.to_dict("records")}
            label = (
                f"{run}"
                + (f": {teacher} / {context}" if teacher else "")
                + ("" if source == ALL else f" on {source}")
            )
            chosen = [by_metric.get(m) for m in metrics]
            cells.append(
                [
                    label,
                    *(
                        with_interval(r["value"], r["low"], r["high"], r["metric"]) if r else "-"
                        for r in chosen
                    ),
                ]
            )
            changes = [
                with_interval(
                    r["difference"], r["difference_low"], r["difference_high"], r["metric"], signed=True
                )
                if r
                else "-"
                for r in chosen
            ]
            if set(changes) - {"-"}:
                shared = group["n_shared"].iloc[0]
                cells.append([f"  change, on {shared} shared" if shared else "  change, unpaired", *changes])
        tables += [cells] if metrics else []
    return tables


def _add_column(cells: Cells, name: str, values: list[str]) -> None:
    for line, value in zip(cells, [name, *values], strict=True):
        line.append(value)


def _without_empty_columns(cells: Cells) -> Cells:
    kept = [i for i, column in enumerate(zip(*cells, strict=True)) if set(column[1:]) - {"-"}]
    return [[line[i] for i in kept] for line in cells] if kept else []
