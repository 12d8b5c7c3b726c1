"""The heatmap and its controls, in the offline page. All runs here are synthetic."""
# ruff: noqa: RUF001 (the page writes real minus signs)

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.builders import run
from tests.views.driver import Driver, assert_cells, write
from tests.views.examples import NAN, with_deltas


@pytest.mark.slow
def test_there_is_a_key_to_rewards_only_if_there_are_any(page, tmp_path):
    for reward, keys in ((1, 1), (None, 0)):
        Driver(page, write(run(with_deltas(0, [1], reward=reward)), tmp_path / f"{reward}.html"))
        expect(page.locator(".tw-margins").get_by_text("length")).to_have_count(1)
        expect(page.locator(".tw-margins").get_by_text("wrong")).to_have_count(keys)


def test_alignments_bins_statistics_strips_and_profile(page, tmp_path):
    long, short = with_deltas(0, [1, 1, 2, -2.5, 0, 0.5], reward=1), with_deltas(1, [-1, 2, 0.5], reward=0)
    explorer = Driver(page, write(run(long, short, with_deltas(2, [1])), tmp_path / "page.html", n_bins=3))
    assert_cells(explorer.trace(), [[1, -0.25, 0.25], [-1, 2, 0.5], [1, 1, 1]])
    assert_cells(explorer.margin("reward"), [1, 0, NAN])
    assert explorer.margin("length").tolist() == [6, 3, 1]
    expect(explorer.hover(0, 1)).to_contain_text("positions 2 to 3: mean delta −0.250")
    expect(page.locator(".tw-tooltip")).to_contain_text("most extreme: position 3 (−3) ·t3 delta −2.500")

    explorer.set(align="start")
    assert_cells(explorer.trace(), [[1, -0.25, 0.25], [0.5, 0.5, NAN], [1, NAN, NAN]])
    assert explorer.margin("tokens").tolist() == [5, 3, 2]
    assert_cells(explorer.margin("profile"), [4 / 5, 0, 0.25])
    assert page.locator(".tw-most").all_text_contents() == ["5 tokens a bin"]
    explorer.set(align="end")
    assert_cells(explorer.trace(), [[1, -0.25, 0.25], [NAN, -1, 1.25], [NAN, NAN, 1]])
    explorer.set(bins=1)
    assert_cells(explorer.trace(), [[2 / 6], [0.5], [1]])
    explorer.set(stat="extreme")
    assert_cells(explorer.trace(), [[-2.5], [2], [1]])
    explorer.set(stat="mean", metric="winner")
    assert_cells(explorer.trace(), [[3 / 6], [1 / 3], [1]])
    assert "share raised \u2212 share lowered" in explorer.text(".tw-overview .tw-legend")

    explorer.set(bins=0)
    expect(page.locator("[name=bins]")).to_have_attribute("aria-invalid", "true")
    explorer.press("Enter")
    expect(page.locator("[name=bins]")).to_have_value("1")
    assert page.locator("[aria-invalid=true]").count() == 0


@pytest.mark.slow
def test_dragging_bins_again_down_to_single_tokens(page, tmp_path):
    ramps = run(*(with_deltas(row, -row - np.arange(1000) / 1000) for row in range(4)))
    explorer = Driver(page, write(ramps, tmp_path / "page.html", n_bins=20, align="start"))
    assert "50 tokens per cell" in explorer.text(".tw-status")
    explorer.drag((1, 4), (2, 6))  # from about 225 to about 325
    assert explorer.rows() == [1, 2]
    explorer.drag((0, 10), (1, 12))
    assert "1 token per cell" in explorer.text(".tw-status")
    first, end = (round(edge + 0.5) for edge in explorer.axis("xaxis")["range"])
    assert 270 < first < end < 310
    assert_cells(explorer.trace(), [-row - np.arange(first, end) / 1000 for row in (1, 2)])
    assert explorer.labels()[:2] == [f"t{first}", f"t{first + 1}"]

    explorer.drag((0, 0), (1, end - first - 1))  # the same cells, which must be shown whole again
    assert explorer.axis("xaxis")["range"] == [first - 0.5, end - 0.5]
    explorer.click(1, 3)
    assert (explorer.text(".tw-title b"), explorer.selected()) == ("Rollout 2", first + 3)
    page.get_by_role("button", name="Reset zoom").click()
    explorer.settle()
    assert explorer.trace().shape == (4, 20)

    explorer.set(align="relative")
    for _ in range(2):
        explorer.drag((0, 9), (3, 11))
    thousandths = explorer.trace()[0] * -1000  # a mean of neighbours would not be whole
    np.testing.assert_allclose(thousandths, thousandths.round(), atol=0.1)
    assert set(np.diff(thousandths.round())) == {0, 1}

    explorer.set(align="end")
    explorer.drag((0, 17), (3, 19))
    low, high = explorer.axis("xaxis")["range"]
    assert -130 < low < -120 and -30 < high < -20


