"""Scoring text-only rollouts, whose prompts must be rebuilt or supplied."""

import json
import warnings

import numpy as np
import pytest

import tokenwin as tw
from tests.fakes.tiny import chat, encode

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
