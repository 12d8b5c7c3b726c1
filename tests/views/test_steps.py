"""The explorer on a run with training steps, and on one that is still being written. All are synthetic."""

import contextlib
import json
import struct
import threading
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy import stats

import tokenwin as tw
from tests.builders import PAIR, rollout, run, score
from tests.cli.in_process import run_command
from tests.inputs.step_logs import take_back
from tests.views.driver import Driver, assert_cells, write
from tests.views.examples import OTHER, with_deltas
from tokenwin.errors import InputError, TokenwinWarning
from tokenwin.inputs.following import Follower
from tokenwin.run.journal import Grade, Journal, journal_path
from tokenwin.run.records import PROBLEM_NAME
from tokenwin.run.step_files import StepFile
from tokenwin.run.stored import StoredRollout
from tokenwin.views.explorer.live import Live
from tokenwin.views.explorer.server import Server
from tokenwin.views.explorer.viewer import Explorer

MARKUP = "<img src=x onerror=alert(1)>_logprob"


def of_step(step, first=0, length=4):
    """Problems 0 to 2. Every delta is -(step / 100 + problem), and the reward is step + problem."""
    return [
        with_deltas(
            first + problem,
            [-step / 100 - problem] * length,
            [f"step {step} problem {problem}", *[" word\n"] * (length - 1)],
            other=[step / 100 + problem] * length,
            step=step,
            problem=problem,
            metadata=json.dumps({PROBLEM_NAME: problem}),
            reward=step + problem,
        )
        for problem in range(3)
    ]


def trained(*steps):
    return run(*(record for i, step in enumerate(steps) for record in of_step(step, 3 * i)))


def log(folder, step, started=1, length=4):
    run(*of_step(step, length=length)).save(path := folder / StepFile(step, 0, started).name)
    return path


def explorer_of(shown):
    follower = shown if isinstance(shown, Follower) else None
    shown = follower.run if follower else shown
    return Explorer(shown, title="run", n_bins=4, align=None, tie=0.05, notes=[], follower=follower)


@contextlib.contextmanager
def serving(shown):
    with Server(0) as server:
        server.show(explorer_of(shown))
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server.url
        finally:
            server.shutdown()


@pytest.fixture
def served(page):
    with contextlib.ExitStack() as stack:
        yield lambda shown: Driver(page, stack.enter_context(serving(shown)))
        page.close()  # or it would poll a server that has gone


@pytest.fixture(params=["written", "served"])
def opened(request, page, served, tmp_path):
    if request.param == "served":
        return served
    return lambda shown: Driver(page, write(shown, tmp_path / "page.html", n_bins=4))


def decoded(packed):
    data = zlib.decompress(packed)
    return json.loads(data[4 : 4 + struct.unpack("<I", data[:4])[0]])


def figure(page, curve):
    return page.locator(f"[data-curve={curve}] .tw-figure")


def click_step(explorer, share):
    box = explorer.page.locator("[data-curve=reward] .tw-chart").bounding_box()
    explorer.page.mouse.click(box["x"] + share * box["width"], box["y"] + 20)
    explorer.page.mouse.move(0, 0)
    explorer.settle()


@pytest.mark.slow
def test_a_click_or_a_key_opens_a_step_and_a_problem_is_followed_through_training(opened, page):
    explorer = opened(trained(0, 10, 20, 40))
    assert explorer.rows() == [9, 10, 11]
    margin = stats.t.ppf(0.975, 2) / np.sqrt(3)
    expect(figure(page, "reward")).to_have_text(f"41 {41 - margin:.1f} to {41 + margin:.1f}")
    expect(figure(page, "kl").locator("b")).to_have_text("1.4")

    click_step(explorer, 0.3)
    assert_cells(explorer.trace()[:, 0], [-0.1, -1.1, -2.1])
    explorer.set(pair=1)
    expect(figure(page, "kl").locator("b")).to_have_text("\u22121.1")
    explorer.press(".")
    assert (explorer.rows(), page.locator("[name=step]").input_value()) == ([6, 7, 8], "20")

    explorer.set(sort="reward", search="problem 1")
    explorer.press("Escape", "j", "f")
    assert explorer.rows() == [0, 10, 20, 40]
    assert_cells(explorer.trace()[:, 0], [1, 1.1, 1.2, 1.4])
    explorer.press("k")
    assert explorer.text().startswith("step 10 problem 1")
    assert "step 10 · problem 1" in explorer.text(".tw-title")
    page.reload()
    expect(page.locator(".ytick")).to_have_text(["0", "10", "20", "40"])
    explorer.settle()
    explorer.press("f")
    assert (explorer.rows(), explorer.text(".tw-title b")) == ([4], "Rollout 4")

    explorer.go("rollout=2&token=1")  # as a report's example does
    assert (explorer.rows(), explorer.selected()) == ([0, 1, 2], 1)
    explorer.press("l")
    assert explorer.rows() == [9, 10, 11]
    page.locator("[name=step]").fill("19")
    explorer.press("Enter")
    assert explorer.rows() == [6, 7, 8]


