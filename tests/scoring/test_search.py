"""The search for turning points, on synthetic students whose chance of success is known at every token."""

import asyncio

import msgspec
import numpy as np
import pytest

import tokenwin as tw
from tests.builders import rollout, run
from tokenwin.run.records import Branch
from tokenwin.scoring.branching import search

LENGTH = 2000
BLANK = rollout(student=[-1.0] * LENGTH, reward=0.0)


def turning_points(success, seed, budget=512):
    """`success(kept)` is the chance of a right answer after that many of the rollout's tokens."""
    random, spent = np.random.default_rng(seed), []

    async def ask(counts):
        spent.extend(counts.values())
        return {kept: (random.random(n) < success(kept)).tolist() for kept, n in counts.items()}

    found = asyncio.run(search.candidates(range(LENGTH), budget, ask))
    branches = [
        Branch(position=position, forced_id=forced, purpose="confirm", reward=float(random.random() < chance))
        for position, n in found.items()
        for forced, chance in ((None, success(position)), (BLANK.ids[position], success(position + 1)))
        for _ in range(n)
    ]
    assert sum(spent) + len(branches) <= budget
    return tw.pivots(run(msgspec.structs.replace(BLANK, branches=branches)))["position"].tolist()


@pytest.mark.slow
def test_one_planted_token_of_two_thousand_is_found():
    planted = [0, LENGTH - 2, *np.random.default_rng(0).integers(LENGTH - 1, size=98).tolist()]
    found = [
        turning_points(lambda kept, p=p: 0.9 if kept <= p else 0.1, seed) == [p]
        for seed, p in enumerate(planted)
    ]
    print(f"Found in {sum(found)} of 100.")
    assert all(found[:2])
    assert sum(found) >= 90


@pytest.mark.slow
@pytest.mark.parametrize(
    "success",
    [lambda _: 0.5, lambda _: 0.1, lambda kept: 0.9 - 0.8 * kept / LENGTH],
    ids=["even", "low", "gradual"],
)
def test_with_no_such_token_few_report_one(success):
    false = sum(bool(turning_points(success, seed)) for seed in range(100))
    print(f"{false} of 100 report a pivot.")
    assert false <= 5


def test_a_fall_and_a_recovery_are_both_found():
    found = [turning_points(lambda kept: 0.1 if 700 < kept <= 1100 else 0.9, seed) for seed in range(10)]
    assert found.count([700, 1100]) >= 9


@pytest.mark.parametrize("budget", [16, 17, 100, 5000])
def test_any_budget_is_kept_to(budget):
    assert turning_points(lambda kept: float(kept <= 9), 0, budget) == ([9] if budget > 100 else [])