@pytest.mark.slow
def test_sorting_grouping_and_filters(page, tmp_path):
    four = run(
        with_deltas(0, [0.5, 0.5], problem=0, reward=0, finish="stop", segment=[1, 3]),
        with_deltas(1, [-1] * 4, problem=0, sample=1, reward=1, finish="length"),
        with_deltas(2, [2, -2.5, 0.5], problem=1, segment=[1, 1, 2]),
        with_deltas(3, [1], problem=1, sample=1, reward=0.5, finish="stop"),
    )
    explorer = Driver(page, write(four.right_above(0), tmp_path / "page.html", n_bins=1))
    orders = {
        "reward": [1, 3, 0, 2],
        "longest": [1, 2, 0, 3],
        "shortest": [3, 0, 2, 1],
        "lowered": [1, 2, 0, 3],
        "peak": [2, 1, 3, 0],
        "raised": [3, 0, 2, 1],
    }
    for sort, order in orders.items():
        explorer.set(sort=sort)
        assert explorer.rows() == order, sort
        assert_cells(explorer.trace()[:, 0], np.take([0.5, -1, 0, 1], order))
    explorer.set(group=True)
    assert explorer.rows() == [1, 0]
    assert_cells(explorer.trace()[:, 0], [1, 0, 0.5, -1])

    explorer.set(group=False, sort="rollout")
    filters = {
        "reward": {"right": [1, 3], "wrong": [0], "unknown": [2], "all": [0, 1, 2, 3]},
        "finish": {"stop": [0, 3], "length": [1], "unknown": [2], "all": [0, 1, 2, 3]},
    }
    for name, choices in filters.items():
        for choice, kept in choices.items():
            explorer.set(**{name: choice})
            assert explorer.rows() == kept, (name, choice)
    explorer.set(segment="think")
    assert_cells(explorer.trace()[:, 0], [0.5, NAN, -0.25, NAN])
    expect(explorer.hover(1, 0)).to_contain_text('No token in the segment "think" here.')

    explorer.set(reward="wrong", finish="length")
    expect(page.get_by_text("No rollout passes the filters.")).to_be_visible()
    expect(page.locator(".tw-plot")).to_be_hidden()
    explorer.press("j")
    expect(page.locator(".tw-reader")).to_be_hidden()
    explorer.set(reward="right")
    assert explorer.rows() == [1]
    assert "1 of 4 rollouts" in explorer.text(".tw-status")


@pytest.mark.slow
def test_the_window_and_k_change_in_the_page(page, tmp_path):
    both = run(with_deltas(0, [1, 2, -1, -2]), with_deltas(1, [0.5, 0.25]))
    explorer = Driver(page, write(both.last(3), tmp_path / "page.html", n_bins=2, align="start"))
    assert "".join(page.locator(".xtick").all_text_contents()) == "−3−2−1"
    explorer.set(k=1)
    assert_cells(explorer.trace(), [[-2], [0.25]])
    explorer.set(k=500)
    assert_cells(explorer.trace(), [[1, 2, -1, -2], [NAN, NAN, 0.5, 0.25]])
    explorer.set(window="first", k=3)
    assert explorer.labels() == ["t0", "t1", "t2", "t0", "t1", ""]
    explorer.set(window="all")
    assert_cells(explorer.trace(), [[1.5, -1.5], [0.375, NAN]])
