"""Digests that change when a user's function is edited, and are the same in every process otherwise."""

import ast
import contextlib
import dis
import functools
import hashlib
import inspect
import itertools
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from enum import Enum
from numbers import Number
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tokenwin.scoring.functions import file_of

_LIBRARIES = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]) + os.sep, "<frozen")
_PLAIN = (str, bytes, Number, PurePath, Enum, date, timedelta, range, type(None))
_DEEPEST = 40
_HINTS: dict[str, str] = {}  # by a hint's state in this process: the digest that it had before its first use


def reward_digest(reward: str | Callable[..., Any]) -> str:
    """Digests the function's file as it is now, since a grading process imports it afresh."""
    if isinstance(reward, str):
        module, _, name = reward.rpartition(":")
        return _digest(_statements(file_of(module), {name}, set()))
    return _digest(_Walk(from_files=True).of(reward))


def hint_digest(function: Callable[..., Any], named: str | None = None) -> str:
    """Digests the function as it is loaded, since a hint function runs in this process.

    One that is `named` as module:function is digested by its source, as its values may differ with each load.
    """
    state = _state(function, named)
    return _HINTS.setdefault(state, reward_digest(named) if named else state)


def note_use(function: Callable[..., Any], named: str | None, digest: str) -> None:
    """Called after a run, so that what the function put into its own cache does not count as an edit."""
    if not _script_of(named):
        _HINTS[_state(function, named)] = digest


def _state(function: Callable[..., Any], named: str | None) -> str:
    """With a script's own text, which shows edits to a library's objects too, such as a template."""
    parts = [named or ""]
    if script := _script_of(named):
        with contextlib.suppress(OSError):
            parts.append(script.read_text(errors="replace"))
    return _digest(itertools.chain(parts, _Walk(from_files=False).of(function)))


def _script_of(named: str | None) -> Path | None:
    """The function's file, if it was named as file.py:function. Each call runs such a file anew."""
    module = (named or "").rpartition(":")[0]
    return file_of(module) if module.endswith(".py") else None


def _digest(parts: Iterator[str]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode(errors="backslashreplace") + b"\0")
    return digest.hexdigest()[:16]


def _statements(path: Path | None, names: set[str] | None, seen: set[Any]) -> Iterator[str]:
    """What `names` depend on in a file and in those beside it, without comments. The file is not run."""
    if path is None or (key := (path, names and frozenset(names))) in seen:
        return
    seen.add(key)
    try:
        body = [node for node in ast.parse(path.read_bytes()).body if not _has_no_effect(node)]
    except (OSError, SyntaxError, ValueError):  # loading the function reports it
        return
    needed, used = set(names or ()), set[ast.stmt]()
    while more := [n for n in body if n not in used and (names is None or _may_set(n, needed))]:
        used.update(more)
        needed.update(part.id for node in more for part in ast.walk(node) if isinstance(part, ast.Name))
    for node in (node for node in body if node in used):
        yield ast.unparse(node)
        for part in ast.walk(node):
            if isinstance(part, ast.Import):
                for alias in part.names:
                    yield from _statements(_beside(path, alias.name), None, seen)
            elif isinstance(part, ast.ImportFrom):
                module, imported = part.module or "", {alias.name for alias in part.names}
                found = _beside(path, module, part.level)
                yield from _statements(found, None if "*" in imported else imported, seen)
                for name in sorted(imported):
                    yield from _statements(_beside(path, f"{module}.{name}", part.level), None, seen)


def _has_no_effect(node: ast.stmt) -> bool:
    if isinstance(node, ast.If):
        return ast.unparse(node.test) == "__name__ == '__main__'"
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _may_set(node: ast.stmt, names: set[str]) -> bool:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return node.name in names or bool(node.decorator_list)  # a decorator may register it
    if isinstance(node, ast.Import | ast.ImportFrom):
        return any((a.asname or a.name.partition(".")[0]) in names or a.name == "*" for a in node.names)
    if isinstance(node, ast.Assign):
        return any(not isinstance(target, ast.Name) or target.id in names for target in node.targets)
    return True


def _beside(path: Path, module: str, level: int = 0) -> Path | None:
    """The user's own file for an import in `path`: beside it, or beside a package that holds it."""
    if not (level or _is_own_file(str(path))):
        return None
    packages = sum(1 for folder in path.parents if (folder / "__init__.py").is_file())
    for folder in path.parents[level - 1 : level] if level else path.parents[: packages + 1]:
        stem = folder.joinpath(*module.split("."))
        for file in (stem / "__init__.py", Path(f"{stem}.py")):
            if file.is_file():
                return file
    return None


