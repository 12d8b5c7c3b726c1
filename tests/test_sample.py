"""The bundled real run is what its script says, and shows what the notebooks claim."""

import json
from pathlib import Path

import tokenwin as tw
from tests.cli.in_process import run_command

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


def test_plot_shows_it_from_any_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert "96 rollouts" in run_command(capsys, "plot", "--sample").stdout
    assert run_command(capsys, "plot", "--sample", "run.parquet").code == 2
