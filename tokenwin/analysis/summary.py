"""Counts, mean delta and the winners' shares for each (teacher, context)."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from tokenwin.run.delta import DEFAULT_TIE, check_tie, delta, winner_codes
from tokenwin.run.records import STUDENT_PAIR, Pair, Rollout, TeacherSample, teacher_samples_by_problem
from tokenwin.run.run import Run
from tokenwin.text.segments import TOOL

_SUMS = ("student", "tie", "teacher", "n_unscored", "n_zero", "n_misaligned", "delta")


def summary(run: Run, tie: float = DEFAULT_TIE) -> pd.DataFrame:
    """A row per (teacher, context), pooled over the tokens that the model wrote.

    `n_tokens` counts the finite deltas of aligned rollouts, and the mean and the shares are theirs.
    `n_unscored`, `n_zero` (probability zero) and `n_misaligned` count the other tokens. Where teachers were
    sampled, `teacher_accuracy` and `teacher_length` are those of their own answers. Where some
    rollout has the scores of one pair and lacks another's, `shared_mean_delta` compares the pairs on the
    `n_shared` rollouts that all have scored.
    """
    return summary_of(((record, run._span(record)) for record in run._records), run._pairs, tie)


def summary_of(spans: Iterable[tuple[Rollout, slice]], pairs: list[Pair], tie: float) -> pd.DataFrame:
    """Needs one rollout in memory at a time."""
    check_tie(tie)
    totals, shared = np.zeros((2, len(pairs), len(_SUMS)))
    n_shared = n_partial = 0

    def counted() -> Iterator[Rollout]:
        nonlocal n_shared, n_partial
        for record, span in spans:
            its = np.reshape([_sums(record, span, pair, tie) for pair in pairs], totals.shape)
            totals[:] += its
            if not (record.misaligned or record.why_missing(STUDENT_PAIR)):
                scored = [not record.why_missing(pair) for pair in pairs]
                shared[:] += its * all(scored)
                n_shared += all(scored)
                n_partial += any(scored) and not all(scored)
            yield record

    answers = teacher_samples_by_problem(counted())
    sums = pd.DataFrame(totals, columns=list(_SUMS))
    n_tokens = sums["student"] + sums["tie"] + sums["teacher"]
    return pd.DataFrame(
        {
            "teacher": [teacher for teacher, _ in pairs],
            "context": [context for _, context in pairs],
            "n_tokens": n_tokens.astype(np.int64),
            "mean_delta": _mean_delta(totals),
            **{f"{winner}_share": sums[winner] / n_tokens for winner in ("teacher", "student", "tie")},
            **{name: sums[name].astype(np.int64) for name in ("n_unscored", "n_zero", "n_misaligned")},
            **({"shared_mean_delta": _mean_delta(shared), "n_shared": n_shared} if n_partial else {}),
            **_teachers_own([sample for samples in answers.values() for sample in samples], pairs),
        }
    )


def _mean_delta(totals: Any) -> Any:
    sums = pd.DataFrame(totals, columns=list(_SUMS))
    return sums["delta"] / (sums["student"] + sums["tie"] + sums["teacher"])


def _teachers_own(samples: list[TeacherSample], pairs: list[Pair]) -> dict[str, list[float]]:
    def mean(values: list[float]) -> float:
        return sum(values) / len(values) if values else np.nan

    own = [[sample for sample in samples if (sample.teacher, sample.context) == pair] for pair in pairs]
    columns = {
        "teacher_accuracy": [mean([s.reward > 0 for s in its if s.reward is not None]) for its in own],
        "teacher_length": [mean([s.n_tokens for s in its if s.n_tokens is not None]) for its in own],
    }
    return columns if samples else {}


def _sums(record: Rollout, span: slice, pair: Pair, tie: float) -> list[float]:
    written = record.segment[span] != TOOL
    if record.misaligned:
        return [0, 0, 0, 0, 0, int(written.sum()), 0]
    student, teacher = (record.logprob(scorer)[span][written] for scorer in (STUDENT_PAIR, pair))
    deltas = delta(student, teacher)
    finite = deltas[np.isfinite(deltas)]
    unscored = int((np.isnan(student) | np.isnan(teacher)).sum())
    winners = np.bincount(winner_codes(finite, tie), minlength=3)
    return [*winners, unscored, len(deltas) - len(finite) - unscored, 0, float(finite.sum(dtype=np.float64))]
