"""Each guide starts on the bundled runs, and the figures that it quotes are theirs."""

import re

import pytest

import tokenwin as tw
from tests.cli.in_process import run_command
from tests.docs.manual import GUIDES, blocks, read

LARGER = "SmolLM2-360M-Instruct"


def guide(name):
    return " ".join(read(f"docs/guides/{name}.md").split())


def column(run, rollout, teacher, context, name="delta"):
    tokens = run.where(f"rollout == {rollout}").tokens()
    return tokens[(tokens.teacher == teacher) & (tokens.context == context)].set_index("position")[name]


@pytest.mark.parametrize("page", GUIDES)
def test_it_shows_a_picture_and_needs_no_model_before_your_own(page):
    bundled, _ = read(page).split("\n## With your own ")
    code = "".join(code for _, code in blocks(bundled))
    assert re.search(r"!\[.+]\(.+\.(png|svg)\)", bundled)
    assert "sample" in code and not re.search("student|localhost", code.replace("same_as_student", ""))


def test_the_deltas_under_each_hint():
    run, text = tw.sample(), guide("try-a-hint")
    right, wrong = (column(run, 53, "self", context) for context in ("answer_only", "wrong_answer"))
    assert f"| `4`, the answer | {right[9]:+.2f} | {wrong[9]:+.2f} |" in text
    assert f"| `square` | {right[1]:+.2f} | {wrong[1]:+.2f} |" in text
    assert (right - wrong)[:9].abs().max() < 0.1
    assert column(run, 53, "self", "same_as_student").abs().max() < 1e-4


@pytest.mark.slow
def test_the_reports_figures_and_the_pushes(capsys):
    report = " ".join(run_command(capsys, "report", "--sample", "--loss", "slime").stdout.split())
    text = guide("before-training")
    quoted = re.findall(r"0\.\d+ ± 0\.\d+|\d+ rollouts", text)
    assert len(quoted) == 5 and all(figure in report for figure in quoted)
    assert re.search(r"58% right\D+25%", report) and report.count("cannot tell") == 3
    for loss, words in (("slime", "the `3` by"), ("trl-gkd", "by only")):
        push = column(tw.sample().with_loss(loss), 115, "self", "answer_only", "push")[6]
        assert f"{words} {push:.2f}" in text


def test_the_trainers_loss():
    run = tw.sample("training")
    tokens = run.tokens()
    means = tokens.groupby(tokens.step // 5).trainer_loss.mean()
    assert "{:.2f}, {:.2f}, {:.2f} and then {:.2f}".format(*means) in guide("during-training")
    assert tw.findings(run).finding.tolist() == ["training"]  # a remark, and no breakdown


@pytest.mark.slow
def test_the_passage_that_a_wrong_answer_colours_alike():
    right, wrong = (column(tw.sample(), 109, "self", context) for context in ("answer_only", "wrong_answer"))
    assert max(right[16], wrong[16]) < -2 and (right - wrong).abs().max() < 0.5


def test_the_turning_point():
    pivots, text = tw.pivots(tw.sample()).set_index("rollout"), guide("where-it-went-wrong")
    pivot = pivots.loc[80]
    assert (pivot.text, pivot.n_continuations) == ("2", 48)
    assert (
        f"{pivot.before * 24:.0f} of 24 continuations" in text and f"{pivot.after * 24:.0f} of 24 is" in text
    )
    assert f"a fall of {-100 * pivot.high:.0f} to {-100 * pivot.low:.0f} points" in text
    told = {"nothing": "same_as_student", "the answer": "answer_only", "a wrong answer": "wrong_answer"}
    for words, context in told.items():
        assert f"| {words} | {pivot[f'{LARGER} / {context}']:+.2f} |" in text
    assert f"lowers {(pivots[f'{LARGER} / same_as_student'] < 0).sum()} of the {len(pivots)} mistakes" in text
    assert column(tw.sample(), 80, LARGER, "same_as_student")[8] < -1
