"""The page bins for itself. It must find what Python finds, here on a synthetic run."""

import itertools

import numpy as np
import pytest

from tests.builders import PAIR, rollout, run
from tests.views.driver import Driver, write
from tests.views.examples import AXES, CONTROLS, OTHER, seeded_run, with_controls, with_scores
from tokenwin.analysis.bins import Axis, bin_values
from tokenwin.analysis.values import METRICS, OF_LOSS
from tokenwin.run.records import STUDENT_PAIR, Pair
from tokenwin.run.signal import PLAIN

pytestmark = pytest.mark.slow

PAIRS = {0: Pair(*PAIR), 1: Pair(*OTHER), -1: STUDENT_PAIR}
FIELDS = ["mean", "extreme", "finite", "total"]
# As text, since Playwright hands over a long list slowly.
ASK = """async ([questions, fields]) => {
    const grids = await Promise.all(questions.map(question => tokenwin.page.running.source.grid(question)));
    return grids.map(grid => fields.flatMap(field => Array.from(grid[field])).join());
}"""


def assert_agree(page, records, questions, signal=PLAIN):
    spans = [(record, slice(0, record.n_tokens)) for record in records]
    for asked, found in zip(questions, page.evaluate(ASK, [questions, FIELDS]), strict=True):
        measure = asked["metric"], PAIRS[asked["pair"]], asked["tie"], PAIRS[asked["baseline"]]
        axis = Axis(asked["align"], asked["lo"], asked["hi"], asked["bins"])
        grid = bin_values(spans, axis, *measure, asked["segment"], signal)
        expected = np.concatenate([getattr(grid, field).ravel() for field in FIELDS])
        bound = 1e-3 * (signal.scale if asked["metric"] in OF_LOSS else 1)
        np.testing.assert_allclose(np.array(found.split(","), float), expected, 0, bound, err_msg=str(asked))


def question(pair, baseline, metric, tie, axis, segment):
    asked = {"type": "grid", "pair": pair, "baseline": baseline, "metric": metric, "tie": tie}
    return asked | dict(zip(("align", "lo", "hi", "bins"), axis, strict=True)) | {"segment": segment}


def test_every_metric_alignment_and_segment(page, tmp_path):
    seeded = seeded_run()
    Driver(page, write(seeded, tmp_path / "page.html"))
    cases = itertools.product(
        [(0, -1), (1, -1), (0, 1)], METRICS, AXES, [None, "response", "think", "answer", "stop"]
    )
    questions = [question(*pairs, metric, 0.05, axis, segment) for pairs, metric, axis, segment in cases]
    assert_agree(page, seeded._records, questions)


def test_rounding_changes_no_winner_at_the_edge_of_the_tie(page, tmp_path):
    edges = [sign * (tie + off) for tie in (0, 0.05) for off in (-2e-6, 0, 2e-6) for sign in (1, -1)]
    close = run(rollout(student=[-1] * len(edges), teachers={PAIR: np.add(-1, edges)}))
    Driver(page, write(close, tmp_path / "page.html"))
    axis = ("start", 0, len(edges), len(edges))
    assert_agree(page, close._records, [question(0, -1, "winner", tie, axis, None) for tie in (0, 0.05)])


def with_gaps():
    """The seeded run, with controls that have gaps of their own. "big" cuts one rollout into other tokens."""
    random, records = np.random.default_rng(2), []
    for record in seeded_run()._records:
        n = record.n_tokens
        values = random.choice([-0.1, -0.7, -2, -4, -np.inf, np.nan], (2, n), p=[0.23] * 4 + [0.04] * 2)
        controls = rollout(student=[-1] * n, teachers=dict(zip(CONTROLS, values, strict=True)))
        record.scores += controls.scores[1:]
        if n == 12:
            ends = np.array([1, 3, 4, 8, 9, 12], np.int32)
            sums = np.full((2, n), np.nan)
            sums[:, ends - 1] = -random.exponential(3, (2, len(ends)))
            own = {"span_ends": ends, "own_ids": [0] * len(ends), "own_span_ends": range(1, len(ends) + 1)}
            big, control = (own | {"logprob": row} for row in sums)
            record = with_scores(record, {}, {}, big, {}, control)
        records.append(record)
    return run(*records)


@pytest.mark.parametrize(
    ("example", "control", "loss"),
    [
        (with_gaps, "control", None),
        (with_gaps, None, "verl"),
        (with_gaps, "control", "slime"),
        (with_controls, None, "trl-gkd"),
        (with_controls, "control", "opsd-clipped"),
    ],
)
def test_under_a_control_and_under_a_loss(page, tmp_path, example, control, loss):
    shown = example().minus(control) if control else example()
    shown = shown.with_loss(loss) if loss else shown
    Driver(page, write(shown, tmp_path / "page.html"))
    metrics = [*METRICS, *(OF_LOSS if loss else ())]
    cases = itertools.product([(0, -1), (1, -1), (0, 1)], metrics, AXES, [None, "think"])
    questions = [question(*pairs, metric, 0.05, axis, segment) for pairs, metric, axis, segment in cases]
    assert_agree(page, shown._records, questions, shown.contents.signal)


@pytest.mark.parametrize("loss", [None, "slime"])
def test_nor_does_rounding_change_a_winner_against_a_control(page, tmp_path, loss):
    control = np.linspace(-2, -1, 60)
    edges = np.resize([sign * (0.05 + off) for off in (-2e-6, 2e-6) for sign in (1, -1)], 60)
    close = run(rollout(student=[-30] * 60, teachers={PAIR: control + edges, CONTROLS[0]: control}))
    close = close.minus("control").with_loss(loss) if loss else close.minus("control")
    Driver(page, write(close, tmp_path / "page.html"))
    asked = question(0, -1, "winner", 0.05, ("start", 0, 60, 60), None)
    assert_agree(page, close._records, [asked], close.contents.signal)
