"""Whether a grading process that started earlier would still load the same reward function."""

import contextlib
import functools
import os
import sys
from collections.abc import Hashable, Iterable
from importlib.machinery import PathFinder
from pathlib import Path

import cloudpickle

from tokenwin.scoring.options import Reward


def state_of(reward: Reward) -> Hashable:
    """Changes with the function, and with any Python file beside its own or in its package."""
    function = reward
    while isinstance(function, functools.partial):
        function = function.func
    module = function.rpartition(":")[0] if isinstance(function, str) else getattr(function, "__module__", "")
    stamps = []
    for path in sorted(_sources(module or "")):
        with contextlib.suppress(OSError):
            stat = path.stat()
            stamps.append((path, stat.st_mtime_ns, stat.st_size))
    return cloudpickle.dumps(reward), os.getcwd(), tuple(stamps)


def _sources(module: str) -> Iterable[Path]:
    """Found without an import, which would run the user's code in this process."""
    if module.endswith(".py"):
        return Path(os.path.abspath(os.path.expanduser(module))).parent.glob("*.py")
    spec = PathFinder.find_spec(module.partition(".")[0], [*sys.path, os.getcwd()]) if module else None
    if spec is None:  # a notebook's function, whose pickle holds its code
        return ()
    if spec.submodule_search_locations:
        return (path for folder in spec.submodule_search_locations for path in Path(folder).rglob("*.py"))
    return Path(spec.origin or "").parent.glob("*.py")
