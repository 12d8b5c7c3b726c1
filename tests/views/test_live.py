"""The live explorer, against fake model servers."""

import asyncio
import contextlib
import json
import signal
import subprocess
import sys
import time
import zlib
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import tokenwin as tw
from tests.cli.in_process import run_command
from tests.fakes.sglang import FakeSGLang
from tests.fakes.tiny import EOS, decode, encode
from tests.views.driver import Driver
from tests.views.test_branches import served
from tests.views.test_server import status
from tests.views.test_widget import lab, run_cell_in, two, wait_for_kernel  # noqa: F401
from tokenwin import files
from tokenwin.cli.live_page import saving_live
from tokenwin.views.explorer.live import Live
from tokenwin.views.explorer.viewer import Explorer

pytestmark = pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning")

WRONG, RIGHT = "The sum is 8 * 12, so \\boxed{96}", "The sum is 8 + 12, so \\boxed{20}"
PROBLEMS = [{"problem": f"What is 8 plus 12? ({i})", "answer": "20"} for i in range(3)]


@pytest.fixture(scope="module")
def model(tiny_tokenizer):
    """It goes wrong in the run. Continued, it is right unless it has already written the "*"."""
    pieces = [decode(tiny_tokenizer, [token]) for token in encode(tiny_tokenizer, WRONG)]

    def script(prompt):
        said = decode(tiny_tokenizer, prompt).rpartition("assistant\n")[2]
        text = WRONG if not server.knows or "*" in said else RIGHT
        return encode(tiny_tokenizer, text[len(said) :] + EOS)

    with FakeSGLang(tiny_tokenizer, script=script) as server:
        server.knows, server.slip = False, pieces.index("*")
        yield server


@pytest.fixture(scope="module")
def session(model):
    with tw.connect(student=model.url, teachers=["self"], retries=0) as session:
        yield session


@pytest.fixture(scope="module")
def scored(session, model):
    run = session.score(dataset=PROBLEMS, contexts=["answer_only", "same_as_student"], top_logprobs=3)
    model.knows = True
    return run


