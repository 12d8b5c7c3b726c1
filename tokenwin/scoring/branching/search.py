"""Where along a rollout to ask for continuations next, to find the tokens at which success changes.

Success is taken to be level between a few unknown changes. Each round asks where the posterior expects the
most change, which halves a span as bisection does, but recovers from an unlucky batch.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping

import numpy as np
from scipy import special

from tokenwin.text.arrays import Floats, Ints

LEAST_BUDGET = 16
_ROUNDS = 10  # each waits for whole continuations, so they must be few
_PER_POSITION = 3
_MOST_PER_ROUND = 32  # positions. The posterior's cost grows with their square
_EXPECTED_CHANGES = 1.5
_EXPLORING = 0.15  # as much change as this is spread evenly, for a fall and a rise that hide each other
_LEAST_CHANGE = 0.1  # expected at one token, for it to be worth confirming
_LEAST_PER_SIDE = 24

# Takes how many continuations to make at each position, and gives whether each was right.
Ask = Callable[[Mapping[int, int]], Awaitable[Mapping[int, list[bool]]]]


async def candidates(positions: range, budget: int, ask: Ask) -> dict[int, int]:
    """The tokens worth confirming, each with how many fresh continuations the budget leaves for a side."""
    left_over = max(budget // 4, min(budget // 2, 2 * _LEAST_PER_SIDE))
    right, tried = Counter[int](), Counter[int]()
    rounds = min(_ROUNDS, (budget - left_over) // (2 * _PER_POSITION))
    for batch in np.array_split(np.arange(budget - left_over), rounds):
        for position, outcomes in (await ask(_next(positions, right, tried, len(batch)))).items():
            right[position] += sum(outcomes)
            tried[position] += len(outcomes)
    if len(+tried) < 2:
        return {}
    asked, changes, _ = _posterior(positions, right, tried)
    per_token = changes / np.diff(asked)
    best = np.argsort(-per_token, kind="stable")[: max(left_over // (2 * _LEAST_PER_SIDE), 1)]
    chosen = [int(asked[i]) for i in best if per_token[i] >= _LEAST_CHANGE]
    return {position: left_over // (2 * len(chosen)) for position in sorted(chosen)}


def _next(positions: range, right: Counter[int], tried: Counter[int], n: int) -> Counter[int]:
    size = min(max(n // _PER_POSITION, 2), _MOST_PER_ROUND)
    if positions[0] not in +tried or positions[-1] not in +tried:
        places = np.linspace(positions[0], positions[-1], size)
    else:
        asked, changes, chances = _posterior(positions, right, tried)
        gaps = np.diff(asked)
        # A change that is surely at one token needs no more.
        mass = changes * np.where(gaps == 1, 1 - chances, 1) + _EXPLORING * gaps / len(positions)
        places = np.interp((np.arange(size) + 0.5) / size * mass.sum(), [0, *mass.cumsum()], asked)
    # Only an end itself can show a change at the first or the last token, so each is always asked again.
    return Counter([positions[0], positions[-1], *np.resize(np.rint(places).astype(int), n - 2).tolist()])


def _posterior(positions: range, right: Counter[int], tried: Counter[int]) -> tuple[Ints, Floats, Floats]:
    """The positions asked so far, and between each two the expected change and the chance of any."""
    asked = np.array(sorted(+tried))
    hazard = min(_EXPECTED_CHANGES / len(positions), 0.25)
    stays = np.diff(asked) * np.log1p(-hazard)
    breaks = np.concatenate([[0], np.log(-np.expm1(stays)), [0]])  # before each position, and at the end
    # [i, j] is about a level stretch from the i-th position up to the j-th, which it excludes.
    rights, totals = (np.cumsum([0, *(counts[p] for p in asked)]) for counts in (right, tried))
    r, n = (np.maximum(sums - sums[:, None], 0) for sums in (rights, totals))
    stayed = np.concatenate([[0], stays.cumsum()])
    weights = special.betaln(r + 0.5, n - r + 0.5) - special.betaln(0.5, 0.5) + breaks
    weights[:-1, 1:] += stayed - stayed[:, None]
    weights[np.tril_indices(len(weights))] = -np.inf
    forward, backward = np.zeros((2, len(weights)))
    for j in range(1, len(weights)):
        forward[j] = np.logaddexp.reduce(forward[:j] + weights[:j, j])
        backward[-j - 1] = np.logaddexp.reduce(weights[-j - 1, -j:] + backward[-j:])
    chances = np.exp(forward[:, None] + weights + backward - forward[-1])
    levels = chances * (r + 0.5) / (n + 1)
    return asked, np.abs(levels.sum(1) - levels.sum(0))[1:-1], chances.sum(0)[1:-1]
