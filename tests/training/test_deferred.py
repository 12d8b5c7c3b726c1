"""Logits that are worked out on demand give what the whole tensor gives."""

import pytest
import torch
from pandas.testing import assert_frame_equal

import tokenwin as tw
from tokenwin.inputs.arrays import logits
from tokenwin.training import deferred


@pytest.mark.parametrize("is_long", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_projection(monkeypatch, is_long, dtype):
    if is_long:
        monkeypatch.setattr(deferred, "_MOST_VALUES", 200)
        monkeypatch.setattr(logits, "_VALUES_PER_CPU_BLOCK", 150)
    random = torch.Generator().manual_seed(0)
    hidden, weight, bias = (torch.randn(*s, generator=random).to(dtype) for s in ((2, 13, 8), (50, 8), (50,)))
    ids, mask = [torch.randint(50, [13], generator=random)], [[0, *[1] * 5, 0, *[1] * 4, 0, 0]]
    whole = hidden.double() @ weight.double().T
    expected = [4 * torch.tanh(0.5 * (whole[0] + bias) / 4)], [whole[1]]
    given = (
        [deferred.Projected(hidden[0], weight, bias, 0.5, 4)],
        [deferred.Projected(hidden[1], weight, None, 1, None)],
    )
    assert isinstance(given[0][0][1:11], deferred.Projected) == is_long
    found, expected = (tw.from_arrays(ids, *both, mask=mask, top_logprobs=5) for both in (given, expected))
    assert_frame_equal(found.tokens(), expected.tokens(), atol=1e-4)
    assert_frame_equal(found.top_tokens(), expected.top_tokens(), atol=1e-4)
