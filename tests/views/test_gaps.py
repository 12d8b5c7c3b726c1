"""The offline page on runs that lack something, and files that do. All runs here are synthetic."""
# ruff: noqa: RUF001 (the page writes real minus signs)

import pytest
from playwright.sync_api import expect

from tests.builders import MISSING_REASON, PAIR, rollout, run
from tests.views.driver import Driver, assert_cells, write
from tests.views.examples import INF, NAN, with_deltas

pytestmark = pytest.mark.slow

GREY, STRONGEST_BLUE, STRONGEST_RED = "#8d8d8d", "#2166ac", "#b2182b"


def test_unscored_probability_zero_missing_and_misaligned_enter_no_mean(page, tmp_path):
    gaps = run(
        rollout(0, student=[-1, -1, -INF, -1], teachers={PAIR: [NAN, -INF, -1, -0.5]}),
        rollout(1, student=[-1] * 4, teachers={PAIR: None}),
        with_deltas(2, [2] * 4, misaligned=True, misaligned_reason="shifted by 3", finish="length"),
    )
    explorer = Driver(page, write(gaps.first(4), tmp_path / "page.html", n_bins=1))
    assert "1 misaligned · 12 tokens · 5 unscored" in explorer.text(".tw header")
    assert explorer.pixels(0)[:3] == [GREY, STRONGEST_BLUE, STRONGEST_RED]
    assert explorer.pixels(1) == explorer.pixels(2) == [GREY] * 4
    explorer.click(0, 1)
    assert explorer.colours() == ["none", "blue", "red", "red"]
    assert explorer.card()[1] == ["teacher / context", "−∞", "0", "−∞ lowers"]
    explorer.press("ArrowLeft")
    assert explorer.card()[1] == ["teacher / context", "unscored", "", "unscored"]

    explorer.set(window="all")
    assert_cells(explorer.trace(), [[0.5], [NAN], [NAN]])
    assert_cells(explorer.margin("profile"), [0.5])
    expect(explorer.hover(0, 0)).to_contain_text(
        "leaving out 3 tokens with no score or with probability zero"
    )
    for note in (MISSING_REASON, "Misaligned: shifted by 3"):
        explorer.press("j", "n")
        assert note in explorer.text(".tw-notes")
        assert page.locator(".tw-unscored").count() == 4
    explorer.set(finish="length")  # which leaves only grey
    explorer.press("Escape")
    explorer.click(0, 0)
    assert explorer.text(".tw-title b") == "Rollout 2"
    explorer.set(finish="all", misaligned=True)
    assert_cells(explorer.trace(), [[0.5], [NAN], [2]])
    assert explorer.colours() == ["red"] * 4


def test_with_no_teacher_the_students_own_values_are_shown(page, tmp_path):
    alone = run(rollout(student=[-1, -4], teachers={}))
    explorer = Driver(page, write(alone, tmp_path / "page.html", n_bins=2))
    assert_cells(explorer.trace(), [[-1, -4]])
    assert page.locator("[name=metric] option").all_text_contents() == ["student log-prob"]
    explorer.set(align="end")
    explorer.press("j", "n")
    assert explorer.card() == [["student", "−4.000", "1.8%"]]


def test_without_token_texts_the_response_is_whole_and_uncoloured(page, tmp_path):
    unknown = with_deltas(0, [1, -2], ["<b>Two", " words"], ids=None, byte_len=None)
    explorer = Driver(page, write(run(unknown, rollout(1)).last(2), tmp_path / "page.html"))
    assert explorer.labels() == ["", "", "t1", "t2"]
    explorer.click(0, 1)
    assert explorer.text(".tw-plain") == "<b>Two words"
    assert "--tokenizer" in explorer.text(".tw-notes")
    assert (explorer.text(), explorer.colours()) == ("", ["red", "blue"])
    assert explorer.text(".tw-card .tw-facts") == "position 1 (−1) · response"
    explorer.set(search="two w")
    assert explorer.rows() == [0]


def test_a_run_of_empty_responses(page, tmp_path):
    explorer = Driver(page, write(run(rollout(0, []), rollout(1, [])), tmp_path / "page.html", n_bins=2))
    explorer.click(1, 0)
    explorer.press("n", "ArrowRight")
    assert "This response is empty." in explorer.text(".tw-notes")
    explorer.set(window="last")
    assert explorer.rows() == [0, 1]
    expect(page.locator(".tw-failure")).to_be_hidden()


def test_a_file_that_was_cut_off_says_so(page, tmp_path):
    path = write(run(rollout()), tmp_path / "page.html")
    whole = path.read_bytes()
    path.write_bytes(whole[:-60])
    explorer = Driver(page, path)
    expect(page.locator(".tw-failure")).to_contain_text("This file is incomplete")
    explorer.set(sort="longest")  # which needs no tokens, and so succeeds
    expect(page.locator(".tw-failure")).to_contain_text("This file is incomplete")

    path.write_bytes(whole[: len(whole) // 2])
    page.reload()
    expect(page.get_by_text("the file is incomplete")).to_be_visible()


def test_the_limit_that_ended_an_episode_is_named(page, tmp_path):
    cut = run(with_deltas(0, [1] * 4, finish="length", limit="turns"))
    explorer = Driver(page, write(cut.first(4), tmp_path / "page.html"))
    explorer.click(0, 0)
    assert "cut off at the turn limit" in explorer.text(".tw-title")
