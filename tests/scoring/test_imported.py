"""Scoring text-only rollouts, whose prompts must be rebuilt or supplied."""

import json
import warnings

import numpy as np
import pytest

import tokenwin as tw
from tests.fakes.tiny import EOS, chat, decode, encode
from tests.inputs.foreign import slime_file, slime_sample

pytestmark = pytest.mark.usefixtures("no_probes")


@pytest.fixture
def rescore(student, tmp_path):
    """The run, and its warnings as one text."""

    def run(rows, **options):
        (path := tmp_path / "7.jsonl").write_text("\n".join(map(json.dumps, rows)))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            run = tw.score(student=student.url, teachers=["self"], rollouts=path, **options)
        return run, "\n".join(str(warning.message) for warning in caught)

    return run


def verl(logged):
    return {"input": logged, "output": "The answer", "gts": "4", "score": 1.0, "step": 7}


def test_a_prompt_that_renders_back_to_the_logged_one_needs_no_warning(rescore, student, tiny_tokenizer):
    run, said = rescore([verl("user\nWhy?\nassistant\n")])
    prompt, response = encode(tiny_tokenizer, chat("Why?")), encode(tiny_tokenizer, "The answer")
    assert (said, run.prompt_ids(0)) == ("", prompt)
    np.testing.assert_allclose(
        run.tokens().student_logprob, student.expected_logprobs(prompt, response), 1e-6
    )
    assert run.rollouts().loc[0, ["origin", "step", "reward"]].tolist() == ["retokenised", 7, 1]


def test_one_that_does_not_is_named_and_a_data_set_supplies_it(rescore, tiny_tokenizer):
    rows = [verl("Be kind. User: What is two and two? Assistant:")]
    assert "cannot be rebuilt exactly" in rescore(rows)[1]
    dataset = [{"question": "two and two"}, {"question": "What is two and two?", "solution": "Count."}]
    run, _ = rescore(rows, dataset=dataset, contexts=["full"])
    assert run.prompt_ids(0) == encode(tiny_tokenizer, chat("What is two and two?"))
    assert run.tokens().delta.notna().all()
    with pytest.raises(tw.InputError, match="holds none of the rollouts' questions"):
        rescore(rows, dataset=["Something else altogether"])


@pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning")
def test_a_trainers_ids_are_sent_as_they_are_and_its_loss_mask_holds(student, tiny_tokenizer, tmp_path):
    # Letter by letter, as no tokenizer would cut them.
    prompt, said = (
        [i for part in parts for i in encode(tiny_tokenizer, part)]
        for parts in (
            ["<|im_start|>", *"user\nWhy?", EOS, "\n", "<|im_start|>", *"assistant\n"],
            [*"The x", EOS],
        )
    )
    mask = [1, 1, 0, 0, 1, 1]
    sample = {"prompt": chat("Why?"), "tokens": prompt + said, "response_length": 6, "response": "The x"}
    dump = slime_file(tmp_path / "3.pt", slime_sample(**sample, loss_mask=mask, rollout_log_probs=[-9.0] * 6))
    run = tw.score(
        student=student.url, teachers=["self"], contexts=["same_as_student", "answer_only"], rollouts=dump
    )
    hinted = encode(
        tiny_tokenizer, chat("Why?\n\nThe correct final answer is 42. Reach it by your own reasoning.")
    )
    for context, asked in (("same_as_student", prompt), ("answer_only", hinted)):
        tokens = run.tokens().query("context == @context")
        for column, ids in (("student_logprob", prompt), ("teacher_logprob", asked)):
            np.testing.assert_allclose(
                tokens[column], np.where(mask, student.expected_logprobs(ids, said), np.nan), 1e-6
            )
        assert run.prompt_ids(0, context=context, turn=1) == asked + said[:4]
    assert tokens.text.tolist() == [*"The x", EOS] and tokens.turn.tolist() == [0, 0, 0, 0, 1, 1]


def test_a_data_set_does_not_take_away_an_instruction_that_the_log_shows(rescore, tiny_tokenizer):
    asked = "What is two and two? Box it."
    dataset = [{"question": "What is two and two?", "solution": "Count."}]
    run, said = rescore([verl(f"user\n{asked}\nassistant\n")], dataset=dataset, contexts=["full"])
    assert (said, run.prompt_ids(0)) == ("", encode(tiny_tokenizer, chat(asked)))
    assert run.tokens().delta.notna().all()


