"""The rollouts and tokens that show a finding."""

from typing import Any

import numpy as np

from tokenwin.analysis.batch import Batch
from tokenwin.analysis.bootstrap import Totals, ratio
from tokenwin.analysis.rules import Rule
from tokenwin.analysis.sums import NO_HINT, RunSums
from tokenwin.analysis.turns import CONTRASTS
from tokenwin.analysis.vocabulary import excerpt
from tokenwin.run.records import Detail, Pair
from tokenwin.run.repeats import REPEAT_TOKENS
from tokenwin.text.arrays import Floats

_EXAMPLES = 3


def examples_of(rule: Rule, pair: Pair, sums: RunSums) -> list[dict[str, Any]]:
    totals = sums.totals(None if pair.is_student else pair)
    strength, examples = _strength(rule, totals), []
    rows = np.flatnonzero(~np.isnan(strength) & (totals.table["length"] > 0))
    for row in rows[np.argsort(-strength[rows], kind="stable")[:_EXAMPLES]]:
        record = sums.run.contents.index[row].read(Detail.LOGPROBS)
        position = (
            record.n_tokens - 1 if pair.is_student else _position(rule, pair, Batch(sums.run, [record]))
        )
        text = excerpt(record, position, REPEAT_TOKENS if rule.shown_by == "repeated" else 1)
        examples.append({"rollout": record.rollout, "position": position, "text": text})
    return examples


def _strength(rule: Rule, totals: Totals) -> Any:
    """How well each rollout shows the finding, or NaN if it does not."""
    table, kind = totals.table, rule.shown_by
    own = f"against {rule.control}" if rule.control else "all"
    if kind == "cut":
        return np.where(table["cut"], 1.0, np.nan)
    if "step" in kind:
        steps = table["step answer" if kind == "answer step" else f"{own}.step" if rule.control else "step"]
        lead = _over_siblings(totals) * (-1 if kind == "step down" else 1)
        # Where a step only lowers the others, these are still the ones that gain.
        return np.where(lead > 0, steps, np.nan)
    if kind.startswith("teacher"):
        theirs = ratio(totals.per_problem(table["own.right"]), totals.per_problem(table["own.graded"]))
        lead = (theirs[totals.problem_of_row] - table["right"]) * (1 if kind == "teacher ahead" else -1)
        return np.where(table["graded"] & (lead > 0), lead, np.nan)
    if kind.endswith(" raised"):
        wanted = table["graded"] & (table["right"] == (kind == "right raised"))
        return np.where(wanted, ratio(table[f"{own}.sum"], table[f"{own}.n"]), np.nan)
    if kind.endswith(" reward"):
        rewards = table["reward"] * (1 if kind == "high reward" else -1)
        known = table["rewarded"] & (table["all.n"] > 0)
        wanted = known & (rewards >= np.median(rewards[known])) & (rewards > rewards[known].min())
        return np.where(wanted, ratio(table["all.sum"], table["all.n"]), np.nan)
    if kind == "overlap":
        return -ratio(table["top.overlap"], table["top.n"])
    if kind == "raised":
        return np.where(table["all.n"] > 0, table["weight_square"], np.nan)
    group = own if rule.control else "hinted" if kind == "leaked" else kind
    measure = "own" if rule.control else "n" if kind == "repeated" else "sum" if rule.direction else "abs"
    return np.where(table[f"{group}.n"] > 0, (rule.direction or 1) * table[f"{group}.{measure}"], np.nan)


def _over_siblings(totals: Totals) -> Floats:
    """Each rollout's reward less its problem's mean."""
    rewards, rewarded = totals.table["reward"], totals.table["rewarded"]
    means = ratio(totals.per_problem(rewards), totals.per_problem(rewarded))
    return np.where(rewarded, rewards - means[totals.problem_of_row], np.nan)


def _position(rule: Rule, pair: Pair, batch: Batch) -> int:
    values, marks = batch.values(pair), batch.marks(pair)
    if rule.shown_by in CONTRASTS:
        marks = batch.turn_marks
    # Measured from the same context as the figure is.
    base = NO_HINT if rule.shown_by in ("control", "leaked") else rule.control
    if base and batch.records[0].score(other := Pair(pair.teacher, base)):
        values -= batch.values(other)
    if (mark := "final answer" if rule.shown_by == "answer step" else rule.shown_by) in marks:
        values[~marks[mark]] = np.nan
    if rule.shown_by == "repeated":  # the commonest repeat, unless `first` or `last` leaves it out
        commonest = batch.repeats[0][1]
        return int(np.isnan(values).argmin()) if np.isnan(values[commonest]) else commonest
    if rule.shown_by == "clip" and batch.signal.loss:  # a clip may leave no push at all
        terms = batch.signal.terms(batch.records[0], pair)
        values = np.where(np.isnan(values), np.nan, terms.unclipped - terms.loss)
    sizes = rule.direction * values if rule.direction else np.abs(values)
    return int(np.nan_to_num(sizes, nan=-np.inf).argmax())
