"""Stored continuations in a written and a served page. All runs here are synthetic."""

import contextlib
import threading

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from tests.builders import PAIR, run
from tests.views.driver import Driver, write
from tests.views.examples import with_deltas
from tokenwin.run.records import Branch
from tokenwin.views.explorer.server import Server
from tokenwin.views.explorer.viewer import Explorer

pytestmark = pytest.mark.slow

WORDS = ["The", " sum", " is", " 8", " *", " 12", " =", " 96", "."]
MARKUP = "<img src=x onerror=alert(1)>"
LONG = "Start " + "word " * 20_000 + "the end"


@contextlib.contextmanager
def served(shown, live=None):
    with Server(0) as server:
        server.show(Explorer(shown, title="run", n_bins=200, align=None, tie=0.05, notes=[], live=live))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.url
        finally:
            server.shutdown()


def branched(number):
    """Success falls from 28 of 32 to 2 of 32 at " *"."""
    record = with_deltas(number, [0, 0.3, 0, 0, -3, 0, 1, 0, 0], WORDS, reward=0)

    def some(right, n, text="more", **fields):
        return [(Branch(seed=i, reward=i < right, n_tokens=3, **fields), text) for i in range(n)]

    made = [
        *some(7, 8, position=0, purpose="search"),
        *some(28, 32, position=4, purpose="confirm"),
        *some(2, 32, position=4, purpose="confirm", forced_id=int(record.ids[4]), forced_text=" *"),
        *some(3, 4, MARKUP, position=4, forced_id=1, forced_text=" +"),
        *some(1, 1, LONG, position=4, teacher=PAIR.teacher, context=PAIR.context),
        (Branch(position=4, seed=1, teacher=PAIR.teacher, context=PAIR.context, reason="timed out"), ""),
        *some(0, 8, position=7, purpose="search"),
    ]
    branches = [replace(b, reward=None if b.reward is None else float(b.reward)) for b, _ in made]
    return replace(record, branches=branches, branch_texts=[text for _, text in made])


@pytest.fixture
def three():
    return run(with_deltas(0, [1, 0], reward=1), branched(5), branched(9))


def test_a_file_shows_the_curve_the_pivots_and_the_continuations(page, three, tmp_path):
    explorer = Driver(page, write(three, tmp_path / "page.html"))
    page.get_by_role("button", name="2 turning points").click()
    explorer.settle()
    assert (explorer.text(".tw-title b"), explorer.selected()) == ("Rollout 5", 4)
    assert explorer.text(".tw-token.tw-fall") == " *"
    assert page.locator(".tw-point").nth(1).get_attribute("title") == (
        "Keeping 4 tokens: 28 of 32 right; 95% interval 72% to 95%"
    )
    assert "success falls from 88% to 6%" in explorer.text(".tw-pivot")
    lines = page.locator(".tw-groups summary")
    assert lines.all_text_contents() == [
        "student28 of 32 right",
        "student after ·* (its own token)2 of 32 right",
        "student after ·+ (another token)3 of 4 right",
        "teacher / context1 of 1 right, 1 neither right nor wrong",
    ]
    lines.nth(2).press("Enter")
    expect(page.locator(".tw-said")).to_have_text([MARKUP] * 4)
    lines.nth(3).click()
    expect(page.locator(".tw-said").nth(4)).to_contain_text("96,013 characters left out of this file")
    expect(page.locator(".tw-continuation").nth(5)).to_have_text("failedtimed out")
    lines.nth(0).click()
    page.get_by_role("button", name="Show more").first.click()
    expect(page.locator(".tw-said")).to_have_count(38)
    assert page.locator(".tw-live, .tw-hint").count() == 0


def test_the_keys_step_through_the_run(page, three, tmp_path):
    explorer = Driver(page, write(three, tmp_path / "page.html"))
    visited = []
    for key in "tttTbBB":
        explorer.press(key)
        visited.append((int(explorer.text(".tw-title b").split()[1]), explorer.selected()))
    assert visited == [(5, 4), (9, 4), (5, 4), (9, 4), (9, 7), (9, 4), (9, 0)]
    explorer.press("k", "k", "n")
    expect(page.locator(".tw-curve")).to_be_hidden()
    expect(page.locator(".tw-branches")).to_be_hidden()


def test_a_server_sends_a_long_continuation_on_request(page, three):
    with served(three) as url:
        Driver(page, url).press("t")
        page.locator(".tw-groups summary").last.click()
        page.get_by_role("button", name="Show 99,413 characters more").click()
        expect(page.locator(".tw-said").first).to_have_text(LONG)


def test_a_file_shares_its_room_among_the_continuations(page, three, tmp_path, monkeypatch):
    monkeypatch.setattr("tokenwin.views.explorer.branches._ALL_WRITTEN_CHARACTERS", 172 * 15)
    Driver(page, write(three, tmp_path / "page.html")).press("t")
    page.locator(".tw-groups summary").last.click()
    expect(page.locator(".tw-said").first).to_have_text(
        "Start word… 99,998 characters left out of this file; tokenwin plot --serve shows them …e end"
    )
