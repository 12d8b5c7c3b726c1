"""Shifts are found, and nothing else is. All values here are seeded, or from the real files."""

import json

import numpy as np
import pytest

import tokenwin as tw
from tests.inputs import eval_rows
from tokenwin.run.shifts import find_shift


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


def late(values, lag):
    """As the scripts leave them after a template's block of `lag` tokens, which the teacher finds odd."""
    return np.concatenate([-np.random.default_rng(lag).gamma(1, 6, lag), values])[: len(values)].tolist()


def row_of(student, *teachers, text="x"):
    given = [eval_rows.teacher(list(map(float, t)), mode=f"c{i}") for i, t in enumerate(teachers)]
    return eval_rows.row(text, stats={"student_logprobs": list(map(float, student)), "teachers": given})


@pytest.fixture
def marked(tmp_path, recwarn):
    """The reason of each misaligned rollout of these rows."""

    def load(rows):
        records = tw.load(eval_rows.write(tmp_path, *rows))._records
        return {record.rollout: record.misaligned_reason for record in records if record.misaligned}

    return load


def real(name, lag, which):
    rows = map(json.loads, (eval_rows.REAL / f"{name}.jsonl").read_text().splitlines())
    values = [
        (row["token_stats"]["student_logprobs"], row["token_stats"]["teacher_logprobs"]) for row in rows
    ]
    return [row_of(s, late(t, lag) if i in which else t) for i, (s, t) in enumerate(values)]


@pytest.mark.parametrize("lag", [4, 10])
@pytest.mark.parametrize("name", ["answer_only", "null_t1", "null_t07", "null_chunk16"])
def test_a_block_before_every_response_marks_even_the_shortest(marked, name, lag, recwarn):
    reasons = marked(real(name, lag, range(6)))
    assert list(reasons) == list(range(6))
    assert reasons[0] == f"from about position 0, the values of Big / c0 come {lag} tokens late"
    assert "6 of 6 rollouts marked misaligned" in str(recwarn[0].message)


@pytest.mark.parametrize("lag", [4, 10])
@pytest.mark.parametrize("which", [[4, 5], [1, 4, 5], [2, 4, 5], [1, 2, 3, 4, 5]])
def test_sound_rollouts_beside_shifted_ones_stay_sound(marked, which, lag):
    assert list(marked(real("null_t07", lag, which))) == which


def test_a_file_of_short_rollouts_shows_a_shift_that_none_shows_alone(marked):
    rng = np.random.default_rng(0)
    values = [synthetic(rng, n) for n in rng.integers(2, 16, 60)]
    reasons = marked(row_of(student, teacher, late(teacher, 4)) for student, teacher in values)
    assert len(reasons) == 60
    assert all(reason.endswith("values of Big / c1 come 4 tokens late") for reason in reasons.values())
    assert marked(row_of(student, teacher) for student, teacher in values) == {}


def test_responses_that_close_their_thinking_are_judged_apart(marked):
    rng, rows = np.random.default_rng(1), []
    for n in [3, 8, 20, 40, 60, 200] * 3:
        student, teacher = synthetic(rng, n)
        rows.append(row_of(student, late(teacher, 4), text="<think>Let me"))
        rows.append(row_of(*synthetic(rng, n), text="<think>So</think>5"))
    assert list(marked(rows)) == list(range(0, len(rows), 2))


def test_a_shift_from_tokenising_again_does_not_spread(marked):
    rng = np.random.default_rng(2)
    values = [synthetic(rng, n, noise=0.3) for n in [200] * 4 + [5, 12, 25] * 3]
    rows = [row_of(s, shifted(t, 1, 10 * i) if i < 4 else t) for i, (s, t) in enumerate(values)]
    assert list(marked(rows)) == [0, 1, 2, 3]


@pytest.mark.parametrize("make", [synthetic, weak, loop, drift])
@pytest.mark.parametrize(("rollouts", "longest"), [(6, 30), (6, 120), (200, 100)])
def test_sound_files_are_left_alone(marked, make, rollouts, longest):
    rng = np.random.default_rng(rollouts + longest)
    assert marked(row_of(*make(rng, n)) for n in rng.integers(8, longest, rollouts)) == {}
