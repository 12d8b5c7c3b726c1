"""`from_arrays`."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import tokenwin as tw
from tokenwin.text.tokenizer import TextTokenizer

IDS, STUDENT, TEACHER = [[5, 6, 7], [8, 9, 10]], [[-1, -2, -3], [-1, -1, -1]], [[-2, -2, -1], [-4, -1, -0.5]]


def with_grad(values):
    return torch.tensor(values, dtype=torch.bfloat16, requires_grad=True)


@pytest.mark.parametrize(
    ("whole", "real"),
    [
        (list, list),
        (np.array, np.array),
        (torch.tensor, with_grad),
        (lambda rows: list(torch.tensor(rows)), lambda rows: [list(row) for row in with_grad(rows)]),
    ],
)
def test_lists_arrays_and_tensors_give_the_same_run(whole, real):
    run = tw.from_arrays(whole(IDS), real(STUDENT), real(TEACHER), rewards=torch.tensor([1, 0]))
    assert run.tokens().delta.tolist() == [-1, 0, 2, -3, 0, 0.5]
    assert run.tokens().token_id.tolist() == [5, 6, 7, 8, 9, 10]
    assert run.rollouts().reward.tolist() == [1, 0]


def test_one_flat_sequence_with_named_teachers_and_text(tiny_tokenizer):
    ids = TextTokenizer(tiny_tokenizer).encode(["It is 42."])[0]
    values = -np.ones(len(ids))
    run = tw.from_arrays(ids, values, {"a": values, "b": 2 * values}, tokenizer=tiny_tokenizer, rewards=1)
    assert run.rollouts().response.tolist() == ["It is 42."]
    assert tw.summary(run).set_index("teacher").mean_delta.to_dict() == {"a": 0, "b": -1}


def test_a_masks_outer_zeros_are_padding_and_inner_ones_a_tools():
    run = tw.from_arrays(
        [[0, 5, 6, 7, -100]], [[9, -1, 0, -3, 0]], [[0, -2, 0, -1, 0]], mask=[[0, 1, 0, 1, 0]]
    )
    assert run.tokens().segment.tolist() == ["response", "tool", "response"]
    assert_array_equal(run.tokens().delta, [-1, np.nan, 2])


@pytest.mark.parametrize(
    ("problems", "numbers"), [(["b", "a", "b"], [0, 1, 0]), (np.array([7, 3, 7]), [7, 3, 7])]
)
def test_problems_group_samples(problems, numbers):
    table = tw.from_arrays([[1], [2, 3], []], [[-1], [-1, -1], []], None, problems=problems).rollouts()
    assert (table.problem.tolist(), table["sample"].tolist()) == (numbers, [0, 0, 1])


def test_the_inputs_are_copied(tmp_path):
    ids, values = np.array(IDS, np.int32), np.array(STUDENT, np.float32)
    run = tw.from_arrays(ids, values, values)
    ids[:], values[:] = 0, 0
    assert run.tokens().iloc[0][["token_id", "student_logprob"]].tolist() == [5, -1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"teacher_logprobs": [[-1, -1], [-1] * 3]},
            "response 0, teacher_logprobs has 2 values for 3 tokens",
        ),
        ({"student_logprobs": STUDENT[:1]}, "holds 1 response, but token_ids holds 2"),
        ({"student_logprobs": np.zeros((2, 3, 5))}, "logits of the whole vocabulary"),
        ({"teacher_logprobs": {"big": -np.array(TEACHER)}}, r"\['big'\] is 2 at position 0"),
        ({"token_ids": [[5, 6, 7], [8, -100, -100]]}, "padded with the id -100"),
        ({"token_ids": [[5, 6, 7], [8, 3, 3]], "student_logprobs": [[-1] * 3, [-1, 0, 0]]}, "padded"),
        ({"token_ids": [[5, 6, 7], [0, 8, 3]], "student_logprobs": [[-1] * 3, [0, -1, -1]]}, "padded"),
        ({"token_ids": STUDENT}, "whole numbers|padded"),
        ({"mask": [[1, 2, 1], [1, 1, 1]]}, "only 0 and 1"),
        ({"rewards": [1]}, "1 value for 2 responses"),
        ({"token_ids": []}, "no responses"),
    ],
)
def test_what_does_not_fit_is_refused(change, message):
    with pytest.raises(tw.InputError, match=message):
        tw.from_arrays(
            **{"token_ids": IDS, "student_logprobs": STUDENT, "teacher_logprobs": TEACHER} | change
        )


def two_responses(**more):
    return tw.from_arrays([[5, 6], [5, 7, 8]], [[-1, -1], [-1, -1, -1]], [[-2, -2], [-2, -2, -2]], **more)


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_what_a_trainer_knows_is_stored(tmp_path, suffix):
    values = {"loss": [[0.5, np.inf], [1, 2, 3]], "advantage": torch.tensor([1.0, -1.0])}
    two_responses(step=torch.tensor(40), finish=["stop", "length"], values=values).save(
        tmp_path / f"a.{suffix}"
    )
    run = tw.load(tmp_path / f"a.{suffix}")
    assert run.rollouts()[["step", "finish"]].to_numpy().tolist() == [[40, "stop"], [40, "length"]]
    assert run.tokens().segment.tolist() == ["response", "stop", "response", "response", "response"]
    first, second = run._records
    np.testing.assert_array_equal(first.value("loss"), [0.5, np.nan])
    assert (second.value("loss").tolist(), second.value("advantage").tolist()) == ([1, 2, 3], [-1, -1, -1])


def test_a_prompt_is_a_text_a_chat_or_padded_ids(tiny_tokenizer):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(tiny_tokenizer, padding_side="left")
    tokenizer.add_special_tokens({"pad_token": "<a pad>"})
    questions = ["What is 2 + 2?", "Why?"]
    chats = [[{"role": "user", "content": question}] for question in questions]
    texts = tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
    ids = tokenizer(texts, padding=True, return_tensors="pt").input_ids
    for prompts in (questions, chats, texts, ids):
        run = two_responses(prompts=prompts, tokenizer=tokenizer)
        assert run.rollouts().question.tolist() == questions
    assert tokenizer.backend_tokenizer.padding is not None
    assert run.prompt_ids(1) == tokenizer(texts[1]).input_ids


@pytest.mark.parametrize("prompts", ["Why?", ["Why?", "Why?"], [3, 4], [[3], [3]]])
def test_equal_prompts_are_one_problem(prompts):
    assert two_responses(prompts=prompts).rollouts()[["problem", "sample"]].to_numpy().tolist() == [
        [0, 0],
        [0, 1],
    ]


def test_a_teachers_contexts_can_be_named_and_subtracted():
    teachers = {("self", "answer_only"): [-1.0], ("self", "wrong_answer"): [-4.0]}
    assert tw.from_arrays([5], [-2.0], teachers).minus("wrong_answer").tokens().delta.tolist() == [3]


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"step": 1.5}, "step must be a whole number"),
        ({"values": [[1, 2], [1, 2, 3]]}, "values must be a dict from names"),
        ({"values": {"a": [[1], [1, 2, 3]]}}, r"values\['a'\] has 1 value for 2 tokens"),
        ({"finish": [True, False]}, "finish must be"),
        ({"prompts": ["a", "b", "c"]}, "prompts has 3 values for 2"),
        ({"prompts": [[0.5], [0.5]]}, "must be text, chat messages or token ids"),
        ({"sampler_logprobs": [[1, 1], [1, 1, 1]]}, "sampler_logprobs is 1 at position 0"),
    ],
)
def test_a_trainers_bad_arguments_are_named(given, complaint):
    with pytest.raises(tw.InputError, match=complaint):
        two_responses(**given)
