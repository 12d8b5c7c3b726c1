"""The page under `with_loss` and `minus`, written and served. All runs here are synthetic."""
# ruff: noqa: RUF001 (the page writes real minus signs)

import contextlib
import re
import threading

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy.special import rel_entr, softmax

import tokenwin as tw
from tests.builders import MISSING_REASON, PAIR, rollout, run
from tests.cli.in_process import run_command
from tests.views.driver import Driver, assert_cells, write
from tests.views.examples import CONTROLS, OTHER, with_controls
from tokenwin.run.positions import Positions
from tokenwin.views.explorer.server import Server
from tokenwin.views.explorer.viewer import Explorer

pytestmark = pytest.mark.slow

ALTERNATIVES = """lists => lists.map(list => [...list.children].slice(1).map(
    entry => [...entry.children].map(part => part.textContent)))"""


@contextlib.contextmanager
def serving(shown):
    with Server(0) as server:
        server.show(Explorer(shown, title="run", n_bins=200, align=None, tie=0.05, notes=[]))
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server.url
        finally:
            server.shutdown()


@pytest.fixture(params=["written", "served"])
def opened(request, page, tmp_path):
    with contextlib.ExitStack() as stack:
        if request.param == "written":
            yield lambda shown: Driver(page, write(shown, tmp_path / "page.html"))
        else:
            yield lambda shown: Driver(page, stack.enter_context(serving(shown)))


def figure(text):
    return np.nan if text == "unknown" else float(text.split()[0].replace("−", "-").rstrip("%"))


def rows_of(table, pair):
    return table[(table["teacher"] == pair[0]) & (table["context"] == pair[1])]


def cells_of(rows, column):
    return rows.pivot(index="rollout", columns="position", values=column)


@pytest.mark.parametrize(
    ("control", "loss"), [(None, "trl-gkd"), ("control", None), ("control", "opsd-clipped"), (None, "slime")]
)
def test_the_heatmap_and_the_card_hold_the_runs_numbers(opened, page, control, loss):
    shown = with_controls().minus(control) if control else with_controls()
    shown = shown.with_loss(loss) if loss else shown
    word, table, explorer = "push" if loss else "delta", shown.tokens(), opened(shown)
    near = {"abs": 6e-4 if loss in (None, "slime") else 8e-5, "nan_ok": True}
    assert explorer.text(".tw-overview .tw-legend b") == f"mean {word}"
    assert all(name in explorer.text(".tw-signal") for name in (control, loss) if name)

    explorer.set(window="first", k=40)
    for number, pair in enumerate([PAIR, OTHER]):
        explorer.set(pair=number, metric=word)
        assert explorer.trace() == pytest.approx(cells_of(rows_of(table, pair), word).to_numpy(), **near)
    rows, first = rows_of(table, OTHER), rows_of(table, PAIR)
    for metric in ("delta", "loss") if loss else ():
        explorer.set(metric=metric)
        assert_cells(explorer.trace(), cells_of(rows, metric))
    explorer.set(metric="winner")
    signs = rows["winner"].astype(str).map({"student": -1, "tie": 0, "teacher": 1})
    assert_cells(explorer.trace(), cells_of(rows.assign(sign=signs), "sign"))
    explorer.set(metric=word, versus=0, compare="difference")
    assert_cells(explorer.trace(), cells_of(rows, word) - cells_of(first, word))
    explorer.set(versus=-1, sort="raised")
    assert explorer.rows() == rows.groupby("rollout")[word].mean().sort_values(ascending=False).index.tolist()

    explorer.go("pair=1&rollout=1")
    rows, tops = rows[rows["rollout"] == 1], rows_of(shown.top_tokens(), OTHER).query("rollout == 1")
    for token in rows.loc[rows[word].abs().nlargest(4).index].itertuples():
        explorer.press("n")
        assert explorer.selected() == token.position
        assert explorer.colour(token.position) == ("red" if getattr(token, word) > 0 else "blue")
        card = explorer.card()
        assert [row[0] for row in card] == ["student", "big / full", *["minus control"] * bool(control)]
        logprobs = [
            token.student_logprob,
            token.teacher_logprob,
            *([token.control_logprob] if control else []),
        ]
        assert [figure(row[1]) for row in card] == pytest.approx(logprobs, abs=7e-4)
        assert figure(card[1][4]) == pytest.approx(token.delta, abs=6e-4)
        if not loss:
            continue
        assert [figure(cell) for cell in card[1][5:]] == pytest.approx([token.loss, token.push], **near)
        note = explorer.text(".tw-card .tw-term")
        share = re.search(r"leaves out ([\d.]+)%", note)
        assert (float(share[1]) / 100 if share else 0) == pytest.approx(token.left_out, abs=6e-4)
        assert ("· clipped" in note, note == "exact") == (token.clipped, loss == "slime")
        lists = page.locator(".tw-card .tw-alternatives > div").evaluate_all(ALTERNATIVES)
        assert len(lists) == 2 + bool(control)
        for entries, rank in zip(lists, ["student_rank", "teacher_rank"], strict=False):
            listed = tops[tops["position"] == token.position].dropna(subset=rank).sort_values(rank)
            assert [entry[0].replace("·", " ") for entry in entries] == listed["text"].tolist()
            assert [figure(entry[2]) for entry in entries] == pytest.approx(listed["push"].tolist(), **near)