@pytest.mark.slow
def test_it_colours_by_a_trainers_values_of_any_size(opened, page):
    values = [1e-7, -2e-7, 0, 4e-7, 1000, 2000, np.nan, 123456]
    first = rollout(0, student=[-1] * 4, value_names=["delta", MARKUP], values=values)
    explorer = opened(run(first, rollout(1, student=[-1] * 4)))
    assert page.locator(".tw-steps").count() == 0
    explorer.set(metric="value:delta")
    np.testing.assert_allclose(explorer.trace(), [values[:4], [np.nan] * 4], rtol=1e-6)
    assert "\u22125e\u22127" in explorer.text(".tw-overview .tw-legend")
    explorer.press("j", "ArrowRight", "ArrowRight")
    assert explorer.text(".tw-card .tw-values") == f"trainer's delta \u22122e\u22127trainer's {MARKUP} 2,000"
    shades = [explorer.token(i).evaluate("token => token.style.backgroundColor") for i in range(4)]
    assert (len(set(shades)), shades[2]) == (4, "transparent")

    explorer.set(metric=f"value:{MARKUP}")
    np.testing.assert_array_equal(explorer.trace()[0], values[4:])
    assert explorer.text(".tw-reader .tw-legend").startswith(f"trainer's {MARKUP}0200,000")


@pytest.mark.slow
def test_a_new_step_is_shown_unless_a_rollout_is_open_and_then_the_view_stays(served, page, tmp_path):
    explorer = served(Follower(tmp_path))
    status = page.locator(".tw-following")
    assert (status.text_content(), explorer.text(".tw-empty")) == (
        "Following.",
        "No rollout has arrived yet.",
    )
    log(tmp_path, 0)
    expect(page.locator(".ytick")).to_have_text(["0", "1", "2"])
    explorer.set(pair=1, metric="teacher_logprob", sort="reward")
    explorer.press("+")
    page.locator("[name=sort]").focus()
    zoom = explorer.axis("xaxis")["range"]
    log(tmp_path, 10, length=300)
    expect(page.locator(".ytick")).to_have_text(["5", "4", "3"])
    expect(status).to_contain_text("Step 10 arrived at")
    assert_cells(explorer.trace()[:, 0], [-0.9, -1.9, -2.9])
    assert explorer.axis("xaxis")["range"] == zoom
    expect(page.locator("[name=sort]")).to_be_focused()

    explorer.press("j", "ArrowRight")
    page.locator(".tw-scroller").focus()
    page.locator(".tw-scroller").evaluate("scroller => { scroller.scrollTop = 200; }")
    address, late = page.url, log(tmp_path, 20)
    expect(status).to_contain_text("Step 20 arrived at")
    expect(page.locator("[data-curve=reward] .tw-ends")).to_have_text("020")
    assert (page.url, explorer.rows(), explorer.selected()) == (address, [5, 4, 3], 0)

    explorer.press("f")
    assert explorer.rows() == [0, 10, 20]
    later = log(tmp_path, 30)
    expect(page.locator(".ytick")).to_have_text(["0", "10", "20", "30"])
    assert (explorer.text(".tw-title b"), explorer.selected()) == ("Rollout 5", 0)
    assert page.locator(".tw-scroller").evaluate("scroller => scroller.scrollTop") == 200
    expect(page.locator(".tw-scroller")).to_be_focused()

    explorer.press("j", "f")  # into a step that a restart takes back
    take_back(later), take_back(late)
    expect(page.locator(".ytick")).to_have_text(["5", "4", "3"])
    expect(status).to_contain_text("withdrawn")
    expect(page.locator(".tw-reader")).to_be_hidden()
    expect(page.locator("[data-curve=reward] .tw-ends")).to_have_text("010")


