"""The toy model is a true distribution, sensitive enough to expose a misplaced token."""

from itertools import islice

import numpy as np
import pytest

from tests.fakes.toy_model import ToyModel

MODEL = ToyModel(vocab_size=300)
PROMPT = [5, 6, 7]
RESPONSE = list(range(100, 200))


@pytest.mark.parametrize("temperature", [1, 0.7, 0.01])
def test_probabilities_sum_to_one(temperature):
    assert np.exp(MODEL.next_logprobs(PROMPT, temperature)).sum() == pytest.approx(1, abs=1e-5)


def test_each_token_is_scored_given_all_before_it():
    one_by_one = [MODEL.next_logprobs(PROMPT + RESPONSE[:i])[token] for i, token in enumerate(RESPONSE)]
    assert MODEL.logprobs(PROMPT, RESPONSE).tolist() == one_by_one


@pytest.mark.parametrize(
    ("model", "prompt"), [(MODEL, [4, *PROMPT]), (MODEL, [6, 5, 7]), (ToyModel(300, salt=1), PROMPT)]
)
def test_another_prompt_or_salt_changes_nearly_every_value(model, prompt):
    assert np.mean(model.logprobs(prompt, RESPONSE) != MODEL.logprobs(PROMPT, RESPONSE)) > 0.95


def test_samples_follow_the_distribution():
    draws = [next(MODEL.sample(PROMPT, seed, temperature=1)) for seed in range(2000)]
    shares = np.bincount(draws, minlength=300) / len(draws)
    assert shares == pytest.approx(np.exp(MODEL.next_logprobs(PROMPT)), abs=0.03)


@pytest.mark.parametrize("greedy", [(0, 1, -1), (1, 0.01, -1), (1, 1, 1)])
def test_greedy_settings_take_the_likeliest_token(greedy):
    response = list(islice(MODEL.sample(PROMPT, None, *greedy), 20))
    assert response == [MODEL.next_logprobs(PROMPT + response[:i]).argmax() for i in range(20)]