def jsd(student_logits, teacher_logits):
    p, q = softmax(student_logits), softmax(teacher_logits)
    return (rel_entr(p, (p + q) / 2) + rel_entr(q, (p + q) / 2)).sum() / 2


def test_the_card_holds_the_gradient_of_the_loss_on_every_stored_token(opened, page):
    student, teacher = np.random.default_rng(3).normal(0, 1.5, (2, 3, 14))
    ids = [5, 0, 9]
    made = tw.from_arrays([ids], [student], [teacher], top_logprobs=14)
    explorer = opened(made.with_loss("trl-gkd"))
    for at, sampled in enumerate(ids):
        explorer.go(f"rollout=0&token={at}")
        own, other = student[at], teacher[at]
        pushes = np.array([jsd(own - h, other) - jsd(own + h, other) for h in 1e-5 * np.eye(14)]) / 2e-5
        shown = [figure(cell) for cell in explorer.card()[1][-2:]]
        assert shown == pytest.approx([jsd(own, other), pushes[sampled]], abs=8e-5)
        assert explorer.colour(at) == ("red" if pushes[sampled] > 0 else "blue")
        assert explorer.text(".tw-card .tw-term") == "exact"
        lists = page.locator(".tw-card .tw-alternatives > div").evaluate_all(ALTERNATIVES)
        for entries, logits in zip(lists, (own, other), strict=True):
            assert [entry[0] for entry in entries] == [f"#{i}" for i in np.argsort(-logits)]
            assert [figure(entry[2]) for entry in entries] == pytest.approx(
                pushes[np.argsort(-logits)], abs=8e-5
            )
    explorer.token(0).hover()
    expect(page.locator(".tw-tooltip .tw-alternatives code")).to_have_count(2 * 10)


def test_the_card_says_what_a_short_list_leaves_out_and_why_a_push_is_unknown(page, tmp_path):
    student, teacher = np.log([[[0.5, 0.3, 0.15, 0.05]], [[0.6, 0.1, 0.05, 0.25]]])
    made = tw.from_arrays([[0]], [student], [teacher], top_logprobs=1)
    explorer = Driver(page, write(made.with_loss("trl-gkd"), tmp_path / "page.html"))
    explorer.press("j", "n")
    assert explorer.text(".tw-card .tw-term mark") == "approximate: leaves out 50.0% of the probability"
    assert "lacks" not in explorer.text(".tw-card")

    # The control is known only at the student's tokens, so the teacher's others have no net push.
    shown = with_controls([9]).minus("control").with_loss("trl-gkd")
    tops = rows_of(shown.top_tokens(), PAIR)
    explorer = Driver(page, write(shown, tmp_path / "net.html"))
    explorer.go(f"rollout=0&token={tops[tops['student_rank'].isna()]['position'].iloc[0]}")
    assert explorer.text(".tw-card").endswith("unknown where the run lacks a log-prob that it needs.")


