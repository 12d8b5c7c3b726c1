"""Apply the rules to a run, correcting for their number, and find the rollouts that show each finding."""

from string import Formatter
from typing import Any

import numpy as np
import pandas as pd

from tokenwin.analysis.batch import Batch
from tokenwin.analysis.bootstrap import Estimate, Totals, ratio
from tokenwin.analysis.marks import REPEAT_TOKENS
from tokenwin.analysis.metrics import METRICS, OF_ROLLOUTS, against
from tokenwin.analysis.rules import RULES, Rule
from tokenwin.analysis.sums import CONTROLS, RunSums
from tokenwin.analysis.vocabulary import excerpt
from tokenwin.run.delta import DEFAULT_TIE
from tokenwin.run.records import Detail, Pair
from tokenwin.run.run import Run

_EXAMPLES = 3
_LEAST_HINT_EFFECT = 0.05  # on the size of deltas, as a share of that with the hint
_COLUMNS = [
    *("finding", "severity", "teacher", "context", "metric"),
    *("value", "low", "high", "text", "advice", "examples"),
]
_SAME_MODEL = ("model", "weight_version", "prompts_digest")


def findings(run: Run, tie: float = DEFAULT_TIE, *, include_misaligned: bool = False) -> pd.DataFrame:
    """What stands out, the most serious first: each with its figure, 95% interval, advice and examples.

    A finding needs a minimum effect, and to stay clear of no effect after correcting for all tried.
    """
    return findings_table(RunSums(Run(run.contents.trusting_misaligned(include_misaligned)), tie))


class _Figures:
    """The metrics of one pair, by name, worked out when a rule or its text first asks."""

    def __init__(self, totals: Totals) -> None:
        self.totals = totals
        self._known: dict[tuple[str, str | None], Estimate] = {}

    def estimate(self, name: str, control: str | None = None) -> Estimate:
        if (name, control) not in self._known:
            metric = (against(control) if control else METRICS)[name]
            self._known[name, control] = metric.estimate(self.totals)
        return self._known[name, control]

    def value(self, name: str) -> float:
        return self.estimate(name).value

    def sentence(self, rule: Rule) -> str:
        text = ""
        for words, name, form, _ in Formatter().parse(rule.says):
            text += words
            if name == "figure":
                e = self.estimate(rule.metric, rule.control)
                text += f"{e.value:{rule.form}} [{e.low:{rule.form}}, {e.high:{rule.form}}]"
            elif name:
                text += "unknown" if np.isnan(self.value(name)) else f"{self.value(name):{form}}"
        return text


def findings_table(sums: RunSums) -> pd.DataFrame:
    figures = {pair: _Figures(sums.totals(pair)) for pair in (None, *sums.run.contents.pairs)}
    tried = []
    for rule in RULES:
        for pair in [None] if rule.metric in OF_ROLLOUTS else sums.run.contents.pairs:
            if pair is None or _applies(rule, pair, sums):
                estimate = figures[pair].estimate(rule.metric, rule.control)
                if not np.isnan(estimate.error):
                    tried.append((rule, pair, estimate))
    tests = len({(rule.metric, rule.control, pair) for rule, pair, _ in tried})  # each is two-sided
    rows = []
    for rule, pair, e in tried:
        holds = rule.reached_by(e.value) and e.differs_from(rule.null, tests)
        if holds and _matters(rule, figures[pair], tests):
            labels = (rule.name, rule.severity, *(pair or (None, None)), rule.metric)
            text, examples = figures[pair].sentence(rule), _examples(rule, pair, figures[pair].totals, sums)
            rows.append([*labels, e.value, e.low, e.high, text, rule.advice, examples])
    return pd.DataFrame(rows, columns=_COLUMNS)


def _applies(rule: Rule, pair: Pair, sums: RunSums) -> bool:
    if _is_null(pair, sums.run) != (rule.applies_to == "null pairs"):
        return False
    if rule.rewards_only and not sums.run.contents.verdicts.rewards_only:
        return False
    if rule.applies_to == "leads" and pair[1] in CONTROLS:
        return [teacher for teacher, _ in sums.run.contents.pairs].count(pair[0]) == 1
    return rule.control is None or rule.control in sums.controls_of(pair)


def _is_null(pair: Pair, run: Run) -> bool:
    """Is this the student's own model on the student's own prompts?"""
    settings = run.contents.provenance.settings
    student, teacher = settings.student, settings.of_pair(pair)
    if not (student and teacher and student.prompts_digest):
        return False
    return all(getattr(student, name) == getattr(teacher, name) for name in _SAME_MODEL)


def _matters(rule: Rule, figures: _Figures, tests: int) -> bool:
    if rule.needs_signal and not figures.value("beyond_noise_share") > 0:
        return False
    if rule.control and f"against {CONTROLS[0]}.n" in figures.totals:
        # That a control does as much means something only if the hint does something.
        no_hint = figures.estimate("control_ratio", CONTROLS[0])
        if not (abs(no_hint.value - 1) > _LEAST_HINT_EFFECT and no_hint.differs_from(1, tests)):
            return False
    return rule.only_if(figures.value)


def _examples(rule: Rule, pair: Pair | None, totals: Totals, sums: RunSums) -> list[dict[str, Any]]:
    strength, examples = _strength(rule, totals), []
    rows = np.flatnonzero(~np.isnan(strength) & (totals.table["length"] > 0))
    for row in rows[np.argsort(-strength[rows], kind="stable")[:_EXAMPLES]]:
        record = sums.run.contents.index[row].read(Detail.LOGPROBS)
        position = record.n_tokens - 1 if pair is None else _position(rule, pair, Batch(sums.run, [record]))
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
    if kind.endswith(" reward"):
        rewards = table["reward"] * (1 if kind == "high reward" else -1)
        known = table["rewarded"] & (table["all.n"] > 0)
        wanted = known & (rewards >= np.median(rewards[known])) & (rewards > rewards[known].min())
        return np.where(wanted, ratio(table["all.sum"], table["all.n"]), np.nan)
    if kind == "overlap":
        return -ratio(table["top.overlap"], table["top.n"])
    if kind == "raised":
        return np.where(table["all.n"] > 0, table["weight_square"], np.nan)
    group = f"against {rule.control}" if rule.control else kind
    measure = "theirs" if rule.control else "n" if kind == "repeated" else "sum" if rule.direction else "abs"
    return np.where(table[f"{group}.n"] > 0, (rule.direction or 1) * table[f"{group}.{measure}"], np.nan)


def _position(rule: Rule, pair: Pair, batch: Batch) -> int:
    deltas, marks = batch.deltas(Pair(pair[0], rule.control) if rule.control else pair), batch.marks(pair)
    if rule.shown_by in marks:
        deltas[~marks[rule.shown_by]] = np.nan
    if rule.shown_by == "repeated":  # the commonest repeat, unless `first` or `last` leaves it out
        commonest = batch.repeats[0][1]
        return int(np.isnan(deltas).argmin()) if np.isnan(deltas[commonest]) else commonest
    no_hint = Pair(pair[0], CONTROLS[0])
    if rule.control and batch.records[0].score(no_hint):  # the figure measures shifts from there
        deltas -= batch.deltas(no_hint)
    sizes = rule.direction * deltas if rule.direction else np.abs(deltas)
    return int(np.nan_to_num(sizes, nan=-np.inf).argmax())
