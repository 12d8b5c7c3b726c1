"""The explorer by keyboard, and the browser's history. All runs here are synthetic."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.builders import run
from tests.views.driver import Driver, write
from tests.views.examples import with_deltas
from tests.views.test_charts import stopping_run
from tokenwin.analysis.report import report_on
from tokenwin.views.report.page import write_report

pytestmark = pytest.mark.slow


def ramps(tmp_path):
    """Eight rollouts of 64 tokens, whose disagreement grows with the position."""
    records = (with_deltas(row, -np.arange(64) / 64, other=[1] * 64) for row in range(8))
    return write(run(*records), tmp_path / "page.html", n_bins=16, align="start")


def positions(explorer):
    return [round(edge + 0.5) for edge in explorer.axis("xaxis")["range"]]


def test_a_control_gives_the_keys_back_and_a_textarea_keeps_them(page, tmp_path):
    explorer = Driver(page, ramps(tmp_path))
    pair, search = page.locator("[name=pair]"), page.locator("[name=search]")
    pair.focus()
    explorer.click(2, 0)
    explorer.press("ArrowRight")
    assert (pair.input_value(), explorer.selected()) == ("0", 4)
    pair.focus()
    explorer.press("ArrowDown", "ArrowLeft")
    assert (pair.input_value(), explorer.selected()) == ("1", 3)

    explorer.press("/", *"t9")
    explorer.click(2, 0)
    explorer.press("j")
    assert (search.input_value(), explorer.text(".tw-title b")) == ("t9", "Rollout 3")
    explorer.press("/", *"t8", "Enter", "j", "Enter")
    assert (search.input_value(), explorer.text(".tw-title b")) == ("t8", "Rollout 4")
    assert explorer.selected() == 8

    page.locator(".tw-reader").evaluate(
        "pane => pane.appendChild(document.createElement('textarea')).focus()"
    )
    explorer.press(*"j/+", "Enter", "Escape")
    assert (page.locator("textarea").input_value(), explorer.text(".tw-title b")) == ("j/+\n", "Rollout 4")

    page.get_by_role("button", name="Close (Esc)").focus()
    explorer.press("?")
    expect(page.locator(".tw-keys")).to_contain_text("zoom in and out")
    explorer.press("Escape", "Enter")  # which presses the button, although there is a search
    expect(page.locator(".tw-keys")).to_be_hidden()
    expect(page.locator(".tw-reader")).to_be_hidden()


def test_keys_zoom_and_follow_the_selection_and_back_undoes_a_zoom(page, tmp_path):
    explorer = Driver(page, ramps(tmp_path))
    explorer.press("+", ">")
    assert (positions(explorer), explorer.rows()) == ([16, 48], [2, 3, 4, 5])
    explorer.press("Shift+ArrowRight", "Shift+ArrowDown")
    assert (positions(explorer), explorer.rows()) == ([24, 56], [3, 4, 5, 6])
    with explorer.drawing():
        page.go_back()
    assert (positions(explorer), len(explorer.rows())) == ([16, 48], 8)
    with explorer.drawing():
        page.go_forward()

    for key, number in zip("jkj", [3, 3, 4], strict=True):  # within the rows in view
        explorer.press(key)
        assert explorer.text(".tw-title b") == f"Rollout {number}"
    cursor = page.locator(".tw-cursor")
    expect(cursor).to_be_hidden()
    explorer.token(30).click()
    explorer.press("n")
    assert explorer.selected() == 29
    box = cursor.bounding_box()
    middle = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    np.testing.assert_allclose(middle, explorer.point(1, 2), atol=2)

    explorer.press(*"+++++>>>")
    assert (positions(explorer), explorer.rows()) == ([29, 31], [4])
    explorer.press("-", "<")
    assert (positions(explorer), explorer.rows()) == ([28, 32], [4, 5])
    explorer.press("0")
    assert (positions(explorer), len(explorer.rows())) == ([0, 64], 8)

    for align in ("relative", "end"):
        explorer.set(align=align)
        explorer.press(*"++++")
        expect(cursor).to_be_visible()
    assert positions(explorer) == [-36, -32]


def test_a_reports_example_can_be_left_and_linked_and_its_reader_keeps_the_keys(page, tmp_path):
    write_report(report_on(stopping_run(), 0.05), "run", tmp_path / "report.html")
    explorer = Driver(page, tmp_path / "report.html")
    explorer.press("j", "/")
    expect(page.locator(".tw-reader")).to_be_hidden()
    assert page.evaluate("scrollY") == 0

    link = page.locator(".finding", has_text="discourages stopping").locator("a").first
    link.press("Enter")
    expect(page.locator(".tw-selected")).to_be_in_viewport()
    address, token = page.url, explorer.selected()
    explorer.press("ArrowLeft")
    assert explorer.selected() == token - 1
    page.go_back()
    expect(link).to_be_in_viewport()
    expect(link).to_be_focused()

    page.goto("about:blank")
    Driver(page, address)
    expect(page.locator(".tw-selected")).to_be_in_viewport()