def test_a_clip_shows_what_it_cut_off_however_large(opened, page):
    # k3 is e^delta - 1 - delta, and pushes by (e^delta - 1)(1 - p). Past 10 it is capped, and silent.
    record = rollout(student=[-13, np.log(0.25)], teachers={PAIR: [-1, np.log(0.5)]})
    explorer = opened(run(record).with_loss("verl"))
    explorer.press("j", "n")
    assert explorer.card()[1][3:] == ["+0.693", "0.307", "+0.750 raises"]
    assert explorer.text(".tw-card .tw-term") == "exact · not clipped"
    explorer.press("n")
    assert explorer.card()[1][3:] == ["+12.000", "10.000", "0.000 tie"]
    note = explorer.text(".tw-card .tw-term")
    assert note.startswith("exact · clipped: without clipping, the loss is ")
    assert figure(note.split()[-1]) == pytest.approx(np.exp(12) - 13)
    expect(explorer.hover(0, 199)).to_contain_text("push +0.750")


def test_the_wording_names_the_control_as_text_and_says_why_it_is_missing(page, tmp_path):
    control = ("teacher", "<b>x</b>")
    records = [
        rollout(i, teachers={PAIR: [-0.5] * 3, control: own}) for i, own in enumerate([[-2] * 3, None])
    ]
    explorer = Driver(page, write(run(*records).minus("<b>x</b>"), tmp_path / "page.html"))
    assert explorer.text(".tw-signal") == "minus <b>x</b>"
    assert "below <b>x</b>" in explorer.text(".tw-overview .tw-legend")
    assert "3 unscored" in explorer.text("header")
    hints = [page.locator(f"[name={name}]").get_attribute("title") for name in ("pair", "metric")]
    assert all("<b>x</b>" in hint and "student" not in hint for hint in hints)
    explorer.set(metric="gap", bins=1)
    assert_cells(explorer.trace()[0], np.exp(-0.5) - np.exp(-2))
    explorer.press("Escape", "j", "n")
    assert explorer.card()[1:] == [
        ["teacher / context", "−0.500", "60.7%", "+1.500 above"],
        ["minus <b>x</b>", "−2.000", "13.5%", ""],
    ]
    explorer.press("j")
    assert f"No scores from the control, teacher / <b>x</b>: {MISSING_REASON}" in explorer.text(".tw-notes")


def test_a_pair_without_top_tokens_is_unscored_and_the_page_names_the_command(page, tmp_path):
    record = with_controls([5])._records[0]
    record.scores[2] = rollout(teachers={OTHER: [-1] * 5}).scores[1]
    explorer = Driver(page, write(run(record).with_loss("trl-gkd"), tmp_path / "page.html"))
    expect(page.locator(".tw-note").first).to_have_text(re.compile("big / full: .* --top-logprobs 20$"))
    explorer.go("pair=1&rollout=0&token=2")
    assert explorer.card()[1][-2:] == ["unscored", "unscored"]
    assert "5 unscored" in explorer.text("header")


def test_a_server_works_out_a_pairs_loss_once_and_only_when_it_is_shown(page, monkeypatch):
    worked, terms = [], Positions.terms
    monkeypatch.setattr(Positions, "terms", lambda own, loss: worked.append(own.pair) or terms(own, loss))
    shown = with_controls([6, 9]).with_loss("trl-gkd")
    with serving(shown) as url:
        explorer = Driver(page, url)
        assert worked == [PAIR] * 2
        explorer.set(pair=3, bins=7)
        assert worked == [PAIR] * 2 + [CONTROLS[1]] * 2
        left_out = rows_of(shown.tokens(), CONTROLS[1])["left_out"].mean()
        assert f"leaves out {left_out:.1%} of the probability on average" in explorer.text("header")


def test_plot_takes_both_flags_with_the_others(page, tmp_path, capsys):
    with_controls().save(tmp_path / "run.parquet")
    flags = ["--loss", "sdpo", "--minus", "control", "--max-requests", 2, "--show-last-k-tokens", 5]
    done = run_command(capsys, "plot", tmp_path / "run.parquet", *flags, "--output", tmp_path / "page.html")
    assert done.code == 0
    explorer = Driver(page, tmp_path / "page.html")
    rows = rows_of(with_controls().minus("control").with_loss("sdpo").last(5).tokens(), PAIR)
    assert_cells(explorer.trace(), rows["push"].to_numpy()[:10].reshape(2, 5))
    assert explorer.text(".tw-signal") == "loss sdpo, minus control"


def test_the_widgets_selection_keeps_the_loss_and_the_control():
    shown = with_controls().minus("control").with_loss("trl-gkd")
    selected, rows = tw.explore(shown).selection(), rows_of(shown.tokens(), PAIR)
    for column in ("push", "control_logprob"):
        np.testing.assert_array_equal(selected[column], rows[column])
