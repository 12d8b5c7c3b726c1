"""`tokenwin report` and `tokenwin compare`, on synthetic runs."""

import json
import subprocess
import sys

import pytest
from rich.console import Console

from tests.analysis.toys import HARMFUL, HELPFUL, Model, Toy
from tests.builders import PAIR, rollout, run
from tests.cli.in_process import run_command
from tokenwin.views.report import terminal

NAN, INF = float("nan"), float("inf")


def surprised(n=12, first=-30.0, right=lambda i: i % 2):
    """The teacher objects to each first token, and to nothing else."""
    teacher = [-1 + first] + [-1.0] * 99
    return run(
        *(
            rollout(i, student=[-1.0] * 100, teachers={PAIR: teacher}, reward=float(right(i)))
            for i in range(n)
        )
    )


def strict(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_answer_comes_first_then_the_table_then_the_findings_then_what_is_missing(capsys):
    surprised().save("run.parquet")
    done = run_command(capsys, "report")
    text = " ".join(done.stdout.split())
    assert done.code == 0
    assert len(done.stdout.splitlines()) <= 30
    parts = [
        "12 rollouts of 12 problems, 50% right",
        "Cannot tell whether a step towards a teacher raises the reward",
        "1,200 -0.300",
        "first token holds 100%",
        "rollouts 0, 1, 2",
        "--teacher-samples",
    ]
    assert sorted(parts, key=text.index) == parts


def test_json_is_strict_and_holds_the_same(capsys):
    surprised().save("run.parquet")
    found = strict(run_command(capsys, "report", "--json", "--output", "report.json").stdout)
    with open("report.json") as file:
        assert strict(file.read()) == found
    assert found["summary"][0]["mean_delta"] == pytest.approx(-0.3)
    assert found["findings"][0]["finding"] == "first_token"
    assert found["findings"][0]["examples"][0]["position"] == 0
    assert all(row["note"] for row in found["metrics"] if row["value"] is None)


ODD = {
    "one rollout": [rollout()],
    "no teacher": [rollout(i, teachers={}) for i in range(6)],
    "empty responses": [rollout(i, pieces=[], reward=1.0) for i in range(6)],
    "missing scores": [rollout(i, teachers={PAIR: None}) for i in range(6)],
    "nulls and zeros": [rollout(i, teachers={PAIR: [NAN, -INF, -2]}, reward=i - 2.5) for i in range(6)],
    "no token texts": [rollout(i, ids=None, byte_len=None, reward=0.0) for i in range(6)],
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ODD)
def test_odd_runs_give_every_output_with_no_nan(capsys, tmp_path, kind):
    for name in ("a", "b"):
        run(*ODD[kind]).save(f"{name}.parquet")
    for command in (["report", "a.parquet"], ["compare", "a.parquet", "b.parquet"]):
        done = run_command(capsys, *command, "--output", f"{command[0]}.html")
        *warnings, last = done.stderr.splitlines()
        assert (done.code, last) == (0, f"Wrote {command[0]}.html")
        assert all(line.startswith("Warning: a, b: Scores of") for line in warnings)
        assert "nan" not in done.stdout.lower().split()
        assert strict(run_command(capsys, *command, "--json").stdout)


def test_misaligned_rollouts_count_only_when_asked_and_the_tie_is_taken(capsys):
    run(rollout(0), rollout(1, teachers={PAIR: [-4] * 3}, misaligned=True)).save("run.parquet")
    plain = strict(run_command(capsys, "report", "--json").stdout)
    asked = strict(run_command(capsys, "report", "--json", "--include-misaligned", "--tie", 1).stdout)
    assert (plain["summary"][0]["mean_delta"], plain["summary"][0]["tie_share"]) == (0.5, 0)
    assert (asked["summary"][0]["mean_delta"], asked["summary"][0]["tie_share"]) == (-1.25, 0.5)
    assert "--include-misaligned" in plain["cautions"][0]


def test_a_run_cannot_drive_the_terminal(capsys):
    pair = ("[red]t\x1b[2J", "c")
    run(*(rollout(i, ["\x1b[31m", "\x9b"], teachers={pair: [-0.5, -2]}) for i in range(6))).save(
        "run.parquet"
    )
    for options in ([], ["--json"]):
        stdout = run_command(capsys, "report", *options).stdout
        assert "[red]t" in stdout
        assert not {"\x1b", "\x9b"} & set(stdout)


def test_compare_puts_checkpoints_in_step_order_with_their_changes(capsys):
    surprised(first=-10, right=lambda i: i < 9).save("step_100.parquet")
    surprised(first=-30, right=lambda i: i < 3).save("step_20.parquet")
    text = " ".join(run_command(capsys, "compare", "step_100.parquet", "step_20.parquet").stdout.split())
    parts = [
        "from step_20",
        "step_20 25%",
        "step_100 75%",
        "problems * +50%",
        "on 12 shared problems * +0.200",
    ]
    assert sorted(parts, key=text.index) == parts


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["report", "absent.parquet"], "does not exist"),
        (["report", "--output", "run.parquet"], ".html or .json"),
        (["compare", "run.parquet"], "two or more"),
        (["compare"], "two or more"),
        (["report", "run.parquet", "--sample"], "leave out --sample"),
        (["report", "--loss", "gkd"], "trl-gkd"),
        (["report", "--loss", "trl-gkd"], "--top-logprobs 20"),
        (["compare", "run.parquet", "run.parquet", "--minus", "wrong_answer"], "--context wrong_answer"),
        (["report", "run.parquet", "run.parquet", "--output", "x.html"], "one run"),
        (["report", "eval.json", "--output", "./eval.json"], "an input too"),
        (["compare", "run.parquet", "eval.json", "--output", "eval.json"], "an input too"),
    ],
)
def test_bad_input_is_named(capsys, arguments, message):
    surprised().save("run.parquet")
    done = run_command(capsys, *arguments)
    assert (done.code, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.slow
def test_report_imports_neither_torch_nor_transformers():
    surprised().save("run.parquet")
    command = [sys.executable, "-X", "importtime", "-m", "tokenwin", "report"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "pandas" in imported
    assert not imported & {"torch", "transformers"}


def test_several_files_get_a_report_each(capsys):
    surprised(6).save("a.parquet")
    surprised(8).save("b.jsonl")
    text = run_command(capsys, "report", "a.parquet", "b.jsonl").stdout
    assert text.index("a.parquet: 6 rollouts") < text.index("b.jsonl: 8 rollouts")
    found = strict(run_command(capsys, "report", "a.parquet", "b.jsonl", "--json").stdout)
    assert [(each["run"], each["n_rollouts"]) for each in found] == [("a.parquet", 6), ("b.jsonl", 8)]


def test_compare_says_what_each_run_leaves_out(capsys):
    run(rollout(0), rollout(1, misaligned=True)).save("a.parquet")
    run(rollout(0), rollout(1, teachers={PAIR: None})).save("b.parquet")
    command = ("compare", "a.parquet", "b.parquet", "--json")
    shifted, missing = strict(run_command(capsys, *command).stdout)["cautions"]
    assert shifted.startswith("a: The figures leave out 1 misaligned rollout")
    assert missing.startswith("b: Scores of teacher / context are missing")
    assert strict(run_command(capsys, *command, "--include-misaligned").stdout)["cautions"] == [missing]


def test_a_narrow_terminal_splits_no_figure(capsys, monkeypatch):
    names = [f"eval_math500_student_teacher_inference_{name}.parquet" for name in "ab"]
    for name in names:
        surprised().save(name)
    monkeypatch.setattr(terminal, "_console", lambda: Console(width=80, color_system=None))
    for command in (["report", names[0]], ["compare", *names]):
        text = run_command(capsys, *command).stdout
        assert max(map(len, text.splitlines())) <= 80
        assert "-0.300 [-0.300, -0.300]" in text
        assert "0.50 [" in text


def test_a_folder_of_unrelated_files_points_to_compare(capsys):
    surprised().save("runs/a.parquet")
    surprised(6).save("runs/b.parquet")
    assert "tokenwin compare" in run_command(capsys, "report", "runs").stderr


@pytest.mark.parametrize("width", range(40, 81, 4))
def test_no_line_breaks_inside_a_token_or_an_option(capsys, monkeypatch, width):
    surprised().save("run.parquet")
    monkeypatch.setattr(terminal, "_console", lambda: Console(width=width, color_system=None))
    text = run_command(capsys, "report").stdout
    assert "'\u00b7t0'" in text
    assert text.count("--top-logprobs") == 3


def test_a_finding_of_several_pairs_gives_each_its_own_figure(capsys):
    teachers = {("a", "full"): [-1.0] * 20 + [-3], ("b", "full"): [-1.0] * 20 + [-4]}
    run(*(rollout(i, student=[-1.0] * 21, teachers=teachers, finish="stop") for i in range(8))).save(
        "run.parquet"
    )
    text = " ".join(run_command(capsys, "report").stdout.split())
    assert "a / full: The teacher discourages stopping." in text
    assert "other tokens by -2.00" in text
    assert "This also holds for b / full (-3.000)" in text


def test_too_few_problems_are_no_all_clear(capsys):
    surprised(3, right=lambda i: i % 2).save("run.parquet")
    text = " ".join(run_command(capsys, "report").stdout.split())
    assert "No finding" not in text
    assert "Cannot tell from 3 problems" in text
    assert "needs rewards" not in text


@pytest.mark.slow
def test_loss_and_minus_reach_the_report_and_the_comparison(capsys):
    for name, hinted in (("a", Model(0.55)), ("b", HELPFUL)):
        Toy({("t", "answer_only"): hinted, ("t", "wrong_answer"): HARMFUL}).run(problems=24).save(
            f"{name}.parquet"
        )
    flags = ("--loss", "trl-gkd", "--minus", "wrong_answer")
    found = strict(run_command(capsys, "report", "b.parquet", *flags, "--json").stdout)
    assert (found["loss"], found["minus"]) == ("trl-gkd", "wrong_answer")
    assert found["effects"] == [{"teacher": "t", "context": "answer_only", "effect": "promising"}]
    assert "along the push" in found["answer"][0]
    assert "The loss trl-gkd is exact on every token." in found["cautions"]
    for command in (["report", "b.parquet"], ["compare", "a.parquet", "b.parquet"]):
        done = run_command(capsys, *command, *flags, "--output", "page.html")
        assert done.code == 0
        assert "push" in done.stdout
        assert "delta" not in done.stdout
