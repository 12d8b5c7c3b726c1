"""What `findings`, `report` and `compare` say of a run with steps, from its tokens."""

import json

import msgspec
import numpy as np
import pytest

import tokenwin as tw
from tokenwin.analysis.training.changes import Training

from ..cli.in_process import run_command
from ..inputs.foreign import jsonl, verl_row
from .training_runs import LOOP, WAIT, training_run


@pytest.fixture(scope="module")
def long_run():
    return training_run("long")


@pytest.mark.parametrize(
    ("how", "name", "words"),
    [
        ("long", "length_blew_up", ["more common: '·Wait'", "The delta on the stop token went from"]),
        ("short", "length_collapsed", ["to 8 in steps 32 to 39."]),
        ("sure", "entropy_collapsed", ["It fell most on the tokens '·Wait'"]),
        ("loop", "repetition_rose", ["The commonest repeat is ' so x is x'", "from 0% of tokens"]),
        ("caught up", "signal_vanished", ["The mean size of the delta went from 0.3"]),
        ("stale", "sampler_gap_opened", ["It rose most on the tokens '·Wait'"]),
        ("wrong", "reward_fell", ["to 0 in steps 32 to 39"]),
    ],
)
def test_a_breakdown_is_named_and_dated_with_its_tokens(how, name, words):
    run = training_run(how)
    (change,) = Training(run).changes
    assert (change.kind.name, change.severity) == (name, "problem")
    assert abs(change.step - 24) <= 1
    assert [word for word in words if word not in change.text] == []
    record, position = run.contents.entry(change.examples[0]["rollout"]), change.examples[0]["position"]
    assert record.step >= 24
    assert ("tokens became" in change.text) == (how == "long")  # no other changes which tokens are sampled
    if how == "loop":
        assert set(record.ids[position : position + 15]) == set(LOOP)
    elif how in ("stale", "sure"):
        assert record.ids[position] == WAIT
    elif how == "long":
        assert 30 < position < 50 < record.n_tokens / 3


def test_a_healthy_run_says_what_was_checked():
    training = Training(training_run())
    assert training.changes == []
    assert training.remarks[0] == (
        "No breakdown stands out from the noise in the reward, length, entropy, the teacher's signal, "
        "repetition or the sampler-trainer gap."
    )


def test_a_rising_reward_is_said_and_is_no_breakdown():
    training = Training(training_run(lambda step: "wrong" * (step < 15), problems=24, tokens=8))
    assert training.changes == []
    assert training.remarks[-1].startswith(
        "Between steps 0 to 9 and steps 30 to 39, the reward rose from 0 to"
    )


def test_few_steps_never_read_as_all_clear():
    remarks = Training(training_run(steps=range(4))).remarks
    assert remarks == [
        "Cannot tell whether training broke down. That needs at least 12 logged steps, and this run has 4."
    ]


def test_what_is_not_in_the_run_is_not_called_sound():
    remarks = Training(training_run(steps=range(14)).without(teacher="teacher")).remarks
    assert "signal" not in remarks[0]
    assert remarks[-1] == (
        "The run was not checked for a breakdown in the teacher's signal. That needs a teacher's log-probs."
    )


@pytest.mark.parametrize("settings", [{}, {"temperature": 1, "top_p": 1}, {"temperature": 0.8}])
def test_a_gap_from_the_start_is_found(settings):
    (change,) = Training(training_run("stale", 0, range(3), **settings)).changes
    assert (change.kind.name, change.step) == ("sampler_gap", 0)
    assert "contribute most are '·Wait'" in change.text


@pytest.mark.parametrize("settings", [{}, {"temperature": 0.6}])
def test_a_temperature_alone_is_no_gap_and_no_all_clear(settings):
    training = Training(training_run("tempered", 0, range(14), **settings))
    assert training.changes == []
    assert "sampler" not in training.remarks[0]
    assert "Cannot tell whether the sampler and the trainer agree" in training.remarks[-1]


def test_a_temperature_that_the_trainer_was_not_told_of_is_a_gap():
    (change,) = Training(training_run("tempered", 0, range(3), temperature=1, top_p=1)).changes
    assert change.kind.name == "sampler_gap"


def test_findings_lead_with_breakdowns_and_go_on_with_the_latest_steps(long_run):
    table = tw.findings(long_run)
    assert table[["finding", "step"]].values[:2].tolist() == [["length_blew_up", 24], ["training", 0]]
    assert table["text"][1].endswith("The findings below describe only steps 30 to 39.")
    assert table["text"][2:].tolist() == tw.findings(unstepped(long_run.where("step >= 30")))["text"].tolist()


def unstepped(run):

    return tw.Run(msgspec.structs.replace(record, step=None) for record in run.contents.index)


@pytest.mark.slow
def test_the_report_leads_with_the_breakdown(long_run, tmp_path, capsys):
    long_run.save(path := tmp_path / "run.parquet")
    lines = run_command(capsys, "report", path, "--output", tmp_path / "report.html").stdout.splitlines()
    assert lines[lines.index("") + 1].startswith(
        "problem  Length blew up at step 24. The mean length went from 4"
    )
    assert any(line.startswith("The latest model, in steps 30 to 39: 120 rollouts") for line in lines)
    page = (tmp_path / "report.html").read_text()
    example = tw.findings(long_run)["examples"][0][0]
    link = f"rollout={example['rollout']}&amp;token={example['position']}"
    assert page.index("Length blew up") < page.index(link) < page.index("The latest model")
    told = json.loads(run_command(capsys, "report", path, "--json").stdout)
    assert (told["training"]["changes"][0]["step"], told["n_rollouts"]) == (24, 120)


