"""What `advantage_weights` means. test_tables.py checks its arithmetic."""

from numpy.testing import assert_array_equal

import tokenwin as tw
from tests.builders import PAIR, rollout, run

LOWERED = run(rollout(teachers={PAIR: [-2, -3, -4, -5, -6]}))


def test_the_weight_is_relative_so_a_lowered_token_can_gain():
    assert (LOWERED.tokens().delta < 0).all()
    assert tw.advantage_weights(LOWERED, 1).weight.tolist() == [1.2, 1.2, 1, 0.8, 0.8]


def test_the_weights_come_from_deltas_under_any_loss():
    assert_array_equal(tw.advantage_weights(LOWERED.with_loss("verl"), 1), tw.advantage_weights(LOWERED, 1))
