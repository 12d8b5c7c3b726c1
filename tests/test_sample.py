"""The bundled real run is what its script says, and shows what the notebooks claim."""

import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tokenwin as tw
from tests.cli.in_process import run_command
from tokenwin.analysis.conclusion import Conclusion
from tokenwin.analysis.findings import Findings
from tokenwin.analysis.ranking import Effect
from tokenwin.analysis.sums import RunSums
from tokenwin.text.segments import ANSWER

FOLDER = Path(__file__).parents[1] / "sample_data"


def test_it_holds_every_score_of_its_problems():
    run = tw.sample()
    problems = [json.loads(line) for line in (FOLDER / "problems.jsonl").read_text().splitlines()]
    rollouts, summary = run.rollouts(), tw.summary(run).set_index(["teacher", "context"])
    assert rollouts.question.tolist() == [problem["question"] for problem in problems for _ in range(4)]
    assert 0.2 < rollouts.reward.mean() < 0.7 and (rollouts.finish == "length").mean() < 0.02
    assert len(summary) == 8 and (summary.n_tokens == rollouts.n_tokens.sum()).all()
    assert summary.tie_share["self", "same_as_student"] == 1
    assert sum(path.stat().st_size for path in FOLDER.glob("*.parquet")) <= 9e6  # the wheel stays under 10 MB


def test_each_extracted_answer_is_its_rollouts_answer_segment():
    graded = [
        path for path in FOLDER.glob("*.parquet") if path.stem != "training"
    ]  # the logger grades nothing
    for record in (record for path in graded for record in tw.load(path)._records):
        shown = np.frombuffer(record.data, np.uint8)[np.repeat(record.segment == ANSWER, record.byte_len)]
        assert (record.extracted_answer or "") in shown.tobytes().decode()
        assert bool(len(shown)) == bool(record.extracted_answer) >= bool(record.reward)


@pytest.mark.slow
def test_plot_shows_it_from_any_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert "try --sample" in run_command(capsys, "plot").stderr
    assert "256 rollouts" in run_command(capsys, "plot", "--sample").stdout
    assert run_command(capsys, "plot", "--sample", "run.parquet").code == 2


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("report --sample training", 'The sample "training": 80 rollouts in 20 logged steps'),
        ("compare --sample training", "training: 80 rollouts in 20 logged steps"),
        ("show --sample training --rollout 40", "Rollout 40: step 10, "),  # four rollouts a step
        ("plot --sample training", "80 rollouts"),
        ("plot images --sample", "6 rollouts"),
        ("show --sample images", "Images: "),
        ("report --sample train", "(did you mean training?)"),
        ("report", "try --sample"),
        ("show", "try --sample"),
    ],
)
def test_a_command_can_name_a_bundled_run(tmp_path, monkeypatch, capsys, command, expected):
    monkeypatch.chdir(tmp_path)
    done = run_command(capsys, *command.split())
    assert expected in done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "name"), [("report", "a.html"), ("report", "a.json"), ("compare", "a.html")]
)
def test_the_output_is_written_though_nobody_reads_the_text(tmp_path, command, name):
    reader, writer = os.pipe()
    os.close(reader)  # as `head` does
    arguments = [command, "--sample", "training", "--output", tmp_path / name]
    subprocess.run([sys.executable, "-m", "tokenwin", *arguments], stdout=writer, check=False)
    os.close(writer)
    written = (tmp_path / name).read_text()
    assert "training" in written
    assert "Right and wrong rollouts" not in written  # the title of a chart that needs rewards


def test_a_document_is_not_taken_for_a_broken_table(capsys, tmp_path):
    (page := tmp_path / "page.html").write_text("<!doctype html>\n<p>Hello</p>\n")
    for path in (page, FOLDER / "README.md", FOLDER.parent / "docs/explorer.png"):
        assert "is a document or a picture" in run_command(capsys, "report", path).stderr


