"""The explorer's strip, filter, header and card, for each way in which a run is graded."""

import pytest
from playwright.sync_api import expect

from tests.builders import run
from tests.cli.in_process import run_command
from tests.views.driver import Driver, assert_cells, write
from tests.views.examples import NAN, with_deltas
from tokenwin.views.grades import grades

pytestmark = pytest.mark.slow


def rewarded(*rewards, **fields):
    return run(*(with_deltas(i, [1, -1], reward=reward, **fields) for i, reward in enumerate(rewards)))


def test_plain_rewards_are_shown_as_amounts(page, tmp_path):
    given = rewarded(0.02, 0.03, None, 0.0225, answer="5", reward_reason="the sum of a and b")
    explorer = Driver(page, write(given, tmp_path / "page.html"))
    assert_cells(explorer.margin("reward"), [0, 1, NAN, 0.25])
    expect(page.get_by_text("4 rollouts · mean reward 0.02417")).to_be_visible()
    assert page.locator("[name=reward] option").all_text_contents() == [
        "any",
        "above 0.0225",
        "up to 0.0225",
        "unknown",
    ]
    for choice, kept in {"high": [1], "low": [0, 3], "unknown": [2]}.items():
        explorer.set(reward=choice)
        assert explorer.rows() == kept
    explorer.go("rollout=1")
    assert explorer.text(".tw-reader .tw-tag") == "reward 0.03"
    assert explorer.text(".tw-reward") == "Reward: the sum of a and b."
    explorer.go("rollout=2")
    assert explorer.text(".tw-reward") == "No reward: the sum of a and b."


def test_a_correctness_column_decides_and_a_grade_can_be_audited(page, tmp_path):
    audit = {"answer": "5", "extracted_answer": "<b>6", "feedback": "<i>Off by one."}
    given = run(
        with_deltas(0, [1], reward=0.1, correct=False, **audit), with_deltas(1, [1], reward=1, correct=True)
    )
    explorer = Driver(page, write(given, tmp_path / "page.html"))
    assert_cells(explorer.margin("reward"), [0, 1])
    expect(page.get_by_text("2 rollouts · 1 right")).to_be_visible()
    explorer.go("rollout=0")
    assert explorer.text(".tw-reader .tw-tag") == "✗ wrong, reward 0.1"
    assert page.locator(".tw-answer code").all_text_contents() == ["5", "<b>6"]
    assert explorer.text(".tw-feedback") == "Feedback <i>Off by one."


def test_plot_takes_a_threshold_and_keeps_the_whole_runs_rule(page, tmp_path, capsys):
    rewarded(0, 1, 2).save(tmp_path / "run.parquet")
    options = ["--right-above", 1, "--max-requests", 2, "--output", tmp_path / "page.html"]
    assert run_command(capsys, "plot", tmp_path / "run.parquet", *options).code == 0
    assert_cells(Driver(page, tmp_path / "page.html").margin("reward"), [0, 0])


def test_the_filter_splits_rewards_of_which_most_are_the_highest():
    assert grades(rewarded(0.1, 1, 1))["group"] == ["low", "high", "high"]
    assert grades(rewarded(0.5, 0.5))["shade"] == [0.5, 0.5]
