"""The types with which options.py declares an option: a `Rule` checks it, and a `Flag` describes it."""

import json
import numbers
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

from tokenwin.errors import InputError
from tokenwin.files import refuse_database_address
from tokenwin.inputs.mongo.address import address_in
from tokenwin.text.plain_hint import PlainHint

THINKING = ("on", "off", "auto")
_PATH = (str, os.PathLike)


class Panel(Enum):
    """The headings of `score --help`, in order."""

    MODELS = "Models"
    PROBLEMS = "Problems"
    SAMPLING = "Sampling"
    AGENTS = "Agents"
    PROMPTS = "Prompts"
    OUTPUT = "Output"
    SERVERS = "Servers"


@dataclass(frozen=True)
class Flag:
    panel: Panel
    help: str
    metavar: str | None = None
    default: str | None = None  # in words, where the value itself would not tell. "" shows none
    name: str | None = None  # the singular, for a flag that is repeated
    after: str | None = None  # the option that it follows in the help, if not the one declared before it


@dataclass(frozen=True)
class Rule:
    """A config file or a Python caller can give anything, so `check` trusts no type."""

    flag_type: Any  # what the shell's words are parsed as
    check: Callable[[str, Any], Any]  # from the flag's name and a value to the value that is kept


def whole(least: int, most: int | None = None) -> Rule:
    def check(flag: str, value: Any) -> int:
        is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
        _require(flag, value, is_whole and value >= least, f"a whole number, {least} or more")
        _require(flag, int(value), most is None or value <= most, f"at most {most}")
        return int(value)

    return Rule(int, check)


def real(rule: str, holds: Callable[[Any], bool]) -> Rule:
    def check(flag: str, value: Any) -> float:
        _require(flag, value, isinstance(value, numbers.Real) and holds(value), rule)
        return float(value)

    return Rule(float, check)


def one_of(*choices: str) -> Rule:
    return Rule(str, lambda flag, x: _require(flag, x, x in choices, f"one of {', '.join(choices)}"))


def instance(kinds: Any, rule: str, flag_type: Any = str, keep: Callable[[Any], Any] = lambda x: x) -> Rule:
    return Rule(flag_type, lambda flag, x: keep(_require(flag, x, isinstance(x, kinds), rule)))


def thinking_mode(name: str, value: Any) -> str | None:
    mode = ("on" if value else "off") if isinstance(value, bool) else value
    _require(name, value, mode in (*THINKING, None), f"one of {', '.join(THINKING)}")
    return None if mode is None else str(mode)


def _require(flag: str, value: Any, holds: bool, rule: str) -> Any:
    if not holds:
        raise InputError(f"{flag} must be {rule}, not {value!r}.")
    return value


def _several(value: Any) -> list[Any]:
    """A mapping, alone or in a list, gives (name, definition) pairs."""
    items = [value] if isinstance(value, (*_PATH, Mapping, PlainHint)) or callable(value) else value
    return [part for item in items for part in (item.items() if isinstance(item, Mapping) else [item])]


def _reusable(value: Any) -> Any:
    return list(value) if isinstance(value, Iterator) else value


def _models(flag: str, value: Any) -> Any:
    models = SEVERAL.check(flag, value)
    return _require(flag, models, all(isinstance(model, _PATH) for model in models), "a list of models")


def _rollouts(flag: str, value: Any) -> Any:
    from tokenwin.run.run import Run  # late, as `--help` needs no numpy

    if address := address_in(value):
        return address
    return _reusable(_require(flag, value, isinstance(value, (*_PATH, Run, Iterable)), "a file or a table"))


def _environment(flag: str, value: Any) -> Any:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    each = value if isinstance(value, list | tuple) else [value]
    fits = len(each) > 0 and all(isinstance(one, str) or callable(one) for one in each)
    return _require(
        flag,
        value,
        fits,
        "a built-in environment's name, a file, a list of functions, or a class that makes an environment",
    )


def _output(value: Any) -> Any:
    refuse_database_address(value)
    path = os.path.expanduser(value)
    if path.startswith("~") and os.sep in path:
        raise InputError(
            f"The output {path} starts with the home folder of a user who does not exist. Check its path."
        )
    return path


def _shard(flag: str, value: Any) -> str:
    parts = re.fullmatch(r"(\d{1,6})/(\d{1,6})", str(value).strip())
    index, shards = map(int, parts.groups()) if parts else (0, 0)
    _require(flag, value, index < shards, "i/n, with i from 0 to n - 1")
    return f"{index}/{shards}"


def _template_kwargs(flag: str, value: Any) -> dict[str, Any]:
    try:
        parsed = json.loads(value if isinstance(value, str) else json.dumps(value))
    except (ValueError, TypeError):
        parsed = None
    if not isinstance(parsed, dict):
        raise InputError(f"{flag} must be a JSON object, such as '{{\"enable_thinking\": false}}'.")
    if reserved := parsed.keys() & {"tokenize", "add_generation_prompt", "continue_final_message"}:
        raise InputError(f"{flag} cannot set {min(reserved)}: tokenwin sets it. Leave it out.")
    return parsed


_NAMES = (*_PATH, Iterable, Callable, PlainHint)

TEXT = instance(str, "text")
TEXT_OR_PATH = instance(_PATH, "text")
TOKENIZER = instance(_PATH, "text", keep=os.fspath)
FILE = instance(_PATH, "text", Path)
OUTPUT = instance(_PATH, "text", Path, _output)
SWITCH = instance(bool, "true or false", bool)
FUNCTION = instance((str, Callable), "a function, or its name as module:function")
SEVERAL = instance(_NAMES, "a name or a list", list[str], _several)
DATASET = instance(_NAMES, "a name or a list", list[str], _reusable)
MODELS = Rule(list[str], _models)
ROLLOUTS = Rule(str, _rollouts)
ENVIRONMENT = Rule(str, _environment)
SHARD = Rule(str, _shard)
THINKING_MODE = Rule(str, thinking_mode)
TEMPLATE_KWARGS = Rule(str, _template_kwargs)