def test_a_path_in_place_of_a_run_is_explained():
    functions = [f for name in tw.__all__ if inspect.isfunction(f := getattr(tw, name))]
    of_runs = [f for f in functions if list(inspect.signature(f).parameters)[:1] == ["run"]]
    assert tw.heatmap in of_runs
    for function in of_runs:
        with pytest.raises(tw.InputError, match=r"not a str. Open a file with tw.load"):
            function("run.parquet")


@pytest.mark.slow
def test_the_figures_that_the_notebooks_quote():
    run = tw.sample()
    net = tw.summary(run.minus("wrong_answer")).query("context == 'answer_only'")
    assert net.auroc.round(2).tolist() == [0.89, 0.85]
    slopes = (
        tw.metrics(run.with_loss("slime")).query("context in ['answer_only', 'full']").set_index("metric")
    )
    assert (slopes.low["reward_slope_answer"] > 0).all()
    assert (slopes.low["reward_slope_reasoning"] < 0).all() and (
        slopes.high["reward_slope_reasoning"] > 0
    ).all()
    assert run.rollouts().response[115].startswith("9 - 4 = 3")
    larger = tw.load(FOLDER / "360M.parquet")
    assert round(larger.rollouts().reward.mean() - run.rollouts().reward.mean(), 2) == 0.25


@pytest.mark.slow
def test_its_report_starts_with_the_answer_and_finds_no_problem(capsys):
    text = " ".join(run_command(capsys, "report", "--sample").stdout.split())
    assert text.index("SmolLM2-360M-Instruct looks best") < text.index("teacher / context")
    assert "minus those with a wrong answer, separate right rollouts from wrong ones" in text
    assert " problem self" not in text and " problem SmolLM2" not in text


def test_it_holds_the_turning_point_that_the_notebook_shows():
    run = tw.sample().where("rollout == 84")
    [pivot] = tw.pivots(run).to_dict("records")
    assert (pivot["text"], round(pivot["before"], 2), pivot["after"]) == (" five", 0.58, 0)
    assert run.rollouts().response[0].startswith("The triangle has five sides.")
    assert [str(pair) for pair in run.contents.pairs if pivot[str(pair)] > -1] == ["self / same_as_student"]
    forced = run.branches().dropna(subset="forced_id")
    assert all(row.text.startswith(row.forced_text) for row in forced.itertuples())


@pytest.mark.slow
def test_its_two_students_can_be_compared(capsys):
    assert "Changes are from 135M" in run_command(capsys, "compare", "--sample").stdout


def test_the_colour_word_is_the_token_that_depends_most_on_the_image():
    run = tw.sample("images")
    colours = ["red", "green", "blue", "yellow", "purple", "yellow"]  # as drawn, but it calls orange yellow
    for control in ("blank_image", "other_image"):
        tokens = run.minus(control).tokens().query("context == 'same_as_student'")
        most = tokens.loc[tokens.groupby("rollout").delta.idxmax()]
        assert most.text.str.strip().str.lower().tolist() == colours
        if control == "blank_image":  # the manual's figures
            assert [round(most.delta.min(), 1), round(most.delta.max(), 1)] == [2.2, 4.8]
            assert tokens.drop(most.index).delta.max() < 0.8
    assert tw.summary(run).set_index("context").tie_share["same_as_student"] == 1
    assert (FOLDER / "images.parquet").stat().st_size < 400_000


def test_the_report_takes_other_images_for_controls(capsys):
    report = " ".join(run_command(capsys, "report", FOLDER / "images.parquet").stdout.split())
    change = tw.sample("images").tokens().query("context == 'blank_image'").delta.mean()
    assert "With a blank image in place of the real one" in report
    assert f"that self gives a token changes by {change:.2f} [" in report
    assert "any text would do" not in report
    effects = Conclusion(Findings(RunSums(tw.sample("images"), 0.05))).effects
    controls = {pair.context for pair, effect in effects.items() if effect is Effect.CONTROL}
    assert controls == {"same_as_student", "blank_image", "other_image"}
