"""Logged questions find their problems."""

import time

import pytest

from tokenwin.run.problem import Problem
from tokenwin.scoring.planning.matching import matches


def found(questions, dataset):
    problems = (Problem([{"role": "user", "content": text}]) for text in dataset)
    return {question: problem.question for question, problem in matches(questions, problems).items()}


@pytest.mark.parametrize("other", ["Work out 12 + 34", "Work out 12 + 3.5"])
def test_part_of_a_number_is_no_match(other):
    assert found(["Work out 12 + 3"], [other]) == found([other], ["Work out 12 + 3"]) == {}


def test_the_equal_question_comes_first_and_then_the_nearest():
    dataset = ["Solve: what is 6*7? Box it.", "what is 6*7? Box it.", "What  is 2*2?", "What is 2*2? Why?"]
    assert found(["what is 6*7?", "What is 2*2?", "Q: What is 2*2? Why?\nA:", ""], dataset) == {
        "what is 6*7?": dataset[1],
        "What is 2*2?": dataset[2],
        "Q: What is 2*2? Why?\nA:": dataset[3],
    }


def test_a_script_without_spaces_matches_too():
    question = "一加一等于几再加上三等于几"
    assert found([f"请问{question}请回答"], [question]) == {f"请问{question}请回答": question}


def test_a_whole_training_set_is_matched_in_seconds():
    dataset = [f"Find the remainder when {i} is divided by seven." for i in range(20_000)]
    logged, start = [f"Solve this. {text} Box the answer." for text in dataset], time.process_time()
    assert found(logged, dataset) == dict(zip(logged, dataset, strict=True))
    assert time.process_time() - start < 10  # comparing every two takes minutes
