"""An agent's turns and spans across tokenizers in the explorer, on synthetic rollouts."""

import itertools

import numpy as np
import pytest

import tokenwin as tw
from tests.builders import PAIR, rollout, run
from tests.views.driver import Driver, assert_cells, write
from tests.views.examples import OTHER
from tests.views.test_page_bins import assert_agree, question
from tokenwin.run.records import Score
from tokenwin.text.segments import RESPONSE, TOOL

pytestmark = pytest.mark.slow

NAN = np.nan


def with_spans(record, pair, ends, logprob):
    own = {"own_ids": [0] * len(ends), "own_span_ends": range(1, len(ends) + 1)}
    record.scores.append(Score(teacher=pair[0], context=pair[1], span_ends=ends, logprob=logprob, **own))
    return record


def spanned():
    """The spans are "ab", "c", "de" (not aligned) and "f". Their deltas are +1, -2, unknown and 0."""
    record = rollout(0, "abcdef", student=[-1, -2, -1, -1, -1, -1], teachers={})
    return with_spans(record, PAIR, [2, 3, 5, 6], [NAN, -2, -3, NAN, NAN, -1])


def test_a_span_is_one_coloured_unit(page, tmp_path):
    driver = Driver(page, write(run(spanned()), tmp_path / "page.html"))
    driver.set(window="first")
    assert_cells(driver.trace()[0], [1, 1, -2, NAN, NAN, 0])
    assert_cells(tw.heatmap(run(spanned()).first(6)).data[0].z[0], [1, 1, -2, NAN, NAN, 0])
    assert_cells(tw.heatmap(run(spanned()), n_bins=2).data[0].z[0], [-0.5, 0])  # a span counts once
    assert "2 unscored" in driver.text("header")
    driver.click(0, 1)
    assert page.locator(".tw-token").all_text_contents() == ["ab", "c", "de", "f"]
    assert [driver.colour(0), driver.colour(2)] == ["red", "blue"]
    assert [row[1] for row in driver.card()] == ["\u22123.000", "\u22122.000"]
    driver.press("ArrowRight", "ArrowRight", "ArrowRight")
    assert driver.selected() == 5


def test_the_page_bins_spans_as_python_does(page, tmp_path):
    records = [with_spans(spanned(), OTHER, [1, 3, 4, 6], [-4, NAN, -0.5, -2, NAN, -3]), rollout(1)]
    Driver(page, write(run(*records), tmp_path / "page.html"))
    cases = itertools.product(
        [(0, -1), (1, -1), (0, 1)],
        ["delta", "winner", "gap", "student_logprob", "teacher_logprob"],
        [("start", 0, 6, 6), ("start", 1, 4, 2), ("end", -2, 0, 2), ("relative", 0, 1_000_000, 4)],
    )
    assert_agree(page, records, [question(*pairs, metric, 0.05, axis, None) for pairs, metric, axis in cases])


def test_turns_are_marked_and_stepped_through(page, tmp_path):
    segment = np.tile(np.repeat([RESPONSE, TOOL], [400, 255]), 201)[:131_072]
    segment[131_000:] = TOOL
    values = np.where(segment == TOOL, NAN, -1)
    pieces = [" word", " word", " word\n", " word"] * 32_768
    agent = rollout(0, pieces, student=values, teachers={PAIR: values / 2}, segment=segment)
    driver = Driver(page, write(run(agent), tmp_path / "page.html"))
    driver.press("j")
    assert driver.text(".tw-turns") == "\u2039200 turns\u203a"
    driver.press("]", "]", "]")
    assert (driver.selected(), driver.token(1310).get_attribute("data-opens")) == (1310, "turn 2")
    assert "tw-aside" in driver.token(1309).get_attribute("class")
    driver.press("[")
    assert driver.selected() == 655
    driver.go("rollout=0&token=131071")
    page.get_by_title("Previous turn").click()
    driver.settle()
    assert driver.selected() == 199 * 655 and "turn 199" in driver.text(".tw-card")
    assert page.locator(".tw-token").count() < 3000  # only what is near the screen is drawn
