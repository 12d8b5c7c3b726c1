"""Rewards: what counts as the answer, and what counts as equal."""

import json
import math
from pathlib import Path

import msgspec
import numpy as np
import pytest

import tokenwin as tw
from tests.cli.in_process import run_command
from tests.fakes.tiny import EOS, decode, encode
from tests.inputs.foreign import assistant, jsonl, user
from tests.scoring.grades import grade
from tokenwin.errors import InputError, TokenwinWarning
from tokenwin.run import store
from tokenwin.run.journal import Grade

CASES = Path(__file__).parent / "grade_cases"


def reward(response, answer, answer_format="auto", cut=False, starts_in_thinking=False):
    return grade(response, answer, answer_format, cut=cut, starts_in_thinking=starts_in_thinking)


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        (r"\boxed{0}", "0"),
        ("So it is 0.", "0"),
        (r"\boxed{25}", "025"),
        (r"\boxed{025}", "25"),
        (r"\boxed{27}", "27.0"),
        (r"\boxed{27.0}", "27"),
        (r"\boxed{1,000}", "1000"),
        (r"\boxed{1{,}000}", "1000"),
        (r"\boxed{1000}", "1,000"),
        ("That makes 1,000 apples.", "1000"),
        (r"\boxed{\$18}", "18"),
        (r"\boxed{0.5}", r"\frac{1}{2}"),
        (r"\boxed{\dfrac{2}{4}}", "1/2"),
        (r"\boxed{\text{Evelyn}}", r"\text{Evelyn}"),
        ("Answer: 12 apples", "12"),
        ("**Answer:** $12$.", "12"),
        (r"\boxed{3}, no: \boxed{4}", "4"),
        (r"<think>\boxed{3}</think>It is 4.", "4"),
    ],
)
def test_right(response, answer):
    assert reward(response, answer) == 1


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("", "0"),
        (r"\boxed{}", "0"),
        ("I cannot say.", "0"),
        (r"\boxed{-4}", "4"),
        (r"\boxed{1,000}", "1"),
        (r"\boxed{\frac{1}{3}}", "1/2"),
        (r"\boxed{4}, no: \boxed{3}", "4"),
        (r"\boxed{3}, which is less than 4", "4"),
        (r"<think>\boxed{4}</think>I give up.", "4"),
        (r"<think>\boxed{4}", "4"),
    ],
)
def test_wrong(response, answer):
    assert reward(response, answer) == 0


def test_a_prompt_may_have_opened_the_thinking():
    assert reward(r"\boxed{4}", "4", starts_in_thinking=True) == 0
    assert reward(r"\boxed{3}</think>\boxed{4}", "4", starts_in_thinking=True) == 1


def test_a_cut_off_response_needs_a_marked_answer():
    assert reward("First take 4", "4", cut=True) == 0
    assert reward("The answer is 4", "4", cut=True) == 0
    assert reward(r"\boxed{4", "4", cut=True) == 0
    assert reward(r"\boxed{4}. To check, take 5", "4", cut=True) == 1


def test_a_chosen_format_is_the_only_one_graded():
    responses = (r"\boxed{4}", "Answer: 4", "It is 4.")
    assert [reward(response, "4", "boxed") for response in responses] == [1, 0, 0]
    assert [reward(response, "4", "answer") for response in responses] == [0, 1, 0]


@pytest.mark.slow
def test_a_run_is_graded_and_a_time_out_is_an_unknown_reward(score, student, tiny_tokenizer, monkeypatch):
    def say_the_question(prompt):
        question = decode(tiny_tokenizer, prompt).split("\n")[1].removesuffix(EOS)
        return encode(tiny_tokenizer, question + EOS)

    student.engine.script = say_the_question
    answers = {
        r"\boxed{9^{9^{9^{9}}}}": 1,
        r"\boxed{0}": 0,
        "Answer: 27": 27.0,
        r"\boxed{5}": 6,
        "Why?": None,
    }
    table = score(
        dataset=[{"question": text, "answer": answer} for text, answer in answers.items()], grade_timeout=3
    ).rollouts()
    assert table.reward.tolist() == pytest.approx([math.nan, 1, 1, 0, math.nan], nan_ok=True)
    assert table.reward_reason[0].startswith("grading timed out")
    assert table.reward_reason[4] == "no answer to grade by"


def test_the_answer_format_sets_the_instruction_and_the_grading(score, student, tiny_tokenizer):
    def script(prompt):
        response = r"\boxed{4}" if "Box" in decode(tiny_tokenizer, prompt) else "Answer: 4"
        return encode(tiny_tokenizer, response + EOS)

    student.engine.script = script
    run = score(answer_format="answer", dataset=[{"question": q, "answer": 4} for q in ("Box?", "Line?")])
    assert 'Box?\n\nEnd with a line of the form "Answer: ' in decode(tiny_tokenizer, run.prompt_ids(0))
    assert run.rollouts().reward.tolist() == [0, 1]


