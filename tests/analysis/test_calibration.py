"""Runs with no effect: how often does a finding appear, and do the intervals cover the truth?"""

import msgspec
import numpy as np
import pytest

from tests.builders import rollout, run, score
from tokenwin.analysis.findings import Findings
from tokenwin.analysis.metrics import METRICS
from tokenwin.analysis.sums import RunSums
from tokenwin.run.delta import DEFAULT_TIE

RUNS, PROBLEMS, SAMPLES, LENGTH = 200, 100, 2, 12
PAIRS = [("teacher", context) for context in ("hint", "same_as_student", "wrong_answer")]
TRUTH = {"mean_delta": -0.1, "auroc": 0.5}


def run_with_no_effect(seed, blanks):
    """Both deltas and rewards vary by problem, so neither tokens nor rollouts are independent."""
    random = np.random.default_rng(seed)
    by_problem = random.normal(TRUTH["mean_delta"], 0.2, (PROBLEMS, 1, len(PAIRS), 1))
    deltas = by_problem + random.normal(0, 0.4, (PROBLEMS, SAMPLES, len(PAIRS), LENGTH))
    rewards = random.random((PROBLEMS, SAMPLES)) < random.beta(1, 1, (PROBLEMS, 1))
    return run(
        *(
            msgspec.structs.replace(
                blank, reward=float(reward), scores=[*blank.scores, *map(score, PAIRS, q)]
            )
            for blank, reward, q in zip(blanks, rewards.flat, np.concatenate(deltas) - 4, strict=True)
        )
    )


@pytest.mark.slow
def test_false_findings_are_rare_and_intervals_cover():
    blanks = [
        rollout(i, student=[-4] * LENGTH, teachers={}, problem=i // SAMPLES, finish="stop")
        for i in range(PROBLEMS * SAMPLES)
    ]
    with_finding, covered = 0, dict.fromkeys(TRUTH, 0)
    for seed in range(RUNS):
        sums = RunSums(run_with_no_effect(seed, blanks), DEFAULT_TIE)
        with_finding += bool(Findings(sums).held)
        for name, truth in TRUTH.items():
            estimate = METRICS[name].estimate(sums.totals(PAIRS[0]))
            covered[name] += estimate.low <= truth <= estimate.high
    print(f"Of {RUNS} runs, {with_finding} show a finding. Covered: {covered}")
    assert with_finding <= 0.05 * RUNS
    assert all(0.9 <= n / RUNS <= 0.99 for n in covered.values())
