"""Rollouts that use every stored field, and a way to compare them bit for bit."""

import msgspec
import numpy as np

from tests.builders import PAIR, rollout

PROVENANCE = '{"tokenwin":"0.1"}'


def varied_rollouts():
    rough = [-0.1, -1 / 3, -1e-45, -0.0, -9998.5]
    return [
        rollout(
            0,
            ["<think>", "é\u2028\x00", "</think>", r"\boxed{025}", "<eos>"],
            rough,
            {PAIR: [None, -np.inf, -9999, np.nan, -2], ("big", "hint"): None},
            sampler_logprob=[-np.inf, *rough[1:]],
            provenance=PROVENANCE,
            source="sums.jsonl",
            seed=123,
            answer="025",
            solution="null",
            metadata='{"level":3}',
            reward=0.1,
            reward_reason="graded",
            finish="stop",
        ),
        rollout(1, [], provenance=PROVENANCE, misaligned=True),
        rollout(
            np.int64(4), [b"a", b"\xf0\x9f"], provenance=PROVENANCE, reward=np.float32(1), finish="length"
        ),
        rollout(
            5, ["no", " ids"], teachers={}, provenance=PROVENANCE, ids=None, byte_len=None, reward=np.nan
        ),
    ]


def content(records):
    def exactly(array):
        return [array.dtype.str, *map(repr, array.tolist())]

    return msgspec.to_builtins(list(records), enc_hook=exactly)
