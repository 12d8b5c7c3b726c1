"""How well breakdowns are found in SYNTHETIC training runs: `python -m benchmarks.breakdowns`."""

import itertools

import numpy as np

from tests.analysis.simulated_training import PLANTED, Plant, simulated
from tokenwin.analysis.training.detection import Track, episodes_in, n_tests
from tokenwin.analysis.training.rules import BREAKS

HEALTHY, EACH = range(10_000, 10_500), range(20_000, 20_020)  # seeds that no threshold was chosen on


def outcome(seed: int, plant: Plant, every: int) -> tuple[float, float]:
    """How far off its date is, and how long after its start it is first raised."""
    series = simulated(seed, plant, every=every, n_steps=500)
    kind = next(kind for kind in BREAKS if kind.name == plant.name)
    track = Track(next(one for one in series if one.curve == kind.curve))
    dates = [episode.onset.step for episode in episodes_in(series) if episode.kind is kind]
    raised = [track.step[hit.last] for hit in track.hits(kind, n_tests(series))]
    return (abs(dates[0] - plant.start), min(raised) - plant.start) if dates else (np.inf, np.inf)


def main() -> None:
    alarms = sum(bool(episodes_in(simulated(seed))) for seed in HEALTHY)
    print(f"{alarms} of {len(HEALTHY)} healthy runs raise a breakdown")
    for every, ramp in itertools.product((1, 10), (1, 10)):
        cases = [(seed, Plant(name, 150 + 7 * i, ramp)) for name in PLANTED for i, seed in enumerate(EACH)]
        errors, delays = np.array([outcome(seed, plant, every) for seed, plant in cases]).T
        print(
            f"logged every {every}, ramp of {ramp}: of {len(cases)}, {np.isfinite(errors).sum()} found, "
            f"{(errors <= 10).sum()} dated and {(delays <= 10).sum()} raised within 10 steps; "
            f"median delay {np.median(delays):g}"
        )


if __name__ == "__main__":
    main()
