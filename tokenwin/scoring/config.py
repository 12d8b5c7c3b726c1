"""Read options from a `--config` file, and let one set of options override another."""

import difflib
import os
from collections.abc import Mapping
from typing import Any

import msgspec

from tokenwin import files
from tokenwin.errors import InputError, gist
from tokenwin.inputs.problem_sets.sources import Name

_PLURALS = {"teacher": "teachers", "context": "contexts"}  # the flags' own names work too
# What an option displaces, besides the one of its own name.
_RIVALS = {
    "teachers": ("combinations",),
    "contexts": ("combinations",),
    "combinations": ("teachers", "contexts"),
}


def with_config(given: Mapping[str, Any], known: list[str]) -> dict[str, Any]:
    """The given options that are not None, plus those of their `config` file that they do not override."""
    values = _named(given, known, "")
    if not isinstance(config := values.get("config"), str | os.PathLike) or not config:
        return values
    from_file = _named(_read(config), known, f" (in {config})")
    if isinstance(listed := from_file.get("dataset"), list):
        from_file["dataset"] = [Name(item) if isinstance(item, str) else item for item in listed]
    return laid_over(from_file, values)


def laid_over(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    displaced = {rival for name in over for rival in _RIVALS.get(name, ())}
    return {name: value for name, value in under.items() if name not in displaced} | dict(over)


def plural(name: str) -> str:
    return _PLURALS.get(name, name)


def _named(given: Mapping[str, Any], known: list[str], where: str) -> dict[str, Any]:
    for one, many in _PLURALS.items():
        if given.get(one) is not None and given.get(many) is not None:
            raise InputError(f"Both {one} and {many} are given{where}. List them all under {many}.")
    values = {plural(name): value for name, value in given.items() if value is not None}
    for name in values.keys() - set(known):
        close = difflib.get_close_matches(name, known, 1)
        advice = f"Did you mean {close[0]}?" if close else f"The options are: {', '.join(known)}."
        raise InputError(f"There is no option {name!r}{where}. {advice}")
    return values


def _read(path: files.PathLike) -> dict[str, Any]:
    """Keys are the flags, with dashes or underscores."""
    found = files.existing(path)
    try:
        config = msgspec.toml.decode(files.text(found))
    except msgspec.DecodeError as error:
        raise InputError(f"{found} is not valid TOML: {gist(error)}.") from error
    options = {name.replace("-", "_"): value for name, value in config.items()}
    # A table of contexts only defines them, so that --context can still choose among them.
    for name in ("context", "contexts"):
        if isinstance(options.get(name), dict) and isinstance(options.get("templates", {}), dict):
            options["templates"] = options.pop(name) | options.get("templates", {})
    return options
