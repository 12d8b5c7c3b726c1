"""`bin_values` against a loop over tokens, on a synthetic run."""

import math
from fractions import Fraction

import numpy as np
import pytest

from tests.builders import PAIR, rollout, run
from tests.views.examples import AXES, NAN, OTHER, seeded_run
from tokenwin.analysis.bins import Axis, axis_of, bin_values
from tokenwin.analysis.values import METRICS
from tokenwin.errors import InputError
from tokenwin.run.records import STUDENT_PAIR

TIE = 0.3
CODES = {None: (0, 1, 2, 3), "response": (0,), "think": (1,), "answer": (2,), "stop": (3,)}


def naive_value(record, metric, baseline, i):
    student, teacher, base = (float(record.logprob(pair)[i]) for pair in (STUDENT_PAIR, PAIR, baseline))
    delta = teacher - base
    plain = {
        "delta": delta,
        "winner": (delta > TIE) - (delta < -TIE) if math.isfinite(delta) else delta,
        "gap": math.exp(teacher) - math.exp(base),
        "student_logprob": student,
        "teacher_logprob": teacher,
    }
    if metric in plain:
        return plain[metric]
    score = record.score(STUDENT_PAIR if metric == "student_entropy" else PAIR)
    values = getattr(score, "entropy" if metric.endswith("entropy") else metric)
    return NAN if values is None else float(values[i])


def naive_columns(axis, positions, n_tokens):
    """The positions in each column."""
    if axis.align == "relative":
        step = Fraction(axis.hi - axis.lo, axis.bins)
        edges = [math.floor((axis.lo + step * i) / 1_000_000 * len(positions)) for i in range(axis.bins + 1)]
        return [positions[edges[i] : max(edges[i + 1], edges[i] + 1)] for i in range(axis.bins)]
    places, width = list(range(axis.lo, axis.hi)), math.ceil((axis.hi - axis.lo) / axis.bins)
    way, shift = (-1, n_tokens) if axis.align == "end" else (1, 0)
    columns = [places[::way][i : i + width] for i in range(0, len(places), width)][::way]
    return [[place + shift for place in column if place + shift in positions] for column in columns]


def naive_cell(values):
    finite = [value for value in values if math.isfinite(value)]
    extreme = max(sorted(value for value in values if not math.isnan(value)), key=abs, default=NAN)
    return sum(finite) / len(finite) if finite else extreme, extreme, len(finite), len(values)


def check(spans, metric, baseline, axis, segment):
    grid = bin_values(spans, axis, metric, PAIR, TIE, baseline, segment)
    expected = [
        [
            naive_cell(
                [naive_value(r, metric, baseline, i) for i in column if r.segment[i] in CODES[segment]]
            )
            for column in naive_columns(axis, range(r.n_tokens)[span], r.n_tokens)
        ]
        for r, span in spans
    ]
    found = np.stack([grid.mean, grid.extreme, grid.finite, grid.total], axis=-1)
    np.testing.assert_allclose(found, expected, atol=1e-5, err_msg=f"{axis}, {segment}")


@pytest.mark.parametrize(
    ("metric", "baseline"),
    [*((metric, STUDENT_PAIR) for metric in METRICS), ("delta", OTHER), ("winner", OTHER), ("gap", OTHER)],
)
def test_bins_agree_with_a_loop_over_tokens(metric, baseline):
    spans = [(record, slice(0, record.n_tokens)) for record in seeded_run()._records]
    for axis in AXES:
        for segment in CODES:
            check(spans, metric, baseline, Axis(*axis), segment)


def test_only_the_tokens_of_a_window_are_binned():
    spans = [(r, slice(max(r.n_tokens - 10, 0), r.n_tokens)) for r in seeded_run()._records]
    for axis in AXES:
        check(spans, "delta", STUDENT_PAIR, Axis(*axis), None)


def test_the_axis_covers_the_run_and_a_window_has_one_token_a_column():
    two = run(rollout(0, student=[-1] * 10), rollout(1, student=[-1] * 3000))
    assert axis_of(two, 5, None) == Axis("relative", 0, 1_000_000, 5)
    assert axis_of(two, 5, "start") == Axis("start", 0, 3000, 5)
    assert axis_of(two, 5, "end") == Axis("end", -3000, 0, 5)
    assert axis_of(two.last(64), 5, None) == Axis("end", -64, 0, 64)
    assert axis_of(two.first(64), 5, None) == Axis("start", 0, 64, 64)
    assert axis_of(two.first(2500), 5, None) == Axis("start", 0, 2500, 5)
    assert axis_of(run(rollout(pieces=[])), 5, "end") == Axis("end", -1, 0, 5)
    with pytest.raises(InputError, match="from 1 to 2048"):
        axis_of(two, 2049, None)
