"""Entropy and divergences from top-k lists, against scipy on whole distributions."""

import numpy as np
import pytest
from scipy.special import log_softmax

from tests.fakes.plain_forward import top_k_measures
from tokenwin.run import divergence

VOCAB_SIZE = 40


def distributions(seed, spread):
    return log_softmax(np.random.default_rng(seed).normal(0, spread, (200, VOCAB_SIZE)), axis=1)


def measures(p, q, k):
    p, q = p.astype(np.float32), q.astype(np.float32)
    of_p, of_q = np.argsort(-p)[:, :k], np.argsort(-q)[:, :k]
    p_top, q_at_p = (np.take_along_axis(whole, of_p, 1) for whole in (p, q))
    q_top, p_at_q = (np.take_along_axis(whole, of_q, 1) for whole in (q, p))
    return {
        "student_entropy": divergence.entropy(p_top),
        "reverse_kl": divergence.kl(p_top, q_at_p),
        "forward_kl": divergence.kl(q_top, p_at_q),
        "jsd": divergence.jsd(p_top, q_at_p, q_top, p_at_q, (of_q[:, :, None] != of_p[:, None, :]).all(2)),
    }


@pytest.mark.parametrize("k", [VOCAB_SIZE - 1, VOCAB_SIZE])
def test_the_whole_vocabulary_gives_the_exact_values(k):
    p, q = distributions(0, 1), distributions(1, 1)
    exact = top_k_measures(p, q, VOCAB_SIZE)
    for name, values in measures(p, q, k).items():
        assert values == pytest.approx(exact[name], abs=1e-4), name


@pytest.mark.parametrize("k", [1, 5, 20])
@pytest.mark.parametrize("spread", [1, 30])
def test_each_is_a_lower_bound_however_sure_a_model_is(k, spread):
    p, q = distributions(0, 2), distributions(1, spread)
    exact = top_k_measures(p, q, VOCAB_SIZE)
    for name, values in measures(p, q, k).items():
        assert np.all((values >= 0) & (values <= exact[name] + 1e-5)), name


def test_a_remainder_lost_to_rounding_does_not_overstate_the_kl():
    # The second model leaves 5e-7 for the rest, but its best token was rounded to certainty.
    exact = 0.5 * np.log(0.5 / 1) + 0.5 * np.log(0.5 / 5e-7)
    assert 0.9 * exact < divergence.kl(np.log([[0.5]]), np.zeros((1, 1)))[0] <= exact


def test_an_unscored_or_infinite_position_is_unknown_and_spares_the_others():
    top = np.log([[0.5], [0.5], [np.nan], [0.5]])
    other = np.array([[np.nan], [-9999], [-1], [np.log(0.25)]])
    expected = [np.nan, np.nan, np.nan, 0.5 * np.log(2) + 0.5 * np.log(2 / 3)]
    assert divergence.kl(top, other) == pytest.approx(expected, nan_ok=True)
