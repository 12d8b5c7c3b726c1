"""Synthetic rollouts that the tests of the explorer share."""

import numpy as np
from msgspec.structs import replace

from tests.builders import PAIR, rollout, run
from tokenwin.inputs.arrays.logits import Gathered, Logits, Reduced

NAN, INF = float("nan"), float("inf")
OTHER = ("big", "full")
CONTROLS = [("teacher", "control"), ("big", "control")]
# (align, lo, hi, bins): whole and zoomed, with more tokens than bins and with fewer.
AXES = [
    ("relative", 0, 1_000_000, 7),
    ("relative", 123_456, 654_321, 40),
    ("start", 0, 301, 9),
    ("start", 5, 17, 200),
    ("end", -301, 0, 9),
    ("end", -60, -3, 8),
    ("end", -8, 0, 8),
]


def with_deltas(number, deltas, pieces=None, other=None, **fields):
    """The student gives every token -3. PAIR differs from it by `deltas`, and OTHER by `other`."""
    teachers = {PAIR: np.add(-3, deltas)} | ({} if other is None else {OTHER: np.add(-3, other)})
    return rollout(number, pieces, [-3] * len(deltas), teachers, **fields)


def with_scores(record, *changes, **fields):
    """`record` with more in each of its scores: a dict for each, the student's first."""
    scores = [replace(score, **more) for score, more in zip(record.scores, changes, strict=True)]
    for score in scores:
        score.__post_init__()
    return replace(record, scores=scores, **fields)


def with_alternatives(number=0):
    """Two tokens, " cat" and " sat", with entropies, divergences and each model's top two."""
    record = rollout(
        number, [" cat", " sat"], np.log([0.5, 0.8]), {PAIR: np.log([0.1, 0.8])}, ids=[7, 70_000]
    )
    student = {"top_ids": [7, 9, 70_000, 9], "top_logprob": np.log([0.5, 0.25, 0.8, 0.1])}
    teacher = {"top_ids": [9, 7, 70_000, 7], "top_logprob": np.log([0.75, 0.1, 0.8, 0.05])}
    student |= {"entropy": [1.25, 0.5], "entropy_exact": True}
    teacher |= {"entropy": [0.75, 0.25], "entropy_exact": False}
    teacher |= {"reverse_kl": [0.9, 0], "forward_kl": [0.7, 0], "jsd": [0.15, 0]}
    pieces = {"piece_ids": np.array([7, 9, 70_000], np.int32), "piece_texts": [" cat", "<dog>", " sat"]}
    return with_scores(record, student, teacher, **pieces)


def seeded_run():
    """Every kind of length, segment, gap and stored value, under two teachers."""
    random = np.random.default_rng(0)

    def logprobs(n):
        values = -random.exponential(1.5, n)
        values[random.random(n) < 0.04] = NAN
        values[random.random(n) < 0.02] = -INF
        return values

    def amounts(n, *names):
        return {name: random.exponential(0.5, n) for name in names}

    records = []
    for number, n in enumerate([0, 1, 2, 7, 12, 13, 50, 97, 301]):
        teachers = {PAIR: logprobs(n), OTHER: None if n == 13 else logprobs(n)}
        record = rollout(number, None, logprobs(n), teachers, segment=random.integers(0, 5, n))
        stored = amounts(n, "entropy", "reverse_kl", "forward_kl", "jsd") if n != 50 else {}
        records.append(with_scores(record, amounts(n, "entropy"), stored, {}))
    return run(*records)


def with_controls(lengths=(9, 40, 1, 23), top=4):
    """PAIR, OTHER and their controls, from logits over 12 tokens. Rollout 3 lacks PAIR's control."""
    random, records = np.random.default_rng(1), []
    for number, n in enumerate(lengths):
        logits = random.normal(0, 2, (n, 12))
        ids = (logits + random.gumbel(size=logits.shape)).argmax(1)
        student, *teachers = (
            Reduced.of(Logits(logits + random.normal(0, spread, logits.shape), np.ones(n, bool)), top)
            for spread in (0, 1.5, 1, 1, 0.3)
        )
        models = [Gathered.of(student, None, ids), *(Gathered.of(one, student, ids) for one in teachers)]
        fields = [model.fields(models[0], ids) for model in models]
        scores = dict.fromkeys([PAIR, OTHER, *CONTROLS], [-1] * n)
        if number == 3:
            scores[CONTROLS[0]], fields[3] = None, {}
        record = rollout(number, [f" w{i}" for i in ids], [-1] * n, scores, ids=ids, reward=number % 2)
        pieces = {"piece_ids": np.arange(12, dtype=np.int32), "piece_texts": [f" w{i}" for i in range(12)]}
        records.append(with_scores(record, *fields, **pieces))
    return run(*records)
