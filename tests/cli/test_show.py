"""`tokenwin show`, on synthetic runs."""

import json
import re

import numpy as np
import pytest

import tokenwin as tw
from tests.builders import MISSING_REASON, PAIR, rollout, run
from tests.cli.in_process import run_command
from tests.views.examples import INF, NAN, with_alternatives, with_controls, with_deltas, with_scores

# Background colours, as a terminal is told them.
RED, BLUE, GREY = "48;2;178;24;43m", "48;2;33;102;172m", "48;2;141;141;141m"


@pytest.fixture
def show(capsys, tmp_path, monkeypatch):
    """Shows a run of these rollouts, as on a terminal with full colour."""
    monkeypatch.delenv("NO_COLOR", raising=False)
    for name, value in {"FORCE_COLOR": "1", "COLORTERM": "truecolor", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)

    def show(records, *arguments):
        run(*records).save(tmp_path / "run.parquet")
        return run_command(capsys, "show", tmp_path / "run.parquet", *arguments)

    return show


def test_tokens_are_coloured_by_the_chosen_pair_and_tie(show):
    record = with_deltas(5, [2.5, -INF, 0.2, NAN], ["up", "down", "near", "gap"], other=[-2.5, 0, 0, 0])
    done = show([rollout(0), record], "--rollout", 5, "--tie", 0.3)
    assert done.code == 0
    assert all(part in done.stdout for part in (f"{RED}up", f"{BLUE}down\x1b[0mnear", f"{GREY}gap"))
    assert f"{BLUE}up\x1b[0mdownneargap" in show([record], "--context", "full").stdout


def test_a_split_character_is_coloured_by_the_sum_of_its_deltas(show):
    emoji = with_deltas(0, [1, 1, 1, -0.5], [bytes([byte]) for byte in "😀".encode()])
    assert f"{RED}😀" in show([emoji]).stdout


