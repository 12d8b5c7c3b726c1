"""Which rollouts are right: by a correctness column, by pass or fail rewards, or by a threshold."""

import json

import pandas as pd
import pytest

import tokenwin as tw
from tests.builders import PAIR, rollout, run
from tokenwin.run.records import TeacherSample

pytestmark = pytest.mark.filterwarnings("error")
T, F = True, False


def rewarded(*rewards, **fields):
    return run(*(rollout(i, reward=reward, **fields) for i, reward in enumerate(rewards)))


def with_column(*grades):
    return run(*(rollout(i, reward=reward, correct=correct) for i, (reward, correct) in enumerate(grades)))


def rights(of):
    return [None if right is pd.NA else bool(right) for right in of.rollouts().right]


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [
        ([0, 1, None], [F, T, None]),
        ([-1, 1], [F, T]),
        ([0, 0], [F, F]),
        ([-1, -1], [F, F]),
        ([1, 1], [T, T]),
        ([-1, 0, 1], [None] * 3),
        ([-1, 0], [None] * 2),
        ([0, 0.1, 1], [None] * 3),
        ([0.02, 0.03], [None] * 2),
        ([None], [None]),
    ],
)
def test_only_rewards_that_are_plainly_pass_or_fail_decide(rewards, expected):
    assert rights(rewarded(*rewards)) == expected
    assert rewarded(*rewards).rollouts().right.dtype == "boolean"


def test_a_correctness_column_decides_and_its_gaps_stay_unknown():
    assert rights(with_column((1, F), (0, T), (None, T), (1, None))) == [F, T, T, None]


def test_a_threshold_gives_a_view_that_is_saved(tmp_path):
    whole = rewarded(0.2, 0.5, 0.9, None)
    judged = whole.right_above(0.5)
    assert (rights(judged), rights(whole)) == ([F, F, T, None], [None] * 4)
    assert "right_above" not in whole.provenance
    assert rights(judged.right_above(0).last(1)) == [T, T, T, None]
    judged.save(tmp_path / "run.parquet")
    assert rights(tw.load(tmp_path / "run.parquet")) == [F, F, T, None]


@pytest.mark.parametrize(
    ("given", "why", "expected"),
    [
        (rewarded(0, 1), "pass or fail", [F, T]),
        (with_column((9, F), (0.1, T)), "correctness column", [F, T]),
        (rewarded(None), "no rewards", [None]),
    ],
)
def test_a_threshold_that_decides_nothing_says_so(given, why, expected):
    with pytest.warns(tw.TokenwinWarning, match=f"right_above=2 is not used .*{why}"):
        assert rights(given.right_above(2)) == expected


@pytest.mark.parametrize("bad", [float("nan"), float("inf"), "0.5", None, True])
def test_a_threshold_is_a_finite_number(bad):
    with pytest.raises(tw.InputError, match="finite number"):
        rewarded(0.5).right_above(bad)


def test_where_does_not_change_the_rule():
    whole = rewarded(0, 1, 2)
    assert rights(whole.where("reward < 2")) == [None, None]
    assert rights(whole.right_above(1).where("reward < 2")) == [F, F]
    assert rights(whole.where("reward < 2").right_above(1)) == [F, F]
    assert rights(with_column((1, None), (1, T)).where("rollout == 0")) == [None]


@pytest.mark.parametrize(
    ("query", "kept"),
    [
        ("right", [0]),
        ("not right", [1]),
        ("~right", [1]),
        ("right == False", [1]),
        ("right.isna()", [2]),
        ("right or rollout == 2", [0, 2]),
        ("not right and n_tokens > 0", [1]),
    ],
)
def test_an_unknown_verdict_is_selected_as_neither(query, kept):
    assert rewarded(1, 0, None).where(query).rollouts().rollout.tolist() == kept


def test_selecting_right_ones_where_none_can_be_says_why():
    with pytest.warns(tw.TokenwinWarning, match="right_above"):
        assert not rewarded(0.2, 0.3).where("right")


def test_the_table_holds_what_audits_a_grade():
    table = rewarded(0, extracted_answer="7", feedback="Off by one.").rollouts()
    assert table[["extracted_answer", "feedback"]].to_numpy().tolist() == [["7", "Off by one."]]


def test_a_notebook_shows_a_mean_reward_in_place_of_a_count():
    scores = rewarded(0.02, 0.03)
    assert ">0.025<" in scores._repr_html_()
    assert "graded" not in scores._repr_html_()
    assert "1 of 2 graded" in scores.right_above(0.02)._repr_html_()


@pytest.mark.parametrize(("function", "accuracy"), [(None, 0.5), ("grade:score", 0)])
def test_a_teachers_answers_are_judged_on_the_scale_of_their_grader(function, accuracy):
    """Without a reward function they were graded 0 or 1, whatever the log's rewards are."""
    answers = [
        TeacherSample(teacher=PAIR[0], context=PAIR[1], sample=i, reward=i, n_tokens=5) for i in (0, 1)
    ]
    settings = json.dumps({"settings": {"reward": function}})
    sampled = rewarded(2, 3, teacher_samples=answers, provenance=settings)
    assert tw.summary(sampled.right_above(2.5)).teacher_accuracy[0] == accuracy