def test_a_trajectorys_prompt_is_compared_with_the_logged_one_too(rescore):
    output = "Call.\nuser\n<tool_response>\n4\n</tool_response>\nassistant\n4"
    rows = [verl("system\nUse tools.\nuser\nWhy?\nassistant\n") | {"output": output}]
    assert "cannot be rebuilt" not in rescore(rows)[1]
    assert "cannot be rebuilt exactly" in rescore(rows, dataset=[{"question": "Why?"}])[1]


def test_a_chat_whose_task_is_in_its_system_prompt_is_scored(rescore, tiny_tokenizer):
    messages = [{"role": "system", "content": "Count."}, {"role": "assistant", "content": "One"}]
    run, _ = rescore([{"messages": messages}], contexts=["same_as_student"])
    assert run.prompt_ids(0, "self") == encode(tiny_tokenizer, chat("Count.").replace("user", "system"))
    assert run.tokens().delta.eq(0).all()


@pytest.mark.parametrize("logged", ["9 * 2 = 18\n#### 18", "Twice 9 is 18", "17"])
def test_a_data_set_gives_the_label(rescore, tiny_tokenizer, logged):
    rows = [{"question": "Twice 9?", "response": "18", "answer": logged, "reward": 1}]
    run, said = rescore(rows, dataset=[{"question": "Twice 9?", "answer": 18}])
    assert "final answer is 18. Reach" in decode(tiny_tokenizer, run.prompt_ids(0, "self"))
    assert ("replaces the answer" in said) == ("####" not in logged)


def test_problems_that_differ_only_in_their_system_message_keep_their_own(rescore, tiny_tokenizer):
    bases = {"Base 2.": "10", "Base 3.": "2"}
    dataset = [{"system": system, "question": "1 + 1?", "answer": answer} for system, answer in bases.items()]
    rows = [verl(f"system\n{system}\nuser\n1 + 1?\nassistant\n") | {"gts": None} for system in bases]
    run, _ = rescore(rows, dataset=dataset)
    assert run.rollouts().answer.tolist() == ["10", "2"]
    assert "Base 3." in decode(tiny_tokenizer, run.prompt_ids(1))


def test_the_options_that_name_columns_serve_a_log_too(rescore, tiny_tokenizer):
    rows = [{"a": 1, "b": 2, "said": "3", "sum": 3, "reward": 1}]
    run, _ = rescore(rows, prompt_template="{{ a }} + {{ b }}?", response_key="said", answer_key="sum")
    assert run.prompt_ids(0) == encode(tiny_tokenizer, chat("1 + 2?"))
    assert run.rollouts().loc[0, ["response", "answer"]].tolist() == ["3", "3"]


def test_a_question_that_a_set_asks_twice_keeps_each_answer(rescore):
    dataset = [{"question": "Guess.", "answer": answer} for answer in ("3", "8")]
    run, said = rescore([row | {"response": "8", "reward": 0} for row in dataset], dataset=dataset)
    assert run.rollouts().answer.tolist() == ["3", "8"] and "replaces" not in said


def test_a_rollout_that_the_log_left_ungraded_counts_once_it_is_graded(rescore):
    rows = [verl("user\nWhy?\nassistant\n") | {"score": 0.1, "acc": False}]
    run, _ = rescore([*rows, rows[0] | {"output": "Answer: 4", "score": None, "acc": None}])
    assert run.rollouts().right.tolist() == [False, True]


def test_a_loggers_folder_is_scored_as_one_run(student, tmp_path, tiny_tokenizer):
    prompt, response = encode(tiny_tokenizer, chat("Why?")), encode(tiny_tokenizer, "The answer" + EOS)
    own = student.expected_logprobs(prompt, response)
    with tw.Logger(tmp_path / "log", tokenizer=tiny_tokenizer, every=1, strict=True) as log:
        for step in (3, 3, 4):
            log.add(step, [response], [own], None, prompts=["Why?"])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        run = tw.score(
            student=student.url, teachers=["self"], contexts=["same_as_student"], rollouts=tmp_path / "log"
        )
    numbers = run.rollouts()[["rollout", "step", "problem", "sample"]].to_numpy().tolist()
    assert numbers == [[0, 3, 0, 0], [1, 3, 0, 1], [2, 4, 0, 0]]
    np.testing.assert_allclose(run.tokens().teacher_logprob, np.tile(own, 3), 1e-6)
