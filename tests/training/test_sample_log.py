"""The bundled log of a real distillation."""

import pytest

import tokenwin as tw


def test_the_loss_from_its_top_tokens_is_a_close_lower_bound_of_trls():
    tokens = tw.sample("training").with_loss("trl-distillation").tokens()
    assert tokens.step.nunique() == 20
    assert (tokens.loss <= tokens.trainer_loss + 1e-4).all()
    assert tokens.loss.mean() > 0.85 * tokens.trainer_loss.mean()


def test_another_name_is_refused():
    with pytest.raises(tw.InputError, match='"training" and "images", not \'trained\''):
        tw.sample("trained")
