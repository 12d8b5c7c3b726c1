"""Apply the rules to a run, correcting for their number, and find the rollouts that show each finding."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tokenwin.analysis.batch import Batch
from tokenwin.analysis.bootstrap import Estimate, Totals, ratio
from tokenwin.analysis.ledger import CONTROLS, Ledger
from tokenwin.analysis.marks import REPEAT_TOKENS
from tokenwin.analysis.metrics import METRICS, OF_ROLLOUTS, against
from tokenwin.analysis.rules import RULES, Rule
from tokenwin.analysis.vocabulary import excerpt
from tokenwin.run.delta import DEFAULT_TIE
from tokenwin.run.records import Pair
from tokenwin.run.run import Run

_EXAMPLES = 3
_COLUMNS = [
    "finding",
    "severity",
    "teacher",
    "context",
    "metric",
    "value",
    "low",
    "high",
    "text",
    "advice",
    "examples",
]
_SAME_MODEL = ("model", "weight_version", "prompts_digest")


def findings(run: Run, tie: float = DEFAULT_TIE, *, include_misaligned: bool = False) -> pd.DataFrame:
    """What stands out, the most serious first: each with its figure, 95% interval, advice and examples.

    A finding needs a minimum effect, and to stay clear of no effect after correcting for all tried.
    """
    return findings_table(Ledger(run._trusting_misaligned(include_misaligned), tie))


@dataclass
class _Figures(dict[str, Any]):
    """The metrics of one pair, by name, worked out when a rule or its text asks."""

    totals: Totals
    control: str | None

    def estimate(self, name: str) -> Estimate:
        return (METRICS | (against(self.control) if self.control else {}))[name].estimate(self.totals)

    def __missing__(self, name: str) -> Any:
        value = self.estimate(name).value
        return _Unknown() if np.isnan(value) else value


class _Unknown:
    def __format__(self, _: str) -> str:
        return "unknown"


def findings_table(ledger: Ledger) -> pd.DataFrame:
    totals = {pair: ledger.totals(pair) for pair in (None, *ledger.run._pairs)}
    tried = []
    for rule in RULES:
        for pair in [None] if rule.metric in OF_ROLLOUTS else ledger.run._pairs:
            if pair is None or _applies(rule, pair, ledger):
                figures = _Figures(totals[pair], rule.control)
                if not np.isnan((estimate := figures.estimate(rule.metric)).error):
                    tried.append((rule, pair, figures, estimate))
    tests = len({(rule.metric, rule.control, pair) for rule, pair, _, _ in tried})  # each is two-sided
    rows = []
    for rule, pair, figures, e in tried:
        if _holds(rule, e, tests) and (pair is None or _matters(rule, pair, figures, ledger, tests)):
            text = f"{rule.says.format_map(figures)[:-1]} [{e.low:{rule.form}}, {e.high:{rule.form}}]."
            examples = _examples(rule, pair, figures.totals, ledger)
            rows.append(
                [
                    rule.name,
                    rule.severity,
                    *(pair or (None, None)),
                    rule.metric,
                    e.value,
                    e.low,
                    e.high,
                    text,
                    rule.advice,
                    examples,
                ]
            )
    return pd.DataFrame(rows, columns=_COLUMNS)


def _applies(rule: Rule, pair: Pair, ledger: Ledger) -> bool:
    if rule.control:
        return rule.control in ledger.controls_of(pair)
    settings = ledger.run.provenance.get("settings") or {}
    student, teacher = (
        settings.get("student") or {},
        settings.get("teachers", {}).get(pair[0], {}).get(pair[1], {}),
    )
    is_null = "prompts_digest" in student and all(student.get(name) == teacher.get(name) for name in _SAME_MODEL)
    if rule.name == "null_not_zero" or is_null:
        return rule.name == "null_not_zero" and is_null
    if rule.name == "no_signal":  # a control may well have none
        return (
            pair[1] not in CONTROLS
            or len({context for teacher, context in ledger.run._pairs if teacher == pair[0]}) == 1
        )
    return True


def _holds(rule: Rule, estimate: Estimate, tests: int) -> bool:
    side = np.sign(rule.least - rule.null)
    return bool(
        side * (estimate.value - rule.least) >= 0
        and side * (estimate.value - rule.null) > estimate.margin(tests)
    )


def _matters(rule: Rule, pair: Pair, figures: _Figures, ledger: Ledger, tests: int) -> bool:
    if rule.metric != "beyond_noise_share" and not figures.estimate("beyond_noise_share").value > 0:
        return rule.metric == "accuracy_gain"  # shares of pure noise say nothing
    if rule.control and CONTROLS[0] in ledger.controls_of(pair):
        # That a control does as much means something only if the hint does something.
        without_hint = against(CONTROLS[0])["control_ratio"].estimate(figures.totals)
        return abs(without_hint.value - 1) > max(0.05, without_hint.margin(tests))
    return rule.only_if(lambda name: figures.estimate(name).value)


def _examples(rule: Rule, pair: Pair | None, totals: Totals, ledger: Ledger) -> list[dict[str, Any]]:
    strength, examples = _strength(rule, totals), []
    for row in np.argsort(-np.nan_to_num(strength, nan=-np.inf), kind="stable")[:_EXAMPLES]:
        record = ledger.run._records[row]
        if not np.isnan(strength[row]) and record.n_tokens:
            position = (
                record.n_tokens - 1 if pair is None else _position(rule, pair, Batch(ledger.run, [record]))
            )
            text = excerpt(record, position, REPEAT_TOKENS if rule.shown_by == "repeated" else 1)
            examples.append({"rollout": record.rollout, "position": position, "text": text})
    return examples


def _strength(rule: Rule, totals: Totals) -> Any:
    """How well each rollout shows the finding, or NaN if it does not."""
    table, kind = totals.table, rule.shown_by
    if kind == "cut":
        return np.where(table["cut"], 1.0, np.nan)
    if kind.startswith("teacher"):
        own = ratio(totals.per_problem(table["own.right"]), totals.per_problem(table["own.graded"]))
        lead = (own[totals.problem_of_row] - table["right"]) * (1 if kind == "teacher ahead" else -1)
        return np.where(table["graded"] & (lead > 0), lead, np.nan)
    if kind.endswith(" raised"):
        wanted = table["graded"] & (table["right"] == (kind == "right raised"))
        return np.where(wanted, ratio(table["all.sum"], table["all.n"]), np.nan)
    if kind == "overlap":
        return -ratio(table["top.overlap"], table["top.n"])
    if rule.form == "+.2f":  # the direction matters
        return np.sign(rule.least) * np.where(table[f"{kind}.n"] > 0, table[f"{kind}.sum"], np.nan)
    column = {
        "raised": "weight_square",
        "control": f"against {rule.control}.theirs",
        "repeated": "repeated.n",
    }
    values = table[column.get(kind, f"{kind}.abs")]
    return np.where((values > 0) | ((kind == "all") & (table["all.n"] > 0)), values, np.nan)


def _position(rule: Rule, pair: Pair, batch: Batch) -> int:
    if rule.shown_by == "repeated":
        return batch.repeats[0][1]
    deltas, marks = batch.deltas((pair[0], rule.control) if rule.control else pair), batch.marks(pair)
    if rule.shown_by in marks:
        deltas[~marks[rule.shown_by]] = np.nan
    signed = rule.shown_by.endswith("raised") or rule.form == "+.2f"
    sizes = (np.sign(rule.least) * deltas) if signed else np.abs(deltas)
    return int(np.nan_to_num(sizes, nan=-np.inf).argmax())
