"""Which passes over the fixed text count as the same model."""

import numpy as np
import pytest

from tokenwin.run.fingerprint import Fingerprint, Match, compare, gap

VALUES = np.linspace(-9, -1, 64)
SIGNS = np.resize([1, -1], 64)


def test_the_gap_is_the_mean_over_the_finite_values_that_both_have():
    assert gap([-1, None, -3, -np.inf, -9], [-1.5, -2, -2, -np.inf]) == 0.75
    assert gap([None], [-1]) == np.inf


@pytest.mark.parametrize(
    ("noise", "moves", "expected"),
    [
        (0, [1e-5] * 3, Match.SAME),  # float32 on other hardware
        (0, [0.01] * 3, Match.OTHER),  # from float32 to bfloat16
        (0, [0.02, -0.02, 0.01], Match.SAME),  # other clients have come
        (0, [2, 0, 0], Match.SAME),  # one odd reply
        (0, [2, 4, 6], Match.OTHER),  # new weights at every step are no jitter
        (0.02, [0.04], Match.SAME),
        (0.02, [0.04] * 3, Match.NEAR),
        (0.02, [0.1] * 3, Match.OTHER),
    ],
)
def test_the_tolerance_follows_the_noise(noise, moves, expected):
    assert compare(Fingerprint(VALUES.tolist(), noise), [VALUES + SIGNS * by for by in moves]) is expected