@pytest.mark.slow
def test_a_score_jobs_new_rollouts_and_scores_arrive(served, page, tmp_path):
    with Journal(journal_path(tmp_path / "run.parquet")) as journal:
        journal.start("{}")
        journal.add(5, rollout(5, [" word\n"] * 300, teachers={}))
        explorer = served(Follower(tmp_path / "run.parquet"))
        expect(page.locator(".tw-chooser")).to_be_hidden()
        explorer.press("j", "ArrowRight")
        page.locator(".tw-scroller").evaluate("scroller => { scroller.scrollTop = 200; }")
        place = explorer.token(12).bounding_box()["y"] - page.locator(".tw-scroller").bounding_box()["y"]

        journal.add(2, rollout(2, ["early"], teachers={}))  # which shifts the open one's row
        expect(page.locator(".ytick")).to_have_text(["2", "5"])
        expect(page.locator(".tw-following")).to_contain_text("1 more rollout arrived")
        journal.add(5, score(OTHER, [-3] * 300))
        journal.add(5, Grade(1.0))
        expect(page.locator(".tw-title")).to_contain_text("Rollout 5\u2713 right")
        explorer.settle()
        assert (explorer.selected(), explorer.card()[1][-1]) == (0, "\u22122.000 lowers")
        assert explorer.token(12).bounding_box()["y"] - page.locator(".tw-scroller").bounding_box()[
            "y"
        ] == pytest.approx(place, abs=1)
        assert page.locator(".tw-note:visible").count() == 0

        journal.add(2, score(PAIR, [0]))
        expect(page.locator("[name=pair] option")).to_have_count(2)
        explorer.settle()
        assert_cells(explorer.trace()[:, 0], [np.nan, -2])


@pytest.mark.slow
def test_two_tabs_follow_and_a_dead_server_is_said_so(browser, tmp_path):
    log(tmp_path, 0)
    # Not the `page` fixture: the browser logs failed requests as errors.
    with browser.new_page() as first, browser.new_page() as second:
        expect.set_options(timeout=30_000)
        with serving(Follower(tmp_path)) as url:
            Driver(first, url), Driver(second, f"{url}#step=0")
            log(tmp_path, 1)
            expect(first.locator(".ytick")).to_have_text(["3", "4", "5"])
            expect(second.locator(".tw-following")).to_contain_text("Step 1 arrived")
        expect(second.locator(".tw-following")).to_contain_text("Not following. The server no longer answers")
        expect(second.locator(".ytick")).to_have_text(["0", "1", "2"])


def test_only_the_latest_step_is_read_and_only_new_points_are_sent(tmp_path, in_parts, monkeypatch):
    for step in range(12):
        log(tmp_path, step)
    explorer, read, plain = explorer_of(Follower(tmp_path)), set(), StoredRollout.read
    monkeypatch.setattr(
        StoredRollout, "read", lambda entry, detail: read.add(entry.step) or plain(entry, detail)
    )
    manifest = decoded(explorer.opening(can_ask=True))["manifest"]
    assert (manifest["rollouts"]["step"], read) == ([11] * 3, {11})

    def news(since):
        return decoded(
            explorer.answer({"type": "news", "since": since, "shown": manifest["timeline"]["shown"]})
        )

    while (before := news(0))["pending"]:
        pass
    assert sorted(step["step"] for step in before["steps"] if step["points"]) == list(range(12))
    read.clear()
    log(tmp_path, 12)
    after = news(before["serial"])
    assert ([step["step"] for step in after["steps"]], after["changed"]) == ([12], False)
    assert read <= {12}
    assert news(after["serial"])["steps"] == []
    with pytest.raises(InputError, match="Rollout 39 is no longer in the run"):
        explorer.answer({"rollouts": [[0, 10**12]], "question": {"type": "search", "text": "a"}})


