"""The bundled real run is what its script says, and shows what the notebooks claim."""

import json
from pathlib import Path

import numpy as np

import tokenwin as tw
from tests.cli.in_process import run_command
from tokenwin.text.segments import ANSWER

FOLDER = Path(__file__).parents[1] / "sample_data"


def test_it_holds_every_score_of_its_problems():
    run = tw.sample()
    problems = [json.loads(line) for line in (FOLDER / "problems.jsonl").read_text().splitlines()]
    rollouts, summary = run.rollouts(), tw.summary(run).set_index(["teacher", "context"])
    assert rollouts.question.tolist() == [problem["question"] for problem in problems for _ in range(4)]
    assert 0.3 < rollouts.reward.mean() < 0.7 and rollouts.n_tokens.max() == 128
    assert len(summary) == 8 and (summary.n_tokens == rollouts.n_tokens.sum()).all()
    assert summary.tie_share["self", "same_as_student"] == 1
    assert sum(path.stat().st_size for path in FOLDER.glob("*.parquet")) <= 4e6


def test_each_extracted_answer_is_its_rollouts_answer_segment():
    for record in (record for path in FOLDER.glob("*.parquet") for record in tw.load(path)._records):
        shown = np.frombuffer(record.data, np.uint8)[np.repeat(record.segment == ANSWER, record.byte_len)]
        assert (record.extracted_answer or "") in shown.tobytes().decode()
        assert bool(len(shown)) == bool(record.extracted_answer) >= bool(record.reward)


def test_plot_shows_it_from_any_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert "try --sample" in run_command(capsys, "plot").stderr
    assert "96 rollouts" in run_command(capsys, "plot", "--sample").stdout
    assert run_command(capsys, "plot", "--sample", "run.parquet").code == 2


def test_the_figures_that_the_notebooks_quote():
    run = tw.sample()
    auroc = tw.summary(run).set_index(["teacher", "context"]).auroc.round(2)
    assert auroc["self"][["answer_only", "wrong_answer"]].tolist() == [0.63, 0.35]
    assert auroc["SmolLM2-360M-Instruct"][["answer_only", "same_as_student"]].tolist() == [0.82, 0.82]
    assert run.rollouts().response[1].startswith("2 + 6 = 18")
    larger = tw.load(FOLDER / "360M.parquet")
    assert round(larger.rollouts().reward.mean() - run.rollouts().reward.mean(), 2) == 0.33
