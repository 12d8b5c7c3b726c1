"""Planted breakdowns are found and dated, and healthy runs are left alone."""

from dataclasses import replace

import numpy as np
import pytest

from tokenwin.analysis.curves import Series
from tokenwin.analysis.training.detection import episodes_in
from tokenwin.run.records import STUDENT_PAIR

from .simulated_training import PLANTED, Plant, simulated


def until(series, step):
    return [
        replace(s, step=s.step[kept], top=s.top[kept], bottom=s.bottom[kept])
        for s in series
        if (kept := s.step <= step).any()
    ]


def lengths(of_step, n_steps=200):
    step = np.repeat(np.arange(n_steps), 8)
    top = 500 * of_step(step) * np.random.default_rng(0).lognormal(0, 0.3, len(step))
    return [Series("length", STUDENT_PAIR, step, top, np.ones(len(step)))]


@pytest.mark.slow
def test_at_most_5_of_100_healthy_runs_raise_a_breakdown():
    assert sum(bool(episodes_in(simulated(seed))) for seed in range(100)) <= 5


@pytest.mark.parametrize("name", PLANTED)
@pytest.mark.parametrize(("every", "ramp"), [(1, 1), (1, 10), (10, 1), (10, 10)])
def test_a_planted_breakdown_is_dated_within_10_steps(name, every, ramp):
    seed = 100 * every + 10 * ramp + list(PLANTED).index(name)
    plant = Plant(name, 150 + seed % 97, ramp)
    found = episodes_in(simulated(seed, plant, every=every, n_steps=400))
    (episode,) = (episode for episode in found if episode.kind.name == name)
    assert abs(episode.onset.step - plant.start) <= 10
    assert episode.before.last < episode.onset.step <= episode.after.first


@pytest.mark.parametrize("name", PLANTED)
def test_an_abrupt_breakdown_is_raised_within_10_steps_and_not_before(name):
    series = simulated(7, Plant(name, 80), every=1, n_steps=100)
    assert episodes_in(until(series, 79)) == []
    assert name in [episode.kind.name for episode in episodes_in(until(series, 90))]


def test_a_healthy_run_raises_nothing_when_asked_at_each_of_its_first_steps():
    series = simulated(3, every=1, n_steps=24)
    assert not any(episodes_in(until(series, step)) for step in range(24))


def test_the_way_back_from_a_blow_up_is_no_collapse():
    (episode,) = episodes_in(lengths(lambda step: np.where((step >= 60) & (step < 110), 4, 1)))
    assert (episode.kind.name, episode.onset.step, episode.over_by) == ("length_blew_up", 60, 110)


def test_a_collapse_after_a_blow_up_is_its_own_breakdown():
    found = episodes_in(lengths(lambda step: np.select([step >= 110, step >= 60], [0.1, 4], 1)))
    assert [(e.kind.name, e.onset.step) for e in found] == [("length_blew_up", 60), ("length_collapsed", 110)]


def test_what_keeps_coming_back_is_counted():
    found = episodes_in(lengths(lambda step: np.where(step % 50 >= 40, 5, 1)))
    assert [(e.onset.step, e.over_by, e.times) for e in found] == [(140, 150, 3), (190, None, 4)]


def test_a_slow_change_is_a_breakdown_only_once_it_is_very_large():
    assert episodes_in(lengths(lambda step: 3 ** (step / 1000), 1000)) == []
    (episode,) = episodes_in(lengths(lambda step: 12 ** (np.maximum(step - 300, 0) / 700), 1000))
    assert episode.kind.name == "length_blew_up"
    assert abs(episode.onset.step - 300) <= 30


def rare(curve, seed, chance, values, problems=1):
    """Each problem has the second of two values with that chance, which may depend on the step."""
    step = np.repeat(np.arange(100), problems)
    top = np.where(np.random.default_rng(seed).random(len(step)) < chance(step), values[1], values[0])
    return [Series(curve, STUDENT_PAIR, step, top, np.ones(len(step)))]


@pytest.mark.parametrize("problems", [1, 2])
@pytest.mark.parametrize(
    ("curve", "chance", "values"), [("reward", 0.1, (1.0, 0.0)), ("repetition", 0.02, (0.0, 0.8))]
)
def test_a_rare_bad_rollout_among_very_few_is_no_breakdown(curve, chance, values, problems):
    runs = (rare(curve, seed, lambda _: chance, values, problems) for seed in range(40))
    assert sum(bool(episodes_in(run)) for run in runs) <= 2


def test_two_problems_a_step_show_a_reward_that_falls_to_0():
    (episode,) = episodes_in(rare("reward", 0, lambda step: np.where(step < 70, 0.1, 1), (1.0, 0.0), 2))
    assert abs(episode.onset.step - 70) <= 3
