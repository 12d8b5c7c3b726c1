"""Find a user's function from `module:function` or `file.py:function`."""

import contextlib
import importlib
import importlib.util
import os
import re
import runpy
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from tokenwin.errors import InputError, gist


def names_a_function(text: str) -> bool:
    return re.fullmatch(r"([\w.]+|[^\n{}]+\.py):\w+", text) is not None


def find_function(spec: str) -> Callable[..., Any]:
    if not names_a_function(spec):
        raise InputError(f"{spec!r} does not name a function. Write module:function or file.py:function.")
    module, _, name = spec.rpartition(":")
    found = names_in(module, spec)
    function: Callable[..., Any] | None = found.get(name)
    if not callable(function):
        raise InputError(f"{module} has no function {name}. Correct {spec}.")
    return function


def names_in(module: str, spec: str) -> dict[str, Any]:
    """Runs a script, or imports a module. `spec` is what it is wanted for."""
    path = _script(module)
    # As python would, look beside a script and in the current folder. A console script does neither.
    for folder in (os.path.dirname(path) if path else None, os.getcwd()):
        if folder and folder not in sys.path:
            sys.path.append(folder)
    try:
        return runpy.run_path(path) if path else vars(importlib.import_module(module))
    except (Exception, SystemExit) as error:  # the user's module can raise anything
        raise InputError(
            f"Cannot load {module} for {spec}: {type(error).__name__}: {gist(error)}."
        ) from error


def file_of(module: str) -> Path | None:
    """Where `find_function` would find a module or a script, which is not run."""
    if path := _script(module):
        return Path(path)
    folders, origin = [*sys.path, os.getcwd()], None
    for name in module.split("."):
        spec = PathFinder.find_spec(name, folders)
        if spec is None:
            break
        origin = spec.origin
        folders = [os.path.join(folder, name) for folder in folders]
    else:
        return Path(origin) if origin else None
    with contextlib.suppress(Exception):  # an editable install has its own finder, and runs the packages
        if (spec := importlib.util.find_spec(module)) and spec.origin:
            return Path(spec.origin)
    return None


def _script(module: str) -> str | None:
    return os.path.abspath(os.path.expanduser(module)) if module.endswith(".py") else None


def function_name(function: str | Callable[..., Any]) -> str:
    if isinstance(function, str):
        return function
    return f"{getattr(function, '__module__', '')}:{getattr(function, '__name__', type(function).__name__)}"