REWARDS = """
import os, time

def reward(response, problem):
    print("grading", problem.question)
    if problem.question == "stuck":
        os.fork()  # as a reward that runs code does
        time.sleep(600)
    if problem.question == "exit":
        raise SystemExit
    return {"length": len(response), "none": None, "text": "1"}[problem.question]
"""


@pytest.mark.slow
def test_a_reward_function_that_fails_gives_an_unknown_reward(score, tmp_path, monkeypatch, capfd):
    (tmp_path / "mine.py").write_text(REWARDS)
    questions = ["stuck", "exit", "none", "text", "raises", "length"]
    with pytest.warns(TokenwinWarning, match="4 grades missing"):
        table = score(reward=f"{tmp_path}/mine.py:reward", dataset=questions, grade_timeout=1).rollouts()
    assert table.reward.tolist() == pytest.approx([math.nan] * 5 + [len("The answer")], nan_ok=True)
    reasons = ["timed out", "process ended", "returned None", "returned '1'", "KeyError"]
    assert all(part in reason for part, reason in zip(reasons, table.reward_reason[:5], strict=True))
    printed = capfd.readouterr()
    assert "grading length" in printed.err
    assert "grading length" not in printed.out


def test_a_reward_is_a_module_in_the_current_folder_or_a_callable(score, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_rewards.py").write_text("def half(response, problem): return 0.5")
    for reward in ("my_rewards:half", lambda response, problem: 0.5):
        assert score(reward=reward).rollouts().reward.tolist() == [0.5, 0.5]


def test_a_misnamed_reward_fails_before_any_sampling(score, student):
    with pytest.raises(InputError, match="json has no function reward"):
        score(reward="json:reward")
    assert not student.requests


def answer_tokens(run):
    tokens = run.tokens()
    texts = tokens[tokens.segment == "answer"].groupby("rollout").text.agg("".join).str.strip()
    return [texts.get(record.rollout) for record in run._records]


@pytest.mark.slow
def test_the_cases_that_were_misgraded(student, tmp_path):
    lines = [line for path in sorted(CASES.glob("grade-*")) for line in path.read_text().splitlines()]
    rows = list(map(json.loads, lines))
    jsonl(tmp_path / "rows.jsonl", *rows)
    run = tw.score(student=student.url, rollouts=tmp_path / "rows.jsonl")
    assert run.rollouts().reward.tolist() == [row["expected_reward"] for row in rows]
    assert answer_tokens(run) == [record.extracted_answer for record in run._records]


def test_a_tool_call_is_neither_instructed_nor_graded(score, student, tiny_tokenizer, tmp_path, capfd):
    with pytest.warns(TokenwinWarning, match="2 rewards unknown. .* with reward=") as warned:
        run = score(dataset=CASES / "tool-use-set.jsonl", n_samples_per_prompt=2)
    assert len(warned) == 1 and "in zone 3?" + EOS in decode(tiny_tokenizer, run.prompt_ids(0))
    words = ["--student", student.url, "--rollouts", CASES / "tool-use-rollouts.jsonl"]
    assert run_command(capfd, "score", *map(str, words), "--output", str(tmp_path / "run.jsonl")).code == 0
    (record,) = store.read(tmp_path / "run.jsonl")
    assert record.reward is None and "--reward" in record.reward_reason


def test_an_unmarked_answer_is_the_answer_segment(score, student, tiny_tokenizer):
    student.engine.script = encode(tiny_tokenizer, "<think>3?</think>So 12 pears." + EOS)
    run = score(dataset=[{"question": "Why?", "answer": 12}])
    assert (answer_tokens(run), run._records[0].extracted_answer, run._records[0].reward) == (["12"], "12", 1)


def test_imported_rollouts_are_each_graded_by_their_own_label_and_last_turn(student, tmp_path):
    chat = [user("Why?"), assistant("Is it 3?"), user("Answer: 9"), assistant("Then 4.")]
    jsonl(tmp_path / "rows.jsonl", *({"messages": chat, "answer": label} for label in "49"))
    run = tw.score(student=student.url, rollouts=tmp_path / "rows.jsonl")
    assert (answer_tokens(run), run.rollouts().reward.tolist()) == (["4", "4"], [1, 0])


def test_a_rollout_that_keeps_its_reward_shows_the_answer_that_its_prompt_demands(student, tmp_path):
    row = {"prompt": "Reply in <answer> tags.", "response": r"\boxed{3} <answer>4</answer>", "reward": 0.5}
    jsonl(tmp_path / "rows.jsonl", row)
    run = tw.score(student=student.url, rollouts=tmp_path / "rows.jsonl")
    assert (answer_tokens(run), run._records[0].reward) == (["4"], 0.5)


def test_what_a_reward_function_may_return(score, tmp_path):
    results = {
        "bool": (True, (1, None, "the log's")),
        "pair": ((0.5, "x" * 100_000), (0.5, None, "x" * 100_000)),
        "verl": ({"score": -1, "acc": np.False_, "pred": "3"}, (-1, False, "the log's")),
        "sdpo": ({"reward": 0.1, "acc": 1.0, "feedback": "Bad \ud83d"}, (0.1, True, "Bad ?")),
        "none": ((None, "No tests."), (None, None, "No tests.")),
    }
    logged = score(dataset=list(results))._records
    logged = [msgspec.structs.replace(r, reward=0, correct=False, feedback="the log's") for r in logged]
    store.write(logged, tmp_path / "log.parquet")
    run = tw.score(rollouts=tmp_path / "log.parquet", reward=lambda _, problem: results[problem.question][0])
    assert [(r.reward, r.correct, r.feedback) for r in run._records] == [
        stored for _, stored in results.values()
    ]


FLAKY = """
from pathlib import Path

def reward(response, problem):
    with open("calls", "a") as calls:
        print(problem.question, file=calls)
    if problem.question == Path("down").read_text():
        raise ConnectionError("no judge")
    return 0.5
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Runs `score` with a judge that is down for one question. Gives the exit code and what it was asked."""
    monkeypatch.chdir(tmp_path)
    Path("judge.py").write_text(FLAKY)
    jsonl(Path("set.jsonl"), {"question": "A?"}, {"question": "B?"})

    def run(*words, down="", reward=("--reward", "judge.py:reward")):
        Path("down").write_text(down)
        Path("calls").write_text("")
        done = run_command(capfd, "score", *words, *reward, "--output", "run.parquet")
        return done.code, sorted(Path("calls").read_text().split())

    return run


@pytest.mark.slow
def test_a_failed_grade_is_a_gap_that_the_same_command_fills(command, student):
    words = ["--student", student.url, "--dataset", "set.jsonl", "--n-samples-per-prompt", "2"]
    words += ["--teacher", "self", "--context", "same_as_student", "--teacher-samples", "1"]
    assert command(*words, down="B?") == (3, ["A?"] * 3 + ["B?"] * 3)
    assert command(*words) == (0, ["B?"] * 3)
    assert [(r.reward, r.teacher_samples[0].reward) for r in store.read(Path("run.parquet"))] == [
        (0.5, 0.5)
    ] * 4
    assert command(*words) == (0, [])


@pytest.mark.slow
def test_a_regrade_in_place_keeps_what_it_could_not_replace(command, score):
    first = score(dataset="set.jsonl")._records
    store.write([msgspec.structs.replace(record, reward=7) for record in first], Path("run.parquet"))
    assert command("--rollouts", "run.parquet", down="B?") == (3, ["A?", "B?"])
    assert command("--rollouts", "run.parquet", down="B?") == (3, ["B?"])
    assert command("--rollouts", "run.parquet", reward=()) == (0, [])  # the built-in grader stays out of it
    _, failed = store.read(Path("run.parquet"))
    assert failed.reward is None and failed.reward_reason.endswith("no judge; the reward before was 7.0")
    assert command("--rollouts", "run.parquet", down="A?") == (0, ["B?"])
    assert command("--rollouts", "run.parquet") == (0, ["A?", "B?"])  # with no gap left, a new regrade


def test_a_grade_from_an_older_journal_leaves_the_segments_alone(score, student, tiny_tokenizer):
    student.engine.script = encode(tiny_tokenizer, r"\boxed{4}" + EOS)
    run = score(dataset=["Why?"])
    older = msgspec.msgpack.encode({"reward": 1.0, "reason": None})
    msgspec.msgpack.decode(older, type=Grade).apply_to(run._records[0])
    assert (answer_tokens(run), run._records[0].reward) == (["4"], 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "layout",
    [
        "[THINK]{}[/THINK]{}",
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}",
        "<|channel>thought\n{}<channel|>{}",
    ],
)
@pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning")
def test_no_familys_thinking_is_graded(student, layout):
    response = layout.format(r"Maybe \boxed{4}. No.", "The answer is 5.")
    run = tw.score(
        student=student.url, rollouts=[{"prompt": "?", "response": response, "answer": n} for n in (4, 5)]
    )
    assert run.rollouts()[["reward", "extracted_answer"]].values.tolist() == [[0, "5"], [1, "5"]]
    assert "Maybe" in "".join(run.tokens().query("segment == 'think'").text)
