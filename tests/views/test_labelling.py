"""The explorer says whose values it shows, and why it shows none. All runs here are synthetic."""

import pytest
from playwright.sync_api import expect

from tests.builders import rollout, run
from tests.views.driver import Driver, write
from tests.views.examples import with_deltas, with_scores

pytestmark = pytest.mark.slow


def test_what_is_wrong_with_a_long_rollout_stays_in_view(page, tmp_path):
    deltas = [0.5] * 5999 + [2.5]
    shifted = with_deltas(0, deltas, misaligned=True, misaligned_reason="shifted by 3")
    textless = with_deltas(1, deltas, ids=None, byte_len=None)
    explorer = Driver(page, write(run(shifted, textless), tmp_path / "page.html", n_bins=2))
    expect(explorer.hover(0, 1)).not_to_contain_text("delta")
    explorer.click(0, 1)
    expect(page.get_by_text("Misaligned: shifted by 3")).to_be_in_viewport()
    assert [row[0] for row in explorer.card()] == ["student"]
    assert "Misaligned" in explorer.text(".tw-card")
    explorer.set(misaligned=True)
    assert explorer.card()[1][-1] == "+2.500 raises"
    assert "may belong to other tokens" in explorer.text(".tw-card")

    explorer.press("j", "n")
    for part in (".tw-selected", ".tw-plain", ".tw-note:has-text('--tokenizer')"):
        expect(page.locator(part)).to_be_in_viewport()

    explorer.set(segment="think")
    expect(page.get_by_text('No token in the segment "think" is in view.')).to_be_visible()
    expect(page.get_by_text('This rollout has no token in the segment "think".')).to_be_in_viewport()

    page.locator("[name=bins]").clear()
    explorer.press(*"5000", "Enter")
    expect(page.locator("[name=bins]")).to_have_value("2048")
    assert "2,048 bins at most" in explorer.text(".tw-status")


def test_long_names_sorts_divergences_and_winners_can_be_read(page, tmp_path):
    name = "some-organisation/Qwen3-235B-A22B-Thinking-{}-distilled-step-1200".format
    pairs = [(name("v1"), "answer_only"), (name("v1"), "full"), (name("v2"), "full")]
    record = rollout(student=[-1] * 3, teachers={pair: [-0.5, -1, -2] for pair in pairs})
    record = with_scores(record, {}, *({"reverse_kl": [kl] * 3} for kl in (0.25, 0.75, 1)))
    explorer = Driver(page, write(run(record).last(16), tmp_path / "page.html"))
    for menu in ("pair", "versus"):
        labels = page.locator(f"[name={menu}] option").all_text_contents()[-3:]
        assert [label.split(" / ")[1] for label in labels] == ["answer_only", "full", "full"]
        assert len(set(labels)) == 3
        assert max(map(len, labels)) <= 45

    explorer.set(versus=1, sort="lowered", metric="winner")
    assert "each whole rollout's mean delta for the first pair" in explorer.text(".tw-status")
    inks = page.locator(".tw-labels span").evaluate_all("cells => cells.map(cell => cell.style.color)")
    assert [ink == "rgb(255, 255, 255)" for ink in inks] == [True, False, True]
    explorer.press("j", "n")
    assert "answer_only: reverse KL 0.250" in explorer.text(".tw-card")
    assert "full: reverse KL 0.750" in explorer.text(".tw-card")
