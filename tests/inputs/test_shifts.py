"""Shifts are found, and nothing else is. All values here are synthetic and seeded."""

import numpy as np
import pytest

from tokenwin.inputs.foreign.shifts import find_shift


def synthetic(rng, n, noise=0.9):
    """A student's and an aligned teacher's log-probs: most near zero, with a heavy tail."""
    student = -rng.gamma(0.25, 1.3, n)
    return student.astype(np.float32), (student * rng.lognormal(0.3, noise, n)).astype(np.float32)


def shifted(values, lag, start=0, stop=None):
    sources = np.arange(len(values))
    sources[start:stop] -= lag
    return values[sources.clip(0, len(values) - 1)]


def weak(rng, n):
    student, teacher = synthetic(rng, n)
    return student, np.where(rng.random(n) < rng.choice([0, 0.2, 0.5]), teacher, synthetic(rng, n)[1])


def loop(rng, n):
    """Each model repeats a pattern of its own, so some lag fits well by chance, again and again."""
    period = rng.choice([2, 3, 5, 9, 17, 40, 150])
    patterns = synthetic(rng, period)[0], synthetic(rng, period)[1]
    fading = np.exp(-np.arange(n) * rng.choice([0, 0.003]))
    return [(np.resize(p, n) * fading * rng.lognormal(0, 0.1, n)).astype(np.float32) for p in patterns]


def spikes(rng, n):
    """Near certainty, but for a few spikes that happen to be two tokens apart."""
    student, teacher = (values / 1000 for values in synthetic(rng, n))
    at = rng.integers(n - 2, size=3)
    student[at], teacher[at + 2] = -25, -30
    return student, teacher


def drift(rng, n):
    slow = np.exp(np.sin(np.arange(n) / 30) * 3)
    return [(values * slow).astype(np.float32) for values in synthetic(rng, n, noise=2)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("lag", "start", "stop"),
    [(-1, 28_500, 30_000), (1, 28_500, 30_000), (-1, 9_000, 9_200), (-2, 40, 30_000)],
)
def test_a_shift_is_placed_in_a_long_rollout(seed, lag, start, stop):
    student, teacher = synthetic(np.random.default_rng(seed), 30_000)
    teacher = shifted(teacher, lag, start, stop)
    teacher[::256], teacher[5::1000] = np.nan, -np.inf
    shift = find_shift(student, teacher)
    assert (shift.lag, shift.start, shift.stop) == (lag, *(pytest.approx(i, abs=30) for i in (start, stop)))


@pytest.mark.parametrize("n", [100, 30_000])
@pytest.mark.parametrize("lag", range(4, 13))
def test_a_whole_list_shift_is_found(lag, n):
    student, teacher = synthetic(np.random.default_rng(lag), n)
    shift = find_shift(student, shifted(teacher, lag))
    assert (shift.lag, shift.start) == (lag, pytest.approx(0, abs=15))


def test_the_first_of_several_shifts_is_reported():
    student, teacher = synthetic(np.random.default_rng(0), 5_000)
    shift = find_shift(student, shifted(shifted(teacher, -1, 1_000), -1, 1_500))
    assert (shift.lag, shift.start) == (-1, pytest.approx(1_000, abs=30))


def test_a_shift_is_found_in_a_rollout_that_ends_in_a_loop():
    student, teacher = (
        np.concatenate([values, np.resize(values[-7:], 8_000)])
        for values in synthetic(np.random.default_rng(0), 600)
    )
    assert find_shift(student, shifted(teacher, 4)).lag == 4


@pytest.mark.parametrize("make", [synthetic, weak, loop, spikes, drift])
@pytest.mark.parametrize(("n", "times"), [(8, 5), (20, 100), (48, 100), (400, 40), (6_000, 6)])
def test_aligned_rollouts_are_left_alone(make, n, times):
    rng = np.random.default_rng(n)
    assert [shift for _ in range(times) if (shift := find_shift(*make(rng, n)))] == []


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [np.nan, -np.inf, 0, -1])
def test_values_that_say_nothing_show_no_shift(value):
    flat, varied = np.full(500, value, np.float32), synthetic(np.random.default_rng(0), 500)[0]
    assert [find_shift(*pair) for pair in ((flat, flat), (flat, varied), (varied, flat))] == [None] * 3
