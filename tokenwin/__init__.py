"""See, token by token, what a teacher model would teach a student."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tokenwin.version import __version__ as __version__

if TYPE_CHECKING:
    from tokenwin.analysis.branches import pivots
    from tokenwin.analysis.breakdown import breakdown
    from tokenwin.analysis.compare import compare
    from tokenwin.analysis.curves import curves
    from tokenwin.analysis.findings import findings
    from tokenwin.analysis.metrics import metrics
    from tokenwin.analysis.profile import profile
    from tokenwin.analysis.summary import summary
    from tokenwin.analysis.vocabulary import pushed_tokens
    from tokenwin.analysis.weights import advantage_weights
    from tokenwin.errors import InputError, TokenwinError, TokenwinWarning
    from tokenwin.inputs.arrays.rollouts import from_arrays
    from tokenwin.inputs.load import load
    from tokenwin.inputs.problem_sets.problems import load_problems
    from tokenwin.inputs.sample import sample
    from tokenwin.run.loss import Loss
    from tokenwin.run.problem import Problem
    from tokenwin.run.run import Run
    from tokenwin.scoring.environments.interface import Observation
    from tokenwin.scoring.session import Session, connect, score
    from tokenwin.training.logger import Logger
    from tokenwin.views.charts import (
        breakdown_chart,
        compare_chart,
        contrast_chart,
        delta_chart,
        outcome_chart,
        profile_chart,
        pushed_chart,
        weights_chart,
    )
    from tokenwin.views.charts.curves import curves_chart
    from tokenwin.views.charts.heatmap import heatmap
    from tokenwin.views.explorer.viewer import explore
    from tokenwin.views.passages.passage import passage

__all__ = [
    "InputError",
    "Logger",
    "Loss",
    "Observation",
    "Problem",
    "Run",
    "Session",
    "TokenwinError",
    "TokenwinWarning",
    "advantage_weights",
    "breakdown",
    "breakdown_chart",
    "compare",
    "compare_chart",
    "connect",
    "contrast_chart",
    "curves",
    "curves_chart",
    "delta_chart",
    "explore",
    "findings",
    "from_arrays",
    "heatmap",
    "load",
    "load_problems",
    "metrics",
    "outcome_chart",
    "passage",
    "pivots",
    "profile",
    "profile_chart",
    "pushed_chart",
    "pushed_tokens",
    "sample",
    "score",
    "summary",
    "weights_chart",
]

# Each name is imported on first use, so that `tokenwin --help` and `plot` load only what they need.
_MODULES = {
    "InputError": "errors",
    "Logger": "training.logger",
    "Loss": "run.loss",
    "Observation": "scoring.environments.interface",
    "Problem": "run.problem",
    "Run": "run.run",
    "Session": "scoring.session",
    "TokenwinError": "errors",
    "TokenwinWarning": "errors",
    "advantage_weights": "analysis.weights",
    "breakdown": "analysis.breakdown",
    "breakdown_chart": "views.charts",
    "compare": "analysis.compare",
    "compare_chart": "views.charts",
    "connect": "scoring.session",
    "contrast_chart": "views.charts",
    "curves": "analysis.curves",
    "curves_chart": "views.charts.curves",
    "delta_chart": "views.charts",
    "explore": "views.explorer.viewer",
    "findings": "analysis.findings",
    "from_arrays": "inputs.arrays.rollouts",
    "heatmap": "views.charts.heatmap",
    "load": "inputs.load",
    "load_problems": "inputs.problem_sets.problems",
    "metrics": "analysis.metrics",
    "outcome_chart": "views.charts",
    "passage": "views.passages.passage",
    "pivots": "analysis.branches",
    "profile": "analysis.profile",
    "profile_chart": "views.charts",
    "pushed_chart": "views.charts",
    "pushed_tokens": "analysis.vocabulary",
    "sample": "inputs.sample",
    "score": "scoring.session",
    "summary": "analysis.summary",
    "weights_chart": "views.charts",
}


def _import(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tokenwin' has no attribute {name!r}")
    return getattr(import_module(f"tokenwin.{_MODULES[name]}"), name)


if not TYPE_CHECKING:  # a type checker that saw it would accept any misspelt name
    __getattr__ = _import


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