@pytest.fixture
def path(scored, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scored.save(tmp_path / "run.parquet")
    return tmp_path / "run.parquet"


def ask(explorer, **question):
    data = zlib.decompress(explorer.answer(question))
    return json.loads(data[4 : 4 + int.from_bytes(data[:4], "little")])


def finish(explorer, **work):
    state = ask(explorer, **work)
    while state["stage"] in ("working", "saving"):
        time.sleep(0.05)
        state = ask(explorer, type="status")
    return state


@contextlib.contextmanager
def saving(session, path, view=lambda run: run, tokenizer=None):
    whole = tw.load(path, tokenizer)
    with saving_live(view(whole), session, whole, path) as live:
        yield Explorer(live.run, title="run", n_bins=9, align=None, tie=0.05, notes=[], live=live)


def says(page, words):
    expect(page.locator(".tw-live [role=status]")).to_contain_text(words, timeout=90_000)


def contexts(run):
    return [pair.context for pair in run.contents.pairs]


@pytest.mark.slow
def test_plot_scores_an_edited_hint_branches_and_saves(page, model, path):
    command = [sys.executable, "-m", "tokenwin", "plot", "--student", model.url, "--teacher", "self"]
    with subprocess.Popen([*command, "--max-requests", "2"], stdout=subprocess.PIPE, text=True) as process:
        try:
            explorer = Driver(page, process.stdout.readline().strip())
            explorer.press("j", "j")
            colours = [explorer.colours()]
            explorer.press("h")
            for name, typed in {"hint_1": "Just add, then check.", "hint_2": " Twice."}.items():
                page.keyboard.type(typed)
                page.keyboard.press("Enter")
                says(page, f"Rollout 1 is scored under self / {name}. Saved to run.parquet.")
                expect(page.locator("[name=pair] option:checked")).to_contain_text(name)
                colours.append(explorer.colours())
            assert colours[0] != colours[1] != colours[2]
            assert explorer.text(".tw-intro mark").count("Just add, then check. Twice.") == 1

            explorer.token(model.slip).click()
            page.locator("[name=samples]").fill("2")
            page.get_by_role("button", name="Continue from here").click()
            says(page, "continuations to rollout 1. Saved")
            lines = page.locator(".tw-groups summary")
            expect(lines.nth(0)).to_have_text("student2 of 2 right")
            expect(lines.nth(1)).to_contain_text("(its own token)0 of 2 right")
            lines.nth(0).click()
            expect(page.locator(".tw-said").first).to_contain_text("+ 12, so \\boxed{20}")

            page.reload()
            explorer.settle()
            assert (explorer.colours(), explorer.selected()) == (colours[2], model.slip)
            expect(page.locator("[name=hint]")).to_have_value("Just add, then check. Twice.")
            process.send_signal(signal.SIGTERM)
            process.wait(60)
        finally:
            process.kill()
    saved = tw.load(path)
    assert (len(saved), contexts(saved)) == (3, ["answer_only", "same_as_student", "hint_1", "hint_2"])
    assert set(saved.branches()["position"]) == {model.slip}
    assert [each.name for each in path.parent.iterdir()] == ["run.parquet"]


@pytest.mark.slow
def test_the_page_goes_to_the_turning_point_that_it_finds(page, scored, session, model):
    with served(scored, Live(scored, session)) as url:
        explorer = Driver(page, url)
        explorer.press("j")
        page.locator("[name=budget]").fill("96")
        page.get_by_role("button", name="Find turning points").click()
        says(page, "It has 1 turning point.")
        assert explorer.selected() == model.slip
        assert "falls from 100% to 0%" in explorer.text(".tw-pivot")


@pytest.mark.slow
@pytest.mark.parametrize("keys", [["c"], ["h", "a", "Enter", "Escape"]])
def test_work_on_a_stalled_server_shows_and_can_be_cancelled(page, scored, session, model, monkeypatch, keys):
    live = Live(scored, session)
    with served(scored, live) as url:
        explorer = Driver(page, url)
        explorer.press("j", "ArrowRight")
        with monkeypatch.context() as patch:
            patch.setattr(model, "tamper", lambda *_: asyncio.sleep(600))
            explorer.press(*keys)
            says(page, "rollout 0")
            explorer.press("j", "ArrowRight")  # the page stays usable
            assert explorer.text(".tw-title b") == "Rollout 1"
            page.reload()
            explorer.settle()
            page.get_by_role("button", name="Cancel").click()
            says(page, "Cancelled. Nothing was added.")
        assert live.run is scored
        page.locator("[name=samples]").fill("1")
        page.get_by_role("button", name="Continue from here").click()
        says(page, "continuations to rollout 1.")


@pytest.mark.slow
def test_a_server_that_dies_is_reported_and_can_come_back(page, scored, session, model, monkeypatch):
    live = Live(scored, session)
    with served(scored, live) as url:
        explorer = Driver(page, url)
        explorer.press("j", "h", "a")
        with monkeypatch.context() as patch:
            patch.setattr(model, "tamper", lambda *_: asyncio.sleep(600))
            explorer.press("Enter")
            says(page, "Scoring rollout 0")
            model.stop()
        try:
            expect(page.locator(".tw-live")).to_have_attribute("data-stage", "failed", timeout=90_000)
            says(page, str(model.port))
            assert live.run is scored
        finally:
            model.start()
        explorer.press("Enter")
        says(page, "scored under self / hint_1")


@pytest.mark.slow
def test_the_live_widget_in_jupyterlab(browser, lab, path, model):  # noqa: F811
    notebook = json.loads(path.with_name("explore.ipynb").read_text())
    notebook["cells"][0]["source"] = (
        f"import tokenwin as tw\nsession = tw.connect(student='{model.url}', teachers=['self'])\n"
        "widget = tw.explore(tw.load('run.parquet'), session=session)\nwidget"
    )
    notebook["cells"][1]["source"] = "print(widget.run, set(widget.run.branches().position))"
    path.with_name("explore.ipynb").write_text(json.dumps(notebook))
    with browser.new_page(viewport={"width": 1400, "height": 1300}) as page:
        page.set_default_timeout(120_000)
        page.goto(lab)
        wait_for_kernel(page)
        run_cell_in(page, 0).locator(".tw-live").click()
        explorer = Driver(page)
        explorer.press("j", "ArrowRight", "c")
        says(page, "continuations to rollout 0.")
        explorer.press("h", *"add", "Enter")
        says(page, "scored under self / hint_1. The result is in the widget's .run attribute.")
        expect(page.locator("[name=pair] option:checked")).to_contain_text("hint_1")
        expect(run_cell_in(page, 1)).to_contain_text("self / hint_1> {0}", timeout=30_000)


def test_work_needs_the_token_and_stays_within_its_bounds(scored, session, model):
    go, hint = {"type": "continue", "row": 0, "position": 1, "samples": 1}, {"type": "hint", "row": 0}
    wrong = [go | change for change in ({"samples": 65}, {"position": 10**6}, {"position": -1}, {"row": 3})]
    wrong += [go | {"student": model.url}, {"type": "find pivots", "row": 0, "budget": 4096}]
    wrong += [hint | {"text": text} for text in ("", "x" * 8001, {"template": "{{ answer }}"})]
    wrong += [hint | {"text": "x", "name": "a.j2"}]
    live, before = Live(scored, session), len(model.requests)
    with served(scored, live) as url, served(scored) as still:
        for query in ("", "token=", urlsplit(still).query):
            assert status(url, f"/ask?{query}", json.dumps(go)) == 403
        for body in wrong:
            assert status(url, f"/ask?{urlsplit(url).query}", json.dumps(body)) == 400, body
        assert status(still, f"/ask?{urlsplit(still).query}", json.dumps(go)) == 400
    assert (live.run, len(model.requests)) == (scored, before)


@pytest.mark.parametrize("text", ["{{ 7 * 7 }}", "hint.j2", "json:dumps", "answer_only"])
def test_a_hint_is_only_text(scored, session, path, tiny_tokenizer, text):
    path.with_name("hint.j2").write_text("From a file")
    widget = tw.explore(scored, session=session)
    assert finish(widget._explorer, type="hint", row=0, text=text)["stage"] == "done"
    assert text in decode(tiny_tokenizer, widget.run.prompt_ids(0, context="hint_1"))


def test_the_widget_offers_the_grown_run_as_the_same_view(scored, session):
    widget = tw.explore(scored.minus("same_as_student").with_loss("trl-gkd").last(4), session=session)
    for row in (1, 2):
        finish(widget._explorer, type="hint", row=row, text="Add.")
    for _ in range(2):
        finish(widget._explorer, type="continue", row=1, position=21, samples=1)
    tokens = widget.run.tokens().query("context == 'hint_1'").dropna(subset="delta")
    assert (list(tokens["rollout"]), contexts(widget.run)) == ([1] * 4 + [2] * 4, ["answer_only", "hint_1"])
    assert tokens["loss"].notna().all()
    assert len(widget.run.branches().query("teacher.isna() and forced_id.isna()")) == 2
    assert widget.run.provenance["typed_hints"] == {"hint_1": "Add."}
    assert len(scored.branches()) == 0
    with pytest.raises(tw.InputError, match=r"tw\.connect"):
        tw.explore(scored, session="localhost:30000")


@pytest.mark.usefixtures("in_parts")
def test_saving_keeps_what_others_added_and_waits_for_their_lock(scored, session, path):
    with saving(session, path, lambda run: run.where("rollout > 0").right_above(5)) as explorer:
        session.branch(scored, rollout=1, position=3, samples=1, output=path)
        with files.locked(path):
            state = finish(explorer, type="hint", row=0, text="Add.")
        assert "Another process is writing" in state["whyUnsaved"]
        assert finish(explorer, type="continue", row=1, position=5, samples=1)["whyUnsaved"] is None
    saved = tw.load(path)
    assert set(saved.branches()[["rollout", "position"]].itertuples(index=False)) == {(1, 3), (2, 5)}
    assert saved.tokens().query("context != 'hint_1'").reset_index(drop=True).shape == scored.tokens().shape
    assert saved.top_tokens().query("context == 'hint_1'")["text"].notna().all()
    assert saved.provenance.get("right_above") is None
    assert "hint_1" in saved.provenance["settings"]["teachers"]["self"]


def test_work_that_its_file_cannot_take_goes_to_a_copy(scored, session, path):
    with saving(session, path) as explorer:
        session.score(dataset=["Another?"], output=path, overwrite=True, contexts=["same_as_student"])
        assert "has changed" in finish(explorer, type="hint", row=0, text="Add.")["whyUnsaved"]
    assert (len(tw.load(path)), contexts(tw.load("run-live.parquet"))[-1]) == (1, "hint_1")


def test_another_programs_file_is_left_alone(session, path, tiny_tokenizer):
    log, row = path.with_name("log.jsonl"), json.dumps({"prompt": "Why?", "response": "The sum is 20."})
    log.write_text(row)
    with saving(session, log) as explorer:
        assert (
            "lacks the student's own tokens" in finish(explorer, type="hint", row=0, text="Add.")["outcome"]
        )
    with saving(session, log, tokenizer=tiny_tokenizer) as explorer:
        state = finish(explorer, type="hint", row=0, text="Add.")
    assert log.read_text() == row
    assert state["saved"] == "log-live.parquet", state


def test_models_need_a_served_page(capsys, path):
    done = run_command(capsys, "plot", "--student", "unused", "--no-serve")
    assert (done.code, "Only a served page" in done.stderr) == (2, True)
