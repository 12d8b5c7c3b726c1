"""Colour modes, comparing, themes and the view in the URL. All runs here are synthetic."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.builders import run
from tests.views.driver import Driver, assert_cells, write
from tests.views.examples import NAN, with_alternatives, with_deltas

pytestmark = pytest.mark.slow


def test_switching_and_comparing_two_pairs(page, tmp_path):
    both = run(with_deltas(0, [1, -1, 1, 0], other=[2, 1, -1, 0]))
    explorer = Driver(page, write(both.first(4), tmp_path / "page.html"))
    explorer.click(0, 0)
    explorer.set(pair=1)
    assert_cells(explorer.trace(), [[2, 1, -1, 0]])
    assert explorer.colours() == ["red", "red", "blue", "none"]

    explorer.set(versus=0)
    assert explorer.colours() == ["red", "red", "blue", "none"]
    assert explorer.colours("borderBottomColor") == ["red", "blue", "red", "none"]
    assert "fill: big / full · underline: teacher / context" in explorer.text(".tw-reader .tw-legend")
    assert [row[-1] for row in explorer.card()] == ["", "+2.000 raises", "+1.000 raises"]

    explorer.set(compare="difference")
    assert_cells(explorer.trace(), [[1, 2, -2, 0]])
    assert "big / full against teacher / context" in explorer.text(".tw-overview .tw-legend")
    expect(explorer.hover(0, 1)).to_contain_text("difference +2.000")
    explorer.set(pair=0)  # the two swap
    assert_cells(explorer.trace(), [[-1, -2, 2, 0]])
    assert explorer.colours() == ["blue", "blue", "red", "none"]


def test_every_colour_mode(page, tmp_path):
    explorer = Driver(page, write(run(with_alternatives()).first(2), tmp_path / "page.html"))
    explorer.press("j")
    modes = {
        "delta": [np.log(0.2), 0],
        "winner": [-1, 0],
        "gap": [-0.4, 0],
        "student_logprob": np.log([0.5, 0.8]),
        "teacher_logprob": np.log([0.1, 0.8]),
        "student_entropy": [1.25, 0.5],
        "teacher_entropy": [0.75, 0.25],
        "reverse_kl": [0.9, 0],
        "forward_kl": [0.7, 0],
        "jsd": [0.15, 0],
    }
    assert page.locator("[name=metric] option").count() == len(modes)
    for metric, values in modes.items():
        explorer.set(metric=metric)
        assert_cells(explorer.trace(), [values])
        strong, faint = (bytes.fromhex(colour[1:]) for colour in explorer.pixels(0))
        assert sum(strong) < sum(faint), metric
        assert explorer.colour(0) == "blue", metric  # purple, too, holds more blue than red


def test_tie_scale_and_themes(page, tmp_path):
    five = run(with_deltas(0, [2.5, -2.5, 0.04, NAN, 0.5]))
    explorer = Driver(page, write(five.first(5), tmp_path / "page.html"))
    explorer.press("j")
    assert page.locator("[name=metric] option").count() == 5  # nothing optional is stored
    assert explorer.pixels(0)[:4] == ["#b2182b", "#2166ac", "#efeeea", "#8d8d8d"]
    assert explorer.colours() == ["red", "blue", "none", "none", "red"]
    assert explorer.text(".tw-unscored") == " t3"
    explorer.set(tie=0.6)
    assert (explorer.pixels(0)[4], explorer.colour(4)) == ("#efeeea", "none")
    explorer.set(tie=0, scale=0.5)
    assert (explorer.pixels(0)[4], explorer.colour(2)) == ("#b2182b", "red")
    expect(explorer.token(4)).to_have_css("background-color", "rgb(178, 24, 43)")

    with explorer.drawing():
        page.emulate_media(color_scheme="dark")
    expect(page.locator(".tw")).to_have_css("background-color", "rgb(21, 23, 26)")
    assert explorer.pixels(0)[:2] == ["#ff9877", "#86c5ff"]
    expect(explorer.token(1)).to_have_css("background-color", "rgb(134, 197, 255)")
    explorer.set(theme="light")
    expect(page.locator(".tw")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_the_url_brings_back_the_view_and_nonsense_in_it_is_passed_over(page, tmp_path):
    pieces = ["a&b=#%", "b", "c", "d", "e", "f"]
    two = run(*(with_deltas(i, np.arange(6) / (i + 2), pieces, other=[1] * 6) for i in (0, 5)))
    explorer = Driver(page, write(two, tmp_path / "page.html", n_bins=2))
    controls = {"pair": 1, "versus": 0, "compare": "difference", "sort": "lowered", "search": "a&b=#%"}
    controls |= {"tie": 0.1, "scale": 3, "window": "last", "k": 5, "theme": "dark"}
    explorer.set(**controls)
    explorer.drag((0, 1), (1, 3))
    explorer.click(1, 1)
    page.reload()
    explorer.settle()
    assert {name: page.locator(f"[name={name}]").input_value() for name in controls} == {
        name: str(value) for name, value in controls.items()
    }
    assert_cells(explorer.trace(), [1 - np.arange(2, 5) / 2, 1 - np.arange(2, 5) / 7])
    assert (explorer.text(".tw-title b"), explorer.selected()) == ("Rollout 5", 3)

    for nonsense in (
        "pair=9&versus=-7&metric=jsd&bins=1e9&tie=NaN&k=-1&sort=constructor&__proto__=1&rollout=3&%zz",
        "from=9e14&to=-5&top=50&bottom=2&scale=-1&rollout=0&token=99&segment=tool&align=",
    ):
        explorer.go(nonsense)
        assert_cells(explorer.trace(), [[0.5, 2], [1 / 7, 4 / 7]])
        expect(page.locator(".tw-failure")).to_be_hidden()
