"""Synthetic training runs, at the level of each rollout's sums: healthy ones, and planted breakdowns."""

from dataclasses import dataclass

import numpy as np
from scipy import signal

from tokenwin.analysis.curves import Series
from tokenwin.run.records import STUDENT_PAIR

from ..builders import PAIR

# The figure that each breakdown multiplies, and by how much.
PLANTED = {
    "length_blew_up": ("length", 3),
    "length_collapsed": ("length", 1 / 4),
    "entropy_collapsed": ("entropy", 1 / 3),
    "entropy_blew_up": ("entropy", 3),
    "repetition_rose": ("loops", 0.4),  # but this is the chance that a rollout loops
    "signal_vanished": ("signal", 1 / 10),
    "sampler_gap_opened": ("sampler_gap", 8),
}


@dataclass(frozen=True)
class Plant:
    name: str
    start: int
    ramp: int = 1


def simulated(seed, plant=None, *, every=None, n_steps=None):
    """The curves of a run of 32 rollouts a step, whose shape, trends and noise all depend on the seed."""
    random = np.random.default_rng(seed)
    drawn = random.choice([1, 1, 10]), random.choice([60, 300, 1000]), random.choice([1, 4, 8])
    every, n_steps, group = every or drawn[0], n_steps or drawn[1], drawn[2]
    steps = np.arange(0, n_steps, every)
    shape = (len(steps), 32 // group, group)

    def progress():
        """Steady, quick at first, or late."""
        x = steps / max(n_steps, 300)
        late = 1 / (1 + np.exp(-(x - random.uniform(0.3, 0.7)) * 10))
        return [x, 1 - np.exp(-x * random.uniform(3, 12)), late][random.integers(3)]

    def wander(size):
        memory = random.uniform(0.5, 0.95)
        shocks = random.standard_t(5, n_steps) * np.sqrt(0.6 * (1 - memory**2))
        return (signal.lfilter([1], [1, -memory], shocks)[steps] * random.uniform(0.3, 1) * size)[
            :, None, None
        ]

    def figure(name, first, factors, of_steps, of_problems, of_rollouts):
        trend = np.log(random.uniform(*factors)) * progress()[:, None, None]
        noise = random.normal(0, of_problems * random.uniform(0.5, 1), (*shape[:2], 1))
        noise = noise + random.standard_t(4, shape) * of_rollouts
        return first * np.exp(trend + wander(of_steps) + noise) * (1 + planted(name) * (size - 1))

    target, size = PLANTED[plant.name] if plant else (None, 1)

    def planted(name):
        share = np.clip((steps - plant.start + 1) / plant.ramp, 0, 1) if name == target else 0 * steps
        return share[:, None, None]

    longest = 16_000
    loops = random.random(shape) < random.choice([0, 0.003, 0.02]) + planted("loops") * size
    length = np.clip(figure("length", random.uniform(200, 1200), (0.5, 2.5), 0.1, 0.6, 0.3), 2, longest)
    repeats = np.minimum(figure("", random.uniform(0, 0.06), (0.5, 2), 0.1, 0.6, 0.4), 0.6)
    looping = np.minimum(length * 5, longest)
    length, repeats = np.where(loops, looping, length), np.where(loops, 0.8, repeats)
    sure = np.where(loops, 0.3, 1)  # a loop is easy to predict, for every model
    skill = random.uniform(-2, 1) + random.uniform(0, 2.5) * progress()[:, None, None] + wander(0.2)
    right = random.logistic(size=shape) < skill + random.normal(0, 1.5, (*shape[:2], 1))
    per_token = {
        "entropy": figure("entropy", random.uniform(0.2, 1.2), (0.35, 1.2), 0.08, 0.3, 0.12) * sure,
        "signal": figure("signal", random.uniform(0.1, 0.6), (0.15, 0.9), 0.1, 0.3, 0.12) * sure,
        "sampler_gap": figure("sampler_gap", random.uniform(0.008, 0.02), (0.7, 1.5), 0.1, 0.2, 0.1) * sure,
        "repetition": repeats,
    }
    sums = {name: (values * length, length) for name, values in per_token.items()}
    sums |= {"length": (length, np.ones(shape)), "reward": (right * 1.0, np.ones(shape))}
    step = np.repeat(steps, shape[1])
    return [
        Series(
            name, PAIR if name == "signal" else STUDENT_PAIR, step, top.sum(2).ravel(), bottom.sum(2).ravel()
        )
        for name, (top, bottom) in sums.items()
    ]
