"""Counts, mean delta, the winners' shares and AUROC for each (teacher, context)."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from tokenwin.analysis import outcome
from tokenwin.analysis.bootstrap import CORRELATION, SHARE, Estimate, Totals, ratio
from tokenwin.run.contents import Contents
from tokenwin.run.delta import DEFAULT_TIE, check_tie, winner_codes
from tokenwin.run.records import STUDENT_PAIR, Detail, Pair, Rollout, TeacherSample
from tokenwin.run.run import Run, check_run
from tokenwin.run.signal import Signal
from tokenwin.run.spans import spread
from tokenwin.run.verdicts import Verdicts
from tokenwin.text.arrays import Floats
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
    "beyond noise.n",
    "student.sum",
    "delta.sum",
    "loss.sum",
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
    """Give the main figures of each teacher and context, pooled over the tokens that the student wrote.

    A token's delta is the teacher's log-prob minus the student's. `tw.metrics` has many more figures, and
    says why any is NaN.

    Args:
        run: The run to describe.
        tie: A token whose delta is within this many nats of 0 counts as a tie.
        include_misaligned: Also count imported rollouts whose log-probs look shifted against their tokens.

    Returns:
        A row for each teacher and context. Columns that end in `_low` and `_high` bound 95% intervals.

        - `n_tokens` counts the tokens with a finite delta. `mean_delta` is their mean, and `teacher_share`,
          `student_share` and `tie_share` are the shares that the teacher raises, lowers and ties on.
        - `n_unscored`, `n_zero` (probability zero) and `n_misaligned` count the other tokens.
        - `auroc` says how well a rollout's mean delta separates right answers from wrong ones.
          `auroc_within` does so within each problem, and `auroc_length` uses length alone.
        - If teachers were sampled, `teacher_accuracy` and `teacher_length` describe their own answers.
        - If some scores are missing, `shared_mean_delta` covers the `n_shared` rollouts that all have scored.
        - For a teacher with another tokenizer, each matched span of text counts as one token. `n_joined` of
          `n_unscored` are the other tokens of those spans, and `coverage` is the share of tokens in them.
        - If rewards are not pass or fail, `rank_correlation` and `teacher_reward` are added.
        - Under a loss, the shares and AUROC describe the push, and `mean_push` and `mean_loss` are added.

    Example:
        >>> table = tw.summary(tw.sample()).set_index(["teacher", "context"])
        >>> print(table.loc[("self", "answer_only"), "mean_delta"].round(2))
        -0.12
    """
    check_run(run)
    run = Run(run.contents.trusting_misaligned(include_misaligned))
    return summary_table(tables_of(run, tie)[1], run.contents)


def summary_table(tables: dict[Pair, Table], contents: Contents) -> pd.DataFrame:
    verdicts, signal = contents.verdicts, contents.signal
    sampled = any(table["own.n"].any() for table in tables.values())
    rows = [
        {"teacher": pair[0], "context": pair[1], **_pooled(table, signal)} for pair, table in tables.items()
    ]
    own = ("teacher_accuracy", "teacher_length") if sampled else ()
    spans = ("n_joined", "coverage") if any(table["spanned"].any() for table in tables.values()) else ()
    of_loss = ("mean_push", "mean_push_low", "mean_push_high", "mean_loss") if signal.loss else ()
    pooled = pd.DataFrame(rows, columns=[*_COLUMNS, *own, *spans, *of_loss])
    scored = np.array([table["scored"] > 0 for table in tables.values()])
    if tables and (scored.any(0) != (shared := scored.all(0))).any():
        means = [float(ratio(t["all.sum"][shared].sum(), t["all.n"][shared].sum())) for t in tables.values()]
        pooled = pooled.assign(**{signal.named("shared_mean_delta"): means}, n_shared=int(shared.sum()))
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
    signal, floor = contents.signal, max(check_tie(tie), contents.provenance.noise_floor or 0)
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
                (
                    *_sums(record, span, pair, signal, tie, floor),
                    _is_scored(record, pair, signal),
                    _has_spans(record, pair),
                )
                for pair in pairs
            ]
        )
        if record.teacher_samples:
            answers.setdefault(record.problem, (row, record.teacher_samples))
    rollouts: Table = {name: np.array([values[i] for values in own]) for i, name in enumerate(_OWN)}
    siblings = {key: i for i, key in enumerate((entry.step, entry.problem) for entry in contents.index)}
    rollouts["group"] = np.array([siblings[entry.step, entry.problem] for entry in contents.index])
    # For pass or fail, AUROC says the same at less cost.
    rollouts["ranked"] = np.logical_and(rollouts["rewarded"], not verdicts.pass_or_fail)
    by_pair = np.array(sums, np.float64).reshape(len(own), len(pairs), len(_SUMS))
    tables = {}
    for i, pair in enumerate(pairs):
        table = rollouts | dict(zip(_SUMS, by_pair[:, i].T, strict=True))
        table["all.n"] = table["student"] + table["tie"] + table["teacher"]
        tables[pair] = table | _teachers_own(answers.values(), pair, rollouts, verdicts)
    return rollouts, tables


def _pooled(table: Table, signal: Signal) -> dict[str, Any]:
    totals = Totals(table, table["problem"])
    n = totals["all.n"]
    means: dict[str, float] = {}
    for word, column in (("push", "all.sum"), ("delta", "delta.sum")):
        mean = Estimate.of(ratio(totals[column], n), totals.problems_with(table["all.n"]))
        means |= {f"mean_{word}": mean.value, f"mean_{word}_low": mean.low, f"mean_{word}_high": mean.high}
    auroc = Estimate.of(*outcome.auroc(totals, outcome.means(totals))).within(SHARE)
    return {
        "n_tokens": int(n[0]),
        **{f"{winner}_share": ratio(totals[winner], n)[0] for winner in ("teacher", "student", "tie")},
        **{name: int(table[name].sum()) for name in ("n_unscored", "n_zero", "n_misaligned", "n_joined")},
        "coverage": ratio(
            n + totals["n_joined"] + totals["n_zero"], n + totals["n_unscored"] + totals["n_zero"]
        )[0],
        **means,
        "mean_loss": outcome.mean_loss(totals, signal.loss)[0][0] if signal.loss else np.nan,
        "auroc": auroc.value,
        "auroc_low": auroc.low,
        "auroc_high": auroc.high,
        "auroc_within": outcome.auroc_within(totals, outcome.means(totals))[0][0],
        "auroc_length": outcome.auroc(totals, outcome.lengths(totals))[0][0],
        "teacher_accuracy": ratio(totals["own.right"], totals["own.graded"])[0],
        "teacher_length": ratio(totals["own.length"], totals["own.n"])[0],
    }


def _by_reward(table: Table) -> list[float]:
    totals = Totals(table, table["problem"])
    means = outcome.means(totals)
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


def _is_scored(record: Rollout, pair: Pair, signal: Signal) -> bool:
    return not (record.misaligned or record.why_missing(signal.baseline(pair)) or record.why_missing(pair))


def _has_spans(record: Rollout, pair: Pair) -> bool:
    return getattr(record.score(pair), "span_ends", None) is not None


def _sums(record: Rollout, span: slice, pair: Pair, signal: Signal, tie: float, floor: float) -> list[float]:
    written = record.segment[span] != TOOL
    if record.misaligned:
        return [0, 0, 0, 0, 0, int(written.sum()), 0, 0, 0, 0, 0, 0]
    baseline, teacher = signal.compared(record, pair)
    values, missing, joined = signal.values(record, pair), np.isnan(baseline) | np.isnan(teacher), 0
    if (inner := signal.inner_tokens(record, pair)) is not None:
        joined = int((inner & ~spread(missing, inner))[span].sum())
    if signal.loss:
        missing |= np.isnan(values)
    counted = written & np.isfinite(values[span])

    def summed(column: Floats) -> float:
        own = column[span][counted]
        return float(own.sum(dtype=np.float64, where=np.isfinite(own)))

    finite, unscored = values[span][counted], int(missing[span][written].sum())
    return [
        *np.bincount(winner_codes(finite, tie * signal.scale), minlength=3),
        unscored,
        int(written.sum()) - len(finite) - unscored,
        0,
        total := summed(values),
        joined,
        int(np.count_nonzero(np.abs(finite) > np.float32(floor * signal.scale))),
        summed(record.logprob(STUDENT_PAIR) if inner is None or signal.control else baseline),
        summed(signal.deltas(record, pair)) if signal.loss else total,
        summed(signal.terms(record, pair).loss) if signal.loss else 0,
    ]
