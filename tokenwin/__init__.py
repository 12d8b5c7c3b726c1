"""See, token by token, what a teacher model would teach a student."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tokenwin.version import __version__ as __version__

if TYPE_CHECKING:
    from tokenwin.analysis.summary import summary
    from tokenwin.errors import InputError, TokenwinError, TokenwinWarning
    from tokenwin.inputs.load import load
    from tokenwin.inputs.problems import load_problems
    from tokenwin.run.problem import Problem
    from tokenwin.run.run import Run
    from tokenwin.scoring.score import score
    from tokenwin.views.explore import explore
    from tokenwin.views.heatmap import heatmap

__all__ = [
    "InputError",
    "Problem",
    "Run",
    "TokenwinError",
    "TokenwinWarning",
    "explore",
    "heatmap",
    "load",
    "load_problems",
    "score",
    "summary",
]

# Each name is imported on first use, so that `tokenwin --help` and `plot` load only what they need.
_MODULES = {
    "InputError": "errors",
    "Problem": "run.problem",
    "Run": "run.run",
    "TokenwinError": "errors",
    "TokenwinWarning": "errors",
    "explore": "views.explore",
    "heatmap": "views.heatmap",
    "load": "inputs.load",
    "load_problems": "inputs.problems",
    "score": "scoring.score",
    "summary": "analysis.summary",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tokenwin' has no attribute {name!r}")
    return getattr(import_module(f"tokenwin.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