class _Walk:
    """Describes a callable by its code and the values that it reaches. A library's part goes by its name."""

    def __init__(self, *, from_files: bool) -> None:
        self._from_files = from_files
        self._seen: dict[int, Any] = {}  # holds each, so that no id is used again

    def of(self, value: Any, depth: int = 0) -> Iterator[str]:
        if isinstance(value, _PLAIN):
            yield repr(value)
        elif depth < _DEEPEST and id(value) not in self._seen:
            if not isinstance(value, tuple | frozenset):  # which Python may or may not share
                self._seen[id(value)] = value
            yield type(value).__name__
            for part in self._parts(value):
                yield from self.of(part, depth + 1)

    def _parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, FunctionType | type):
            yield from self._definition(value)
        elif isinstance(value, CodeType):
            yield from (value.co_code, value.co_names, value.co_consts)
        elif isinstance(value, functools.partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, dict):
            yield from sorted(value.items(), key=lambda item: _order(item[0]))
        elif isinstance(value, set | frozenset):
            yield from sorted(value, key=_order)
        elif isinstance(value, list | tuple):
            yield from value
        elif isinstance(value, re.Pattern):
            yield from (value.pattern, value.flags)
        elif isinstance(value, np.ndarray):
            yield value.tolist() if value.dtype.hasobject else hashlib.sha256(value.tobytes()).digest()
        elif isinstance(value, ModuleType) or inspect.isbuiltin(value):
            yield value.__name__
        elif _is_users(type(value)):
            slots = [getattr(value, name, None) for name in getattr(value, "__slots__", ())]
            yield from (type(value), getattr(value, "__dict__", None), slots)
        else:  # such as lru_cache's wrapper, or a staticmethod
            with contextlib.suppress(Exception):  # a library's object may raise anything
                yield value.__wrapped__ if hasattr(type(value), "__get__") else None

    def _definition(self, value: Any) -> Iterator[Any]:
        module = sys.modules.get(value.__module__)
        is_importable = value.__module__ != "__main__" and getattr(module, value.__name__, None) is value
        if not _is_users(value):
            yield from (value.__qualname__, getattr(value, "__wrapped__", None))
        elif self._from_files and is_importable and (file := getattr(module, "__file__", None)):
            yield _digest(_statements(Path(file), {value.__name__}, set()))
        elif isinstance(value, type):
            own = {k: v for k, v in vars(value).items() if callable(v) or not k.startswith(("__", "_abc"))}
            yield from (value.__bases__, own)
        else:
            yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
            for cell in value.__closure__ or ():
                with contextlib.suppress(ValueError):  # it is not yet set
                    yield cell.cell_contents
            yield from _reached(value, from_files=self._from_files)


def _reached(function: FunctionType, *, from_files: bool) -> Iterator[Any]:
    """The globals that it reads, and what it may read of the user's own modules."""
    steps = list(_instructions(function.__code__))
    names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    attributes = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
    for name in sorted(names & function.__globals__.keys() - {"__file__", "__name__"}):
        yield (value := function.__globals__[name])
        if isinstance(value, ModuleType) and _is_own_file(file := getattr(value, "__file__", None)):
            yield [
                vars(value)[attribute]
                for attribute in sorted(attributes & vars(value).keys())
                if not from_files or callable(vars(value)[attribute])  # it may be of a module further off
            ]
            if from_files:
                yield _digest(_statements(Path(str(file)), attributes, set()))
    imported = (step.argval for step in steps if from_files and step.opname == "IMPORT_NAME" and step.argval)
    for path in map(file_of, imported):
        if path and _is_own_file(str(path)):
            yield _digest(_statements(path, None, set()))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _order(key: Any) -> str:
    """For a set's members or a dict's keys. It must not depend on an address or on a string's hash."""
    if isinstance(key, _PLAIN):
        return repr(key)
    if isinstance(key, tuple | frozenset):
        parts = list(map(_order, key))
        return str(parts if isinstance(key, tuple) else sorted(parts))
    fields = getattr(key, "__dict__", {}).values()
    name = getattr(key, "__qualname__", type(key).__name__)
    return f"{name}{[field for field in fields if isinstance(field, _PLAIN)]}"


def _is_users(definition: Any) -> bool:
    if isinstance(definition, FunctionType):
        return _is_own_file(definition.__code__.co_filename)
    module = sys.modules.get(definition.__module__)
    return module is None or module.__name__ == "__main__" or _is_own_file(getattr(module, "__file__", None))


def _is_own_file(file: str | None) -> bool:
    return file is not None and not file.startswith(_LIBRARIES) and "-packages" not in file
