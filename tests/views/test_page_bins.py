"""The page bins for itself. It must find what Python finds, here on a synthetic run."""

import itertools

import numpy as np

from tests.builders import PAIR, rollout, run
from tests.views.driver import Driver, write
from tests.views.examples import AXES, OTHER, seeded_run
from tokenwin.analysis.bins import Axis, bin_values
from tokenwin.analysis.values import METRICS
from tokenwin.run.records import STUDENT_PAIR

PAIRS = {0: PAIR, 1: OTHER, -1: STUDENT_PAIR}
FIELDS = ["mean", "extreme", "finite", "total"]
# As text, since Playwright hands over a long list slowly.
ASK = """async ([questions, fields]) => {
    const grids = await Promise.all(questions.map(question => tokenwin.page.running.source.grid(question)));
    return grids.map(grid => fields.flatMap(field => Array.from(grid[field])).join());
}"""


def assert_agree(page, records, questions):
    spans = [(record, slice(0, record.n_tokens)) for record in records]
    for asked, found in zip(questions, page.evaluate(ASK, [questions, FIELDS]), strict=True):
        measure = asked["metric"], PAIRS[asked["pair"]], asked["tie"], PAIRS[asked["baseline"]]
        axis = Axis(asked["align"], asked["lo"], asked["hi"], asked["bins"])
        grid = bin_values(spans, axis, *measure, asked["segment"])
        expected = np.concatenate([getattr(grid, field).ravel() for field in FIELDS])
        np.testing.assert_allclose(np.array(found.split(","), float), expected, 0, 1e-3, err_msg=str(asked))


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
