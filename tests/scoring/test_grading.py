"""Rewards: what counts as the answer, and what counts as equal."""

import math

import pytest

from tests.fakes.tiny import EOS, decode, encode
from tokenwin.errors import InputError, TokenwinWarning
from tokenwin.scoring.grader import grade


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
    assert reward(r"\boxed{4", "4", cut=True) == 0
    assert reward(r"\boxed{4}. To check, take 5", "4", cut=True) == 1


def test_a_chosen_format_is_the_only_one_graded():
    responses = (r"\boxed{4}", "Answer: 4", "It is 4.")
    assert [reward(response, "4", "boxed") for response in responses] == [1, 0, 0]
    assert [reward(response, "4", "answer") for response in responses] == [0, 1, 0]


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


def test_a_reward_function_that_fails_gives_an_unknown_reward(score, tmp_path, monkeypatch, capfd):
    (tmp_path / "mine.py").write_text(REWARDS)
    questions = ["stuck", "exit", "none", "text", "raises", "length"]
    with pytest.warns(TokenwinWarning, match="4 rewards unknown"):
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
