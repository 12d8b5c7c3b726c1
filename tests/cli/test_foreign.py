"""Every command on the rollouts of other tools."""

import json

import pytest

from tests.builders import rollout, run
from tests.cli.in_process import run_command
from tests.inputs import foreign
from tests.inputs.foreign import jsonl, opened

WRITERS = {
    "slime": lambda folder, step: foreign.slime_file(
        folder / f"{step}.pt", foreign.slime_sample(response="42"), step=step
    ),
    "verl": lambda folder, step: jsonl(folder / f"{step}.jsonl", foreign.verl_row(step=step)),
    "trl": lambda folder, step: foreign.trl_file(folder / f"completions_{step:05}.parquet", step),
    "qwen": lambda folder, step: jsonl(folder / f"step_{step}.jsonl", foreign.qwen_row()),
    "chat": lambda folder, step: jsonl(folder / f"{step}.jsonl", foreign.chat_row(reward=1)),
    "rows": lambda folder, step: jsonl(
        folder / f"{step}.jsonl", {"prompt": "?", "response": "42", "reward": 1}
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_with_no_scores_opens_everywhere(tmp_path, capsys, name):
    (folder := tmp_path / "steps").mkdir()
    path, _ = (WRITERS[name](folder, step) for step in (10, 2))
    page, stored = tmp_path / "page.html", tmp_path / "run.parquet"
    for arguments in (
        ["plot", path, "--output", page],
        ["report", path],
        ["convert", path, stored],
        ["show", stored],
    ):
        done = run_command(capsys, *arguments)
        assert done.code == 0, done.stderr
        assert "tokenwin score --rollouts" in done.stderr
    assert "42" in done.stdout
    assert [r.response for r in opened(stored)[0]] == [r.response for r in opened(path)[0]]
    rows = json.loads(run_command(capsys, "compare", folder, "--json").stdout)["comparison"]
    accuracy = 0.5 if name in ("trl", "qwen") else 1
    found = [(row["run"], row["step"], row["value"]) for row in rows if row["metric"] == "accuracy"]
    assert found == [("step 2", 2, accuracy), ("step 10", 10, accuracy)]


def test_many_steps_with_only_rewards_get_few_warnings(tmp_path, capsys):
    for step in range(6):
        jsonl(tmp_path / f"{step}.jsonl", *(foreign.verl_row(f"{step}+{i}?", step=step) for i in range(5)))
    done = run_command(capsys, "compare", tmp_path, "--output", tmp_path / "steps.html")
    assert "step 5" in done.stdout
    assert "each of 5 others" in done.stderr
    assert done.stderr.count("Warning") == 2


def test_a_folder_of_runs_compares_its_files_and_folders(tmp_path, capsys):
    run(rollout(0)).save(tmp_path / "step_100.parquet")
    run(rollout(0)).save(tmp_path / "step_3.jsonl")
    for i in range(2):
        shard = json.dumps({"settings": {"shard": f"{i}/2"}})
        run(rollout(i, provenance=shard)).save(tmp_path / "step_20" / f"{i}.parquet")
    rows = json.loads(run_command(capsys, "compare", tmp_path, "--json").stdout)["comparison"]
    lengths = [(row["run"], row["n_problems"]) for row in rows if row["metric"] == "length"]
    assert lengths == [("step_3", 1), ("step_20", 2), ("step_100", 1)]
    assert "two or more" in run_command(capsys, "compare", tmp_path / "step_20").stderr