def test_a_problem_at_too_many_steps_is_thinned_but_keeps_the_open_rollout(monkeypatch):
    monkeypatch.setattr("tokenwin.views.explorer.timeline.MAX_PROBLEM_ROLLOUTS", 3)
    asked = {"type": "opening", "problem": 1, "rollout": 16}
    manifest = decoded(explorer_of(trained(*range(11))).answer(asked))["manifest"]
    assert manifest["rollouts"]["step"] == [0, 4, 5, 8, 10]


@pytest.mark.slow
def test_a_file_of_a_long_log_holds_every_curve_and_some_steps(page, tmp_path, monkeypatch):
    monkeypatch.setattr("tokenwin.views.explorer.page.MAX_ROLLOUTS_OF_STEPS", 10)
    with pytest.warns(TokenwinWarning, match="curves of all 9 steps, but the rollouts of only 3"):
        explorer = Driver(page, write(trained(*range(9)), tmp_path / "page.html"))
    assert "this file holds the rollouts of 3" in explorer.text(".tw-steps .tw-caption")
    assert page.locator("[data-curve=reward] .tw-line").last.get_attribute("d").count("L") == 8
    click_step(explorer, 5 / 8)
    assert explorer.rows() == [12, 13, 14]
    explorer.press(",")
    assert explorer.rows() == [0, 1, 2]


@pytest.mark.slow
def test_a_long_reports_curves_are_not_only_of_what_it_cites(page, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tokenwin.views.explorer.page.MAX_ROLLOUTS_OF_STEPS", 10)
    trained(*range(12)).save(tmp_path / "run.parquet")
    run_command(capsys, "report", str(tmp_path / "run.parquet"), "--output", str(tmp_path / "report.html"))
    explorer = Driver(page, tmp_path / "report.html")
    assert "that the report cites" in explorer.text(".tw .tw-note:visible")
    assert page.locator("[data-curve=reward] .tw-line").last.get_attribute("d").count("L") == 11


@pytest.mark.slow
def test_a_planted_breakdown_is_marked_and_its_button_opens_that_step(opened, page):
    random = np.random.default_rng(0)
    records = [
        rollout(8 * step + i, student=[-1] * int(random.integers(8, 12) * (1 if step < 20 else 4)), step=step)
        for step in range(30)
        for i in range(8)
    ]
    explorer = opened(run(*records))
    expect(page.locator("[data-curve=length] .tw-onset")).to_have_count(1)
    page.locator(".tw-breakdowns button", has_text="Length").click()
    explorer.settle()
    assert explorer.rows() == list(range(160, 168))


@pytest.mark.slow
def test_rollouts_without_a_step_can_be_opened_too(opened, page):
    explorer = opened(run(*of_step(0), *of_step(1, 3), with_deltas(6, [1])))
    page.get_by_text("1 without a step").click()
    explorer.settle()
    assert explorer.rows() == [6]


def test_a_live_pages_work_goes_to_the_rollout_of_the_step_that_it_shows():
    shown, asked = trained(0, 10), []
    session = SimpleNamespace(runner=SimpleNamespace(status=None, cancel=lambda: None))
    session.branch = lambda alone, rollout, **_: asked.append(rollout) or alone
    live = Live(shown, session)
    explorer = Explorer(shown, title="", n_bins=4, align=None, tie=0.05, notes=[], live=live)
    work = {"type": "continue", "row": 0, "position": 1, "samples": 1}
    explorer.answer({"rollouts": [[4, 4]], "question": work})
    live.close()
    assert asked == [4]
    assert decoded(explorer.answer({"type": "opening", "step": 0}))["manifest"]["rollouts"]["rollout"] == [
        0,
        1,
        2,
    ]


def test_the_widget_opens_on_the_latest_step():
    widget = tw.explore(trained(0, 10))
    assert set(widget.selection()["rollout"]) == {3, 4, 5}
