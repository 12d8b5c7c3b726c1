"""Counts, means and shares, against sums done by hand."""

import numpy as np
import pytest

from tests.builders import PAIR, rollout, run
from tokenwin.analysis.summary import summary
from tokenwin.inputs.load import load
from tokenwin.text.segments import RESPONSE, TOOL

COUNTS = ["n_tokens", "n_unscored", "n_zero", "n_misaligned"]
SHARES = ["teacher_share", "student_share", "tie_share"]


def first_row(run, columns, **options):
    return summary(run, **options)[columns].iloc[0].tolist()


@pytest.fixture
def uneven():
    """Deltas 1, 0.5 and 0, then -3.5. The mean of the rollouts' means would be -1.5."""
    return run(rollout(0, None, [-2] * 3, {PAIR: [-1, -1.5, -2]}), rollout(1, None, [-1], {PAIR: [-4.5]}))


def test_tokens_are_pooled_over_rollouts(uneven):
    assert first_row(uneven, ["teacher", "context", "mean_delta"]) == [*PAIR, -0.5]
    assert first_row(uneven, SHARES) == [0.5, 0.25, 0.25]
    assert first_row(uneven, COUNTS) == [4, 0, 0, 0]


def test_the_tie_moves_the_shares_but_not_the_mean(uneven):
    assert first_row(uneven, [*SHARES, "mean_delta"], tie=0.5) == [0.25, 0.25, 0.5, -0.5]


def test_windows_and_filters_narrow_it(uneven):
    assert first_row(uneven.last(1), ["n_tokens", "mean_delta"]) == [2, -1.75]
    assert first_row(uneven.where("rollout == 0").first(2), ["n_tokens", "mean_delta"]) == [2, 0.75]


@pytest.mark.parametrize("name", ["run.jsonl", "run.parquet"])
def test_unscored_and_probability_zero_are_counted_apart_and_enter_no_mean(tmp_path, name):
    teacher = [None, np.nan, -np.inf, -9999, -3.4e38, -3, -0.5]
    run(rollout(teachers={PAIR: teacher})).save(tmp_path / name)
    assert first_row(load(tmp_path / name), [*COUNTS, "mean_delta", *SHARES]) == [
        2,
        2,
        3,
        0,
        -0.75,
        0.5,
        0.5,
        0,
    ]


def test_each_token_is_counted_once_whichever_side_lacks_a_value():
    student, teacher = [None, -9999, -9999, -9999, None], [-1, -1, -9999, None, None]
    assert first_row(run(rollout(0, None, student, {PAIR: teacher})), COUNTS) == [0, 3, 2, 0]


def test_misaligned_rollouts_are_counted_apart_and_tool_tokens_not_at_all():
    fields = {"teachers": {PAIR: [-2, -50, None]}, "segment": [RESPONSE, TOOL, TOOL]}
    mixed = run(rollout(0, **fields), rollout(1, misaligned=True, **fields))
    assert first_row(mixed, [*COUNTS, "mean_delta"]) == [1, 0, 0, 1, -1]


def test_a_pair_with_no_scores_has_null_means_not_0():
    table = summary(run(rollout(0, teachers={PAIR: [-1, -1], ("big", "hint"): None}), rollout(1, [])))
    assert table[["teacher", *COUNTS]].to_numpy().tolist() == [["teacher", 2, 0, 0, 0], ["big", 0, 2, 0, 0]]
    assert table.loc[1, ["mean_delta", *SHARES]].isna().all()


def test_an_empty_selection_keeps_its_pairs_and_no_teacher_means_no_rows(uneven):
    assert first_row(uneven.where("rollout > 9"), COUNTS) == [0, 0, 0, 0]
    table = summary(run(rollout(teachers={})))
    assert (len(table), list(table)) == (0, list(summary(uneven)))
