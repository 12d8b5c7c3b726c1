"""Reading a rollout in the offline page. All runs here are synthetic."""
# ruff: noqa: RUF001 (the page writes real minus signs)

import pytest
from playwright.sync_api import expect

from tests.builders import PAIR, rollout, run
from tests.views.driver import Driver, write
from tests.views.examples import with_alternatives, with_deltas, with_scores
from tokenwin.run.records import Prompt

pytestmark = pytest.mark.slow


def test_hover_gives_everything_that_is_stored(page, tmp_path):
    explorer = Driver(page, write(run(with_alternatives(), rollout(1)), tmp_path / "page.html"))
    explorer.click(0, 199)
    assert "id 70000 · position 1 (−1) · response" in explorer.text(".tw-card")
    explorer.token(0).hover()
    tooltip = page.locator(".tw-tooltip")
    expect(tooltip.locator(".tw-facts")).to_have_text("·catid 7 · position 0 (−2) · response")
    assert tooltip.locator("td").all_text_contents() == [
        *("student", "−0.693", "50.0%", "1.250", ""),
        *("teacher / context", "−2.303", "10.0%", "≈ 0.750", "−1.609 lowers"),
    ]
    expect(tooltip).to_contain_text("reverse KL 0.900 · forward KL 0.700 · JSD 0.150")
    assert tooltip.locator(".tw-alternatives > div").all_text_contents() == [
        "student's top tokens·cat50.0%<dog>25.0%",
        "teacher's top tokens<dog>75.0%·cat10.0%",
    ]
    assert tooltip.locator(".tw-sampled code").all_text_contents() == ["·cat", "·cat"]

    explorer.click(1, 0)  # it shares a block of the file with the first, and has none of this
    assert explorer.card() == [
        ["student", "−1.000", "36.8%", ""],
        ["teacher / context", "−0.500", "60.7%", "+0.500 raises"],
    ]
    assert "top" not in explorer.text(".tw-card")
    assert "KL" not in explorer.text(".tw-card")


def test_keys_step_through_rollouts_disagreements_and_tokens(page, tmp_path):
    three = run(with_deltas(4, [0.1, -2, 0.5, 1]), with_deltas(7, [1, 2]), with_deltas(9, [0, 0, 1]))
    explorer = Driver(page, write(three, tmp_path / "page.html"))
    explorer.set(sort="longest")
    for key, number in zip("jjjjkk", [4, 9, 7, 7, 9, 4], strict=True):
        explorer.press(key)
        assert explorer.text(".tw-title b") == f"Rollout {number}"
    page.locator(".tw h1").click()
    for key, position in zip([*"nnnp", "ArrowLeft", "ArrowRight"], [1, 3, 2, 3, 2, 3], strict=True):
        explorer.press(key)
        assert explorer.selected() == position
    explorer.press("Escape")
    expect(page.locator(".tw-reader")).to_be_hidden()
    explorer.press("j")
    page.get_by_role("button", name="Next largest").click()
    expect(page.locator(".tw-selected")).to_have_text(" t1")  # from the largest again


def test_search_keeps_the_rollouts_that_match_and_steps_through_the_hits(page, tmp_path):
    texts = [["Wa", "it", " (a+b)", " wait"], ["nothing"], ["so", " WAIT"]]
    explorer = Driver(page, write(run(*(rollout(i, t) for i, t in enumerate(texts))), tmp_path / "page.html"))
    explorer.press("/", *"wait")
    assert explorer.rows() == [0, 2]
    for key, hit in [*(("Enter", hit) for hit in [(0, 0), (0, 3), (2, 1), (0, 0)]), ("Shift+Enter", (2, 1))]:
        explorer.press(key)
        assert (explorer.text(".tw-title b"), explorer.selected()) == (f"Rollout {hit[0]}", hit[1])
    explorer.press("Escape", "k")
    assert page.locator(".tw-match").all_text_contents() == ["Wa", "it", " wait"]
    explorer.set(search="(a+")
    assert page.locator(".tw-match").all_text_contents() == [" (a+b)"]
    explorer.set(search="jk")
    explorer.press("Enter")
    expect(page.get_by_text("No rollout passes the filters.")).to_be_visible()


def test_prompts_and_segments_are_marked(page, tmp_path):
    pieces = ["<think>", "hm", "</think>", "call", "42", "so \\boxed{", "7", "}", "<eos>"]
    told = "<user>What is 3 + 4?\nThe answer is 7.</user>"
    prompts = [{"prompts": [Prompt(text=text)]} for text in ("<user>What is 3 + 4?</user>", told)]
    hinted = with_scores(rollout(0, pieces, segment=[1, 1, 1, 0, 4, 0, 2, 0, 3]), *prompts)
    unknown = with_scores(rollout(1), {"prompts": []}, prompts[1])
    explorer = Driver(page, write(run(hinted, unknown), tmp_path / "page.html"))
    explorer.press("j")
    page.get_by_text(f"Prompt of {PAIR[0]}").click()
    assert page.locator(".tw pre").all_text_contents() == ["<user>What is 3 + 4?</user>", told]
    expect(page.locator(".tw mark")).to_be_visible()
    assert explorer.text(".tw mark") == "\nThe answer is 7."

    tags = page.locator("[data-opens]").evaluate_all("tags => tags.map(tag => tag.dataset.opens)")
    assert tags == ["turn 0 · think", "response", "tool", "turn 1", "answer"]
    assert explorer.text(".tw-in-stop") == "<eos>"
    assert explorer.colours() == ["red"] * 4 + ["none"] + ["red"] * 4
    explorer.token(4).hover()
    expect(page.locator(".tw-tooltip")).to_contain_text("The model did not write this token")
    explorer.set(segment="think")
    assert explorer.colours() == ["red"] * 3 + ["none"] * 6

    explorer.press("j")
    assert explorer.text(".tw summary") == "Prompt of teacher / context"  # with no claim about what it adds