@pytest.mark.slow
def test_compare_leads_with_the_breakdown_and_shows_five_stretches(long_run, tmp_path, capsys):
    long_run.save(path := tmp_path / "run.parquet")
    text = run_command(capsys, "compare", path, "--output", tmp_path / "compare.json").stdout
    assert text.index("Length blew up at step 24") < text.index("Changes are from steps 0 to 3.")
    rows = json.loads((tmp_path / "compare.json").read_text())["comparison"]
    lengths = [(row["step"], row["changed"]) for row in rows if row["metric"] == "length"]
    assert lengths == [(3, None), (12, False), (21, False), (30, True), (39, True)]


def test_a_problem_that_two_steps_share_by_chance_does_not_decide_their_difference(tmp_path):
    with tw.Logger(tmp_path, every=1, strict=True) as log:
        for step, rewards in enumerate([[1] + [0] * 9, [0] + [1] * 9]):
            problems, values = [0, *range(10 * step + 1, 10 * step + 10)], -np.ones((10, 1))
            log.add(step, np.ones((10, 1), int), values, values, rewards=rewards, problems=problems)
    with pytest.warns(tw.TokenwinWarning, match="tokenizer"):
        run = tw.load(tmp_path)
    with pytest.warns(tw.TokenwinWarning, match="few problems or none"):
        row = tw.compare(run).query("metric == 'accuracy'").iloc[-1]
    assert (row.difference, row.n_shared) == (pytest.approx(0.8), 0)


def test_beside_another_run_a_long_one_stands_for_its_latest_steps(long_run):
    with pytest.warns(tw.TokenwinWarning) as warned:
        table = tw.compare({"a": long_run.where("step == 0"), "b": long_run})
    assert str(warned[0].message) == "The figures for b describe only its steps 30 to 39."
    latest = long_run.where("step >= 30").rollouts()["n_tokens"].mean()
    assert table.query("metric == 'length'")["value"].tolist()[1] == pytest.approx(latest)


def test_a_log_of_ids_alone(tmp_path):
    random = np.random.default_rng(0)
    with tw.Logger(tmp_path, every=10, rollouts=None, strict=True) as log:
        for step in range(0, 200, 10):
            student = -random.exponential(0.1 if step > 140 else 0.6, (8, 50))
            log.add(
                step, random.integers(1000, size=(8, 50)), student, student - random.exponential(0.2, (8, 50))
            )
    with pytest.warns(tw.TokenwinWarning, match="tokenizer"):
        (change,) = Training(tw.load(tmp_path)).changes
    assert (change.kind.name, len(change.examples)) == ("entropy_collapsed", 3)
    assert 140 < change.step <= 150


@pytest.mark.parametrize(
    ("fault", "curve", "remark"),
    [
        ("same model", "signal", "In steps 12 to 15 there is no signal"),
        ("loops", "repetition", "In steps 12 to 15, 95% of tokens are repeats."),
        ("cut off", "length", "In steps 12 to 15, 100% of rollouts are cut off"),
        ("no reward", "reward", "Every problem's mean reward is 0, in every step."),
        ("teacher gone", "signal", "the teacher's signal broke down. There are no values after step 11."),
    ],
)
@pytest.mark.filterwarnings("ignore:.*shown as whole text")
def test_a_fault_that_is_no_change_is_not_called_sound(tmp_path, fault, curve, remark):
    random, shape = np.random.default_rng(0), (8, 40)
    with tw.Logger(tmp_path, every=1, strict=True) as log:
        for step in range(16):
            ids = np.resize([3, 4], shape) if fault == "loops" else random.integers(1000, size=shape)
            student = -random.exponential(0.6, shape)
            teacher = student - random.exponential(0.2, shape) * (fault != "same model")
            log.add(
                *(step, ids, student, None if fault == "teacher gone" and step > 11 else teacher),
                rewards=random.normal(size=8) * (fault != "no reward"),
                finish=["length" if fault == "cut off" and step > 7 else "stop"] * 8,
            )
    remarks = Training(tw.load(tmp_path)).remarks
    (all_clear,) = (one for one in remarks if one.startswith("No breakdown"))
    assert curve not in all_clear
    assert remark in " ".join(remarks)


def test_a_trainers_dumps_of_text_alone(tmp_path, capsys):
    for step in range(1, 21):
        scores = [float(step < 15 and (i + step) % 5 > 0) for i in range(16)]
        rows = [verl_row(step=step, input=f"Question {step} {i}?", score=s) for i, s in enumerate(scores)]
        jsonl(tmp_path / f"{step}.jsonl", *rows)
    for command in ("report", "compare"):
        text = " ".join(run_command(capsys, command, tmp_path).stdout.split())
        assert "The reward fell at step 15. The mean reward went from 0.8 in steps 1 to 14" in text
        assert "to 14 to 0 in steps 15 to 20." in text
        assert "in length or repetition. That needs the student's tokenizer (--tokenizer)." in text
