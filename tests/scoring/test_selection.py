"""Several data sets are numbered on and drawn from evenly, and a large one is not held whole."""

import json
from pathlib import Path

import numpy as np
import pytest

from tokenwin.errors import InputError
from tokenwin.scoring.options import Options
from tokenwin.scoring.output.claim import claimed
from tokenwin.scoring.planning import selection
from tokenwin.scoring.prompts.hints import Hints


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, size):
    rows = (
        {"question": f"{name} {n}", "answer": chr(0x4E00 + n), "solution": "z" * (n + 1)} for n in range(size)
    )
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def select(**options):
    return selection.from_datasets(Options.of({"student": "model", **options}))


def test_numbers_run_on_and_the_sets_share_max_problems(capsys):
    chosen = select(
        dataset=[write("a/x.jsonl", 10), write("y.jsonl", 1), write("b/x.jsonl", 10)], max_problems=6
    )
    assert chosen.sources == {
        0: "a/x.jsonl",
        1: "a/x.jsonl",
        2: "a/x.jsonl",
        10: "y.jsonl",
        11: "b/x.jsonl",
        12: "b/x.jsonl",
    }
    assert chosen.problems[12].question == "b/x.jsonl 1"
    assert "b/x.jsonl: 2 of 10 problems" in capsys.readouterr().err


def test_a_draw_is_the_start_of_a_seeded_permutation_and_only_it_and_the_head_are_held(monkeypatch):
    monkeypatch.setattr(selection, "HEAD_ROWS", 5)
    chosen = select(dataset=write("set.jsonl", 100), max_problems=4, shuffle=True, seed=3)
    rows = sorted(np.random.default_rng(3).permutation(100)[:4])
    assert [problem.question for problem in chosen.problems.values()] == [f"set.jsonl {n}" for n in rows]
    assert set(chosen.pool) == {*rows, 0, 1, 2, 3, 4}


@pytest.mark.parametrize("control", ["wrong_answer", "other_solution"])
def test_controls_past_the_head_are_the_same_in_any_draw(monkeypatch, control):
    monkeypatch.setattr(selection, "HEAD_ROWS", 5)
    few, every = (select(dataset=write("set.jsonl", 60), max_problems=n, shuffle=True) for n in (8, None))
    values = [
        [Hints(s.pool, None, 0, 0.5).value(control, row, None) for row in few.problems] for s in (few, every)
    ]
    assert values[0] == values[1]
    assert all(values[0])


def test_a_config_lists_data_sets_and_never_questions():
    Path("run.toml").write_text(f'dataset = ["{write("a.jsonl", 1)}", "{write("b.jsonl", 2)}"]')
    options = Options.of({"student": "model", "config": "run.toml"})
    assert [p.question for p in selection.stream_problems(options)] == ["a.jsonl 0", "b.jsonl 0", "b.jsonl 1"]
    Path("run.toml").write_text('dataset = ["my set"]')
    with pytest.raises(InputError, match="my set does not exist"):
        select(config="run.toml")


@pytest.mark.parametrize(("output", "message"), [("b.jsonl", "data set itself"), ("set/run.jsonl", "inside")])
def test_the_output_is_none_of_the_data_sets(output, message):
    write("set/test.jsonl", 1)
    options = Options(student="model", dataset=["set@test", write("b.jsonl", 1)], overwrite=True)
    with pytest.raises(InputError, match=message), claimed(Path(output), options):
        pass