def test_with_no_color_nothing_is_escaped_and_a_table_holds_the_largest_disagreements(show, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    output = show([with_deltas(0, [0.5, 0, -2], ["One", "\n", "two"], reward=1)]).stdout
    assert "\x1b" not in output
    assert output.startswith("Rollout 0: problem 0, 3 tokens, reward 1\nQuestion: Question 0?\n")
    assert "\nOne\ntwo\n" in output
    assert [line.split() for line in output.strip().splitlines()[-2:]] == [
        ["2", "two", "-3.000", "-5.000", "-2.000"],
        ["0", "One", "-3.000", "-2.500", "+0.500"],
    ]


@pytest.mark.parametrize("more", [{}, {"ids": None, "byte_len": None}], ids=["coloured", "whole"])
def test_escapes_and_markup_are_shown_literally(show, more):
    text = "\x1b]0;title\x07[bold]:smile:<b>\r"
    messages = json.dumps([{"role": "user", "content": text}])
    record = rollout(0, [text], teachers={(text, "c"): [-3]}, messages=messages, answer=text, **more)
    output = show([record]).stdout
    assert output.count(r"\x1b]0;title\x07[bold]:smile:<b>\x0d") >= 4  # question, answer, teacher, text
    assert not any(obeyed in output for obeyed in ("\x1b]", "\x07", "\r"))


@pytest.mark.parametrize(
    ("fields", "note"),
    [
        ({"teachers": {}}, "No teacher has scored"),
        ({"teachers": {PAIR: None}}, MISSING_REASON),
        ({"misaligned": True}, "Misaligned"),
        ({"ids": None, "byte_len": None}, "--tokenizer"),
        ({"pieces": []}, "0 tokens"),
    ],
)
def test_what_cannot_be_coloured_is_explained(show, fields, note):
    done = show([rollout(**fields)])
    assert done.code == 0
    assert note in done.stdout
    assert "largest disagreements" not in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--rollout", 9], "no rollout 9"),
        (["--teacher", "x"], "no teacher 'x'. Its teachers are: teacher."),
        (["--tie", "inf"], "tie"),
        (["--minus", "wrong_answer"], "--context wrong_answer"),
        (["--loss", "trl-gkd"], "--top-logprobs 20"),
        (["--sample"], "leave out --sample"),
    ],
)
def test_bad_input_is_named(show, arguments, message):
    done = show([rollout()], *arguments)
    assert (done.code, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize(
    ("flag", "typed", "meant"),
    [
        ("--context", "answer-only", "answer_only"),
        ("--context", "answer", "answer_only or wrong_answer"),
        ("--teacher", "360m", "SmolLM2-360M-Instruct"),
        ("--minus", "wrong", "wrong_answer"),
    ],
)
def test_a_mistyped_name_gets_a_suggestion(capsys, flag, typed, meant):
    assert f"'{typed}' (did you mean {meant}?)" in run_command(capsys, "show", "--sample", flag, typed).stderr


def test_a_turning_point_is_named_even_if_the_teacher_hardly_reacts(capsys):
    command = ["show", "--sample", "--rollout", 80, "--teacher", "SmolLM2-360M-Instruct"]
    output = run_command(capsys, *command, "--context", "same_as_student").stdout
    assert 'Turning point at position 7, "2". Its delta is +0.207.' in output
    assert f"from {15 / 24:.0%} to {1 / 24:.0%}" in output
    assert "Turning point" not in run_command(capsys, *command, "--start", 8).stdout


def test_a_space_is_visible_in_the_table(show, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    last_row = show([with_deltas(0, [0, -2], ["One", " "])]).stdout.strip().splitlines()[-1]
    assert last_row.split()[:2] == ["1", "·"]


def test_under_a_control_the_colours_and_the_table_are_net_of_it(show, monkeypatch):
    teachers = {PAIR: [-4, -1], ("teacher", "wrong"): [-7, -0.5]}
    record = rollout(0, ["up", "down"], [-1, -2], teachers)  # against the student, the signs are the others
    assert f"{RED}up" in show([record], "--minus", "wrong").stdout
    monkeypatch.setenv("NO_COLOR", "1")
    output = show([record], "--minus", "wrong").stdout
    assert "Control: teacher / wrong." in output
    assert [line.split() for line in output.strip().splitlines()[-2:]] == [
        ["0", "up", "-1.000", "-4.000", "-7.000", "+3.000"],
        ["1", "down", "-2.000", "-1.000", "-0.500", "-0.500"],
    ]


def test_under_a_loss_the_largest_are_pushes_and_a_clip_is_counted(show, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    # k3 is e^delta - 1 - delta, and pushes by (e^delta - 1)(1 - p). Past 10 it is capped, and silent.
    record = rollout(0, ["capped", "twice"], np.log([0.01, 0.25]), {PAIR: np.log([0.5, 0.5])})
    output = show([record], "--loss", "verl").stdout
    assert "Loss: verl. Exact. It is clipped on 1 of 2 tokens." in output
    assert "capped" not in output.partition("The largest pushes:")[2]
    assert output.strip().splitlines()[-1].split() == ["1", "twice", "-1.386", "-0.693", "0.307", "+0.750"]


def test_under_both_the_table_holds_the_runs_values_and_what_they_leave_out(show, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    whole = with_controls()
    output = show(whole._records, "--loss", "trl-gkd", "--minus", "control", "--teacher", "big").stdout
    table = whole.minus("control").with_loss("trl-gkd").tokens().query("rollout == 0 and teacher == 'big'")
    top = table.loc[table["push"].abs().idxmax()]
    assert f"leaves out {table['left_out'].mean():.2%} of the probability" in output
    first = output.strip().splitlines()[-5].split()
    assert [first[0], *first[-3:]] == [
        str(top.position),
        f"{top.loss:.4f}",
        f"{top.push:+.4f}",
        f"{top.left_out:.1%}",
    ]


def test_the_sample_needs_no_file(capsys):
    done = run_command(capsys, "show", "--sample", "--minus", "wrong_answer", "--loss", "sdpo")
    assert (done.code, "Loss: sdpo." in done.stdout) == (0, True)


@pytest.mark.parametrize("command", ["show", "plot"])
def test_an_unknown_loss_is_refused_before_the_run_is_read(capsys, tmp_path, command):
    done = run_command(capsys, command, tmp_path / "absent.parquet", "--loss", "gkd")
    assert done.code == 2
    assert "There is no loss 'gkd' (did you mean trl-gkd?). Choose one of slime," in done.stderr


def test_each_disagreement_stands_among_its_words_with_the_teachers_alternatives(show, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    output = show([with_alternatives()]).stdout
    assert "0       ⟦ cat⟧ sat\n" in output
    assert 'The teacher\'s likeliest tokens: "<dog>" 75.0%, " cat" 10.0%\n' in output
    pieces = [" before"] * 20 + ["\n", "HERE"] + [" after"] * 20
    output = show([with_deltas(0, [0] * 21 + [2] + [0] * 20, pieces)]).stdout
    assert "21      ...before before before before before\\n⟦HERE⟧ after after after...\n" in output
    assert "likeliest" not in output


def test_the_alternatives_to_a_split_character_are_those_where_the_teacher_disagrees(show, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    record = rollout(0, ["x", b"\xc3", b"\xa9"], np.log([0.5, 0.9, 0.8]), {PAIR: np.log([0.5, 0.9, 0.1])})
    top = {"top_ids": [1, 2, 3], "top_logprob": np.log([0.5, 0.9, 0.7])}
    pieces = {"piece_ids": np.array([1, 2, 3], np.int32), "piece_texts": ["x", "agreed", "preferred"]}
    output = show([with_scores(record, {}, top, **pieces)]).stdout
    assert (
        '1       x⟦é⟧\n         The teacher\'s likeliest tokens at position 2: "preferred" 70.0%\n' in output
    )


def test_a_range_and_several_pairs_are_printed(show, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    record = with_deltas(0, [2, 1, 0, 2], list("abcd"), other=[2, 0, -1, 2])
    output = show([record], "--start", 1, "--end", -1, "--teacher", "big", "--teacher", "teacher").stdout
    assert "Only tokens 1 to 2 are shown.\nTeacher: big / full\n\nbc\n" in output
    assert re.findall(r"⟦(.)⟧", output) == ["c", "b"]


def test_output_saves_the_passage_that_python_does(show, tmp_path):
    teachers = {PAIR: [-4, -1, -2], ("teacher", "wrong"): [-7, -0.5, -1]}
    records = [rollout(0), rollout(3, ["up", "down", "end"], teachers=teachers)]
    flags = ["--rollout", 3, "--end", 2, "--minus", "wrong", "--width", 4, "--tie", 0.6]
    done = show(records, *flags, "--output", tmp_path / "saved.tex")
    assert (
        done.stdout == f"Wrote {tmp_path / 'saved.tex'}: Rollout 3, tokens 0 to 1 of 3; teacher / context\n"
    )
    tw.passage(run(*records).minus("wrong"), 3, end=2, tie=0.6).save(tmp_path / "own.tex", width=4)
    assert (tmp_path / "saved.tex").read_bytes() == (tmp_path / "own.tex").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--output", "x.docx"], "must end in .svg"),
        (["--output", "x.svg", "--width", "wide"], "column, page"),
        (["--width", "page"], "Add --output"),
    ],
)
def test_a_wrong_output_is_refused_before_the_run_is_read(capsys, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    done = run_command(capsys, "show", "absent.parquet", *arguments)
    assert (done.code, message in done.stderr) == (2, True)
