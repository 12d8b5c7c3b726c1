"""The report's charts. Each takes a run and gives a Plotly figure; the `draw_` forms take its table."""

from tokenwin.views.charts.comparison import compare_chart
from tokenwin.views.charts.deltas import (
    breakdown_chart,
    delta_chart,
    draw_breakdown,
    draw_pushed,
    profile_chart,
    pushed_chart,
    weights_chart,
)
from tokenwin.views.charts.evidence import (
    contrast_chart,
    draw_contrasts,
    draw_outcome,
    draw_slopes,
    outcome_chart,
)

__all__ = [
    "breakdown_chart",
    "compare_chart",
    "contrast_chart",
    "delta_chart",
    "draw_breakdown",
    "draw_contrasts",
    "draw_outcome",
    "draw_pushed",
    "draw_slopes",
    "outcome_chart",
    "profile_chart",
    "pushed_chart",
    "weights_chart",
]
