"""The KL estimates, against the exact KL of two real models. Needs their weights, and no server."""

import numpy as np
import pytest
from scipy import stats

import tokenwin as tw
from tests.fakes.plain_forward import PlainForward

STUDENT, TEACHER = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
SAMPLES = 200


@pytest.mark.filterwarnings("ignore:.*reached the length limit")
def test_the_estimates_are_within_sampling_error_of_the_exact_kl():
    run = tw.score(
        student=STUDENT,
        teachers=[TEACHER],
        contexts=["same_as_student"],
        dataset=[
            tw.Problem([{"role": "system", "content": "Hi."}, {"role": "user", "content": "Name a pet."}])
        ],
        n_samples_per_prompt=SAMPLES,
        max_new_tokens=1,
    )
    log_p, log_q = (
        PlainForward(model).distributions(run.prompt_ids(0, context=context), [0])[0].astype(np.float64)
        for model, context in ((STUDENT, None), (TEACHER, "same_as_student"))
    )
    p, d = np.exp(log_p), log_q - log_p
    exact, found = stats.entropy(p, np.exp(log_q)), tw.metrics(run).set_index("metric").value
    sampled = run.tokens().token_id.to_numpy(int)
    assert len(sampled) == SAMPLES
    for name, terms in {"k1": -d, "k2": d**2 / 2, "k3": np.exp(d) - 1 - d}.items():
        mean = p @ terms
        error = np.sqrt(p @ (terms - mean) ** 2 / SAMPLES)
        print(f"{name} {found[name]:.3f}: expected {mean:.3f} +- {error:.3f}; exact KL {exact:.3f}")
        assert abs(found[name] - terms[sampled].mean()) < 1e-3
        # k2 is biased, so it is held to its own expectation.
        assert abs(found[name] - (mean if name == "k2" else exact)) < 3 * error
    assert exact / 2 < found["k2"] < 2 * exact
