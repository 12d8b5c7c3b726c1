"""A record converts and checks itself."""

import json
from datetime import date

import numpy as np
import pytest

from tests.builders import PAIR, rollout, score
from tokenwin.run.numbers import logprobs
from tokenwin.run.records import json_text


def test_unscored_and_probability_zero_are_kept_apart_however_a_server_spells_them():
    given = [None, np.nan, np.inf, -np.inf, -9999, -3.4e38, -1e300, -9998, 0]
    expected = [np.nan] * 3 + [-np.inf] * 4 + [-9998, 0]
    np.testing.assert_array_equal(logprobs(given), np.array(expected, np.float32), strict=True)


def test_the_callers_array_is_not_changed():
    given = np.array([-9999], np.float32)
    logprobs(given)
    assert given[0] == -9999


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"student": [-1]}, "logprob has 1 values for 2 tokens"),
        ({"student": [[-1], [-1]]}, "flat list"),
        ({"ids": [1, 2, 3]}, "ids has 3 values"),
        ({"ids": [1, -2]}, "ids must hold whole numbers"),
        ({"ids": [1, 2.5]}, "ids must hold whole numbers"),
        ({"ids": [1, 2**31]}, "ids must hold whole numbers"),
        ({"segment": [0, 99]}, "segment must hold whole numbers"),
        ({"byte_len": [1, 2]}, "does not add up"),
        ({"scores": [score(PAIR, None), score(PAIR, None)]}, "same teacher and context"),
    ],
)
def test_nothing_is_padded_cut_or_wrapped_to_fit(fields, message):
    with pytest.raises(ValueError, match=message):
        rollout(0, ["a", "b"], **fields)


def test_free_form_values_become_strict_json():
    text = json_text(
        {"nan": np.nan, "array": np.arange(2), "number": np.float32(0.5), "day": date(2020, 1, 2)}
    )
    assert json.loads(text) == {"nan": None, "array": [0, 1], "number": 0.5, "day": "2020-01-02"}
