"""Top-k and its divergences on real SGLang, against whole distributions from transformers."""

import numpy as np
import pytest

import tokenwin as tw
from tests.fakes.plain_forward import PlainForward, top_k_measures
from tests.fakes.recorded import RECORDED_MODEL


@pytest.mark.filterwarnings("ignore:.*length limit")
def test_top_k_and_divergences_agree_with_a_plain_forward_pass(sglang_servers):
    run = tw.score(
        student=sglang_servers[0],
        teachers=[sglang_servers[1]],
        contexts=["conciseness"],
        dataset=["Why is the sky blue?"],
        max_new_tokens=12,
        top_logprobs=5,
        score_chunk_tokens=7,
    )
    tokens, plain = run.tokens(), PlainForward(RECORDED_MODEL)
    student, teacher = (
        plain.distributions(run.prompt_ids(0, context=context), tokens.token_id.tolist())
        for context in (None, "conciseness")
    )
    expected = top_k_measures(student, teacher, 5)
    largest = {name: np.abs(tokens[name].to_numpy() - values).max() for name, values in expected.items()}
    print("Largest difference:", largest, "in", len(tokens), "tokens")
    assert all(value < 1e-3 for value in largest.values())
    assert expected["reverse_kl"].max() > 0.01
    for score, whole in zip(run._records[0].scores, (student, teacher), strict=True):
        assert score.top_ids.tolist() == np.argsort(-whole)[:, :5].ravel().tolist()
