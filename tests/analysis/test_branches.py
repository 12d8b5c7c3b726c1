"""What stored continuations say, on synthetic runs."""

import numpy as np
import pytest
from scipy import stats

import tokenwin as tw
from tests.builders import PAIR, rollout, run
from tokenwin.analysis.branches import Success, success_curve
from tokenwin.analysis.report import report_on
from tokenwin.run.records import Branch

LENGTH = 40


def made(position, right, n, **fields):
    return [
        Branch(position=position, reward=float(i < right), n_tokens=1, seed=i, **fields) for i in range(n)
    ]


def turning(number, before, after, deltas=None, student=None, purpose="confirm"):
    """At position 5, with so many right of 24 on each side."""
    student = np.full(LENGTH, -2.0) if student is None else student
    record = rollout(
        number, student=student, teachers={PAIR: student + (0 if deltas is None else deltas)}, reward=0.0
    )
    forced = int(record.ids[5])
    record.branches = made(5, before, 24, purpose=purpose) + made(
        5, after, 24, purpose=purpose, forced_id=forced
    )
    return record


def test_a_pivot_has_the_published_interval():
    """Newcombe (1998), example (a): 56 of 70 against 48 of 80 gives 0.0524 to 0.3339."""
    record = rollout(reward=0.0)
    record.branches = made(1, 48, 80, purpose="confirm") + made(1, 56, 70, purpose="confirm", forced_id=1)
    [row] = tw.pivots(run(record)).itertuples()
    assert (row.before, row.after, row.low, row.high) == pytest.approx((0.6, 0.8, 0.0524, 0.3339), abs=1e-4)
    assert Success(3, 10).interval == pytest.approx(
        tuple(stats.binomtest(3, 10).proportion_ci(method="wilson"))
    )


def test_only_fresh_continuations_confirm():
    records = turning(0, 24, 0), turning(1, 24, 0, purpose="search"), turning(2, 14, 10)
    assert tw.pivots(run(*records))["rollout"].tolist() == [0]


def test_the_curve_is_of_the_rollouts_own_tokens():
    record = turning(0, 20, 4)
    record.branches += made(5, 9, 9, forced_id=1) + made(5, 9, 9, teacher="t", context="c") + made(6, 1, 2)
    record.branches.append(Branch(position=6, reason="failed"))
    assert success_curve(record, run(record).contents.verdicts) == {5: (20, 24), 6: (5, 26)}


def said(deltas, student=None):
    records = (turning(i, 22, 2, deltas, student) for i in range(8))
    return report_on(run(*records), 0.05).turning_points


def test_a_teacher_that_lowers_just_the_slip_beats_chance():
    text = said(np.where(np.arange(LENGTH) == 5, -1, 0))
    assert "8 turning points" in text
    assert "8 of 8 for teacher / context (1.0 by chance), which is significantly more than chance" in text


@pytest.mark.parametrize("student", [None, np.where(np.arange(LENGTH) % 5, -0.01, -3)])
def test_one_that_lowers_every_unlikely_token_does_not(student):
    deltas = np.full(LENGTH, -1) if student is None else np.where(student < -1, -1, 0)
    text = said(deltas, student)
    assert "8 of 8 for teacher / context (8.0 by chance)" in text
    assert "more than chance" not in text
