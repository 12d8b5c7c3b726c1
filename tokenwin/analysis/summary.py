"""Counts, mean delta, the winners' shares and AUROC for each (teacher, context)."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from tokenwin.analysis import outcome
from tokenwin.analysis.bootstrap import CORRELATION, SHARE, Estimate, Totals, ratio
from tokenwin.run.delta import DEFAULT_TIE, check_tie, delta, winner_codes
from tokenwin.run.records import STUDENT_PAIR, Detail, Pair, Rollout, TeacherSample
from tokenwin.run.run import Run
from tokenwin.run.spans import compared, inner_tokens, spread
from tokenwin.run.verdicts import Verdicts
from tokenwin.text.segments import TOOL

Table = dict[str, Any]
"""Columns with a value per rollout."""

_OWN = (
    "rollout",
    "problem",
    "rollouts",
    "length",
    "length_known",
    "graded",  # right or wrong
    "right",
    "rewarded",
    "reward",
    "finish_known",
    "cut",
)
_SUMS = (
    "student",
    "tie",
    "teacher",
    "n_unscored",
    "n_zero",
    "n_misaligned",
    "all.sum",
    "n_joined",
    "scored",
    "spanned",
)
_COLUMNS = (
    *("teacher", "context", "n_tokens", "mean_delta", "teacher_share", "student_share", "tie_share"),
    *("n_unscored", "n_zero", "n_misaligned", "auroc", "auroc_within", "auroc_length"),
    *("mean_delta_low", "mean_delta_high", "auroc_low", "auroc_high"),
)
_BY_REWARD = (
    *("rank_correlation", "rank_correlation_within", "rank_correlation_length"),
    *("rank_correlation_low", "rank_correlation_high"),
)


def summary(run: Run, tie: float = DEFAULT_TIE, *, include_misaligned: bool = False) -> pd.DataFrame:
    """A row per (teacher, context), pooled over the tokens that the model wrote.

    `n_tokens` counts the finite deltas of aligned rollouts, and the mean and the shares are theirs.
    `n_unscored`, `n_zero` (probability zero) and `n_misaligned` count the other tokens. AUROC ranks rollouts
    by mean delta, or by length. `_low` and `_high` bound 95% intervals. Where teachers were sampled,
    `teacher_accuracy` and `teacher_length` are those of their own answers. Where a rollout has one
    pair's scores and lacks another's, `shared_mean_delta` is over the `n_shared` that all have scored.
    Across tokenizers a span counts once: `n_joined` of `n_unscored` are the other tokens of scored spans,
    and `coverage` is the share of tokens in such spans. Where there are rewards but no rollout is right or
    wrong, `rank_correlation` and `teacher_reward` stand in. `metrics` explains any NaN.
    """
    run = Run(run.contents.trusting_misaligned(include_misaligned))
    return summary_table(tables_of(run, tie)[1], run.contents.verdicts)


def summary_table(tables: dict[Pair, Table], verdicts: Verdicts) -> pd.DataFrame:
    sampled = any(table["own.n"].any() for table in tables.values())
    rows = [{"teacher": pair[0], "context": pair[1], **_pooled(table)} for pair, table in tables.items()]
    own = ("teacher_accuracy", "teacher_length") if sampled else ()
    spans = ("n_joined", "coverage") if any(table["spanned"].any() for table in tables.values()) else ()
    pooled = pd.DataFrame(rows, columns=[*_COLUMNS, *own, *spans])
    scored = np.array([table["scored"] > 0 for table in tables.values()])
    if tables and (scored.any(0) != (shared := scored.all(0))).any():
        means = [float(ratio(t["all.sum"][shared].sum(), t["all.n"][shared].sum())) for t in tables.values()]
        pooled = pooled.assign(shared_mean_delta=means, n_shared=int(shared.sum()))
    if verdicts.rewards_only:
        pooled = pooled.join(pd.DataFrame(list(map(_by_reward, tables.values())), columns=_BY_REWARD))
    if sampled and verdicts.teachers_rewards_only:
        rewards = [float(ratio(t["own.reward"].sum(), t["own.rewarded"].sum())) for t in tables.values()]
        pooled = pooled.assign(teacher_reward=rewards)
    return pooled


def tables_of(
    run: Run, tie: float, records: Iterable[Rollout] | None = None
) -> tuple[Table, dict[Pair, Table]]:
    """What belongs to the rollouts themselves, and for each pair that with its sums.

    A caller that reads the run anyway can hand on its `records`.
    """
    contents = run.contents
    pairs, verdicts = contents.pairs, contents.verdicts
    check_tie(tie)
    own, sums = [], []
    answers: dict[int, tuple[int, list[TeacherSample]]] = {}  # once for each problem, at its first row
    for row, record in enumerate(contents.records(Detail.LOGPROBS) if records is None else records):
        finish, span = record.finish, contents.span(record)
        outcomes = (*_grade(verdicts.of(record), record.reward), finish is not None, finish == "length")
        own.append(
            (
                record.rollout,
                record.problem,
                1,
                record.n_written,
                record.n_tokens > 0 or not record.response,
                *outcomes,
            )
        )
        sums.append(
            [
                (*_sums(record, span, pair, tie), _is_scored(record, pair), _has_spans(record, pair))
                for pair in pairs
            ]
        )
        if record.teacher_samples:
            answers.setdefault(record.problem, (row, record.teacher_samples))
    rollouts: Table = {name: np.array([values[i] for values in own]) for i, name in enumerate(_OWN)}
    # For pass or fail, AUROC says the same at less cost.
    rollouts["ranked"] = np.logical_and(rollouts["rewarded"], not verdicts.pass_or_fail)
    by_pair = np.array(sums, np.float64).reshape(len(own), len(pairs), len(_SUMS))
    tables = {}
    for i, pair in enumerate(pairs):
        table = rollouts | dict(zip(_SUMS, by_pair[:, i].T, strict=True))
        table["all.n"] = table["student"] + table["tie"] + table["teacher"]
        tables[pair] = table | _teachers_own(answers.values(), pair, rollouts, verdicts)
    return rollouts, tables


def _pooled(table: Table) -> dict[str, Any]:
    totals = Totals(table, table["problem"])
    n = totals["all.n"]
    mean = Estimate.of(ratio(totals["all.sum"], n), totals.problems_with(table["all.n"]))
    auroc = Estimate.of(*outcome.auroc(totals, outcome.mean_deltas(totals))).within(SHARE)
    return {
        "n_tokens": int(n[0]),
        **{f"{winner}_share": ratio(totals[winner], n)[0] for winner in ("teacher", "student", "tie")},
        **{name: int(table[name].sum()) for name in ("n_unscored", "n_zero", "n_misaligned", "n_joined")},
        "coverage": ratio(
            n + totals["n_joined"] + totals["n_zero"], n + totals["n_unscored"] + totals["n_zero"]
        )[0],
        "mean_delta": mean.value,
        "mean_delta_low": mean.low,
        "mean_delta_high": mean.high,
        "auroc": auroc.value,
        "auroc_low": auroc.low,
        "auroc_high": auroc.high,
        "auroc_within": outcome.auroc_within(totals, outcome.mean_deltas(totals))[0][0],
        "auroc_length": outcome.auroc(totals, outcome.lengths(totals))[0][0],
        "teacher_accuracy": ratio(totals["own.right"], totals["own.graded"])[0],
        "teacher_length": ratio(totals["own.length"], totals["own.n"])[0],
    }


def _by_reward(table: Table) -> list[float]:
    totals = Totals(table, table["problem"])
    means = outcome.mean_deltas(totals)
    pooled = Estimate.of(*outcome.rank_correlation(totals, means)).within(CORRELATION)
    within = outcome.rank_correlation_within(totals, means)[0][0]
    length = outcome.rank_correlation(totals, outcome.lengths(totals))[0][0]
    return [pooled.value, within, length, pooled.low, pooled.high]


def _grade(right: bool | None, reward: float | None) -> tuple[bool, bool, bool, float]:
    """The columns `graded`, `right`, `rewarded` and `reward`."""
    return right is not None, bool(right), reward is not None, reward or 0.0


def _teachers_own(
    answers: Iterable[tuple[int, list[TeacherSample]]], pair: Pair, rollouts: Table, verdicts: Verdicts
) -> Table:
    names = ("own.n", "own.length", "own.graded", "own.right", "own.rewarded", "own.reward")
    columns = np.zeros((len(names), len(rollouts["rollout"])))
    for row, samples in answers:
        for s in samples:
            if (s.teacher, s.context) == pair and s.n_tokens is not None:
                columns[:, row] += (1, s.n_tokens, *_grade(verdicts.of_teacher(s), s.reward))
    return dict(zip(names, columns, strict=True))


def _is_scored(record: Rollout, pair: Pair) -> bool:
    return not (record.misaligned or record.why_missing(STUDENT_PAIR) or record.why_missing(pair))


def _has_spans(record: Rollout, pair: Pair) -> bool:
    return getattr(record.score(pair), "span_ends", None) is not None


def _sums(record: Rollout, span: slice, pair: Pair, tie: float) -> list[float]:
    written = record.segment[span] != TOOL
    if record.misaligned:
        return [0, 0, 0, 0, 0, int(written.sum()), 0, 0]
    student, teacher = compared(record, pair)
    joined = 0
    if (inner := inner_tokens(record, pair)) is not None:
        joined = int((inner & ~spread(np.isnan(student) | np.isnan(teacher), inner))[span].sum())
    student, teacher = student[span][written], teacher[span][written]
    deltas = delta(student, teacher)
    finite = deltas[np.isfinite(deltas)]
    unscored = int((np.isnan(student) | np.isnan(teacher)).sum())
    winners = np.bincount(winner_codes(finite, tie), minlength=3)
    return [
        *winners,
        unscored,
        len(deltas) - len(finite) - unscored,
        0,
        float(finite.sum(dtype=np.float64)),
        joined,
    ]
