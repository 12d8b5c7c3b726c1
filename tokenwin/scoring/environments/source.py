"""Load what a user gave as `--environment`. The name that a run's file records is never loaded."""

import hashlib
import importlib
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tokenwin.errors import InputError
from tokenwin.run.problem import Problem
from tokenwin.scoring.environments.interface import BUILT_IN, Factory
from tokenwin.scoring.environments.tools import Toolbox, Tools
from tokenwin.scoring.function_digests import hint_digest, note_use
from tokenwin.scoring.functions import find_function, function_name, names_a_function, names_in
from tokenwin.text.chat import ChatTokenizer


@dataclass(frozen=True)
class _Code:
    function: Callable[..., Any]
    named: str | None = None  # as module:function


class Source:
    """Where each episode's environment comes from."""

    def __init__(self, name: str, maker: Factory | Toolbox, code: list[_Code]) -> None:
        self.name, self.maker = name, maker
        self.has_raised = False  # from a `step`, which is worth one warning
        self._digests = [(each, hint_digest(each.function, each.named)) for each in code]
        self.digest = hashlib.sha256(" ".join(d for _, d in self._digests).encode()).hexdigest()[:16]

    @classmethod
    def of(cls, given: Any) -> "Source":
        if isinstance(given, list | tuple):
            code = [_code(each) for each in given]
            name = ", ".join(map(function_name, given))
            return cls(name, Toolbox([each.function for each in code]), code)
        if isinstance(given, str) and given in BUILT_IN:
            module = importlib.import_module(BUILT_IN[given])
            module.check()
            return cls(given, module.factory, [])
        if isinstance(given, str) and given.endswith(".py"):
            code = _functions_in(given)
            return cls(given, Toolbox([each.function for each in code]), code)
        if isinstance(given, str) and not names_a_function(given):
            raise InputError(
                f"There is no environment {given!r}. Give --environment a built-in one "
                f"({', '.join(BUILT_IN)}), a file.py of functions to use as tools, or file.py:name for a "
                "class or function that makes your own."
            )
        factory = _code(given)
        return cls(function_name(given), factory.function, [factory])

    @property
    def is_users_own(self) -> bool:
        """The others do nothing but answer tool calls: they give no reward and no feedback."""
        return not (isinstance(self.maker, Toolbox) or self.name in BUILT_IN)

    def factory_for(self, tokenizer: ChatTokenizer) -> Factory:
        """A teacher calls tools in its own syntax."""
        maker = self.maker
        if not isinstance(maker, Toolbox):
            return maker

        async def tools(problem: Problem) -> Tools:
            return Tools(maker, tokenizer, problem)

        return tools

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """What the code puts into its own caches and counters meanwhile is no edit."""
        try:
            yield
        finally:
            for code, digest in self._digests:
                note_use(code.function, code.named, digest)


def _code(given: Any) -> _Code:
    return _Code(find_function(given), given) if isinstance(given, str) else _Code(given)


def _functions_in(path: str) -> list[_Code]:
    """Those in its `__all__`, or else the public ones that it defines itself."""
    found, file = names_in(path, "--environment"), os.path.abspath(os.path.expanduser(path))
    own = [
        name
        for name, value in found.items()
        if inspect.isfunction(inner := inspect.unwrap(value) if inspect.isroutine(value) else None)
        and inner.__code__.co_filename == file
        and not name.startswith("_")
    ]
    names = found.get("__all__", own)
    if not names or not all(callable(found.get(name)) for name in names):
        raise InputError(
            f"{path} has no functions to use as tools, or its __all__ names something else. For a class or "
            f"function that makes an environment, write {path}:name."
        )
    return [_Code(found[name], f"{path}:{name}") for name in names]
