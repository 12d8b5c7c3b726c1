"""Which teacher scores under which context: the cross product of the two lists, or exact combinations."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tokenwin.backends.address import Address, parse_address
from tokenwin.errors import InputError
from tokenwin.scoring.option_rules import thinking_mode
from tokenwin.scoring.options import Options
from tokenwin.scoring.planning.definitions import define, find
from tokenwin.scoring.prompts.contexts import BUILT_IN, Context

SELF = "self"


@dataclass(frozen=True)
class Combination:
    teacher: Address
    context: Context
    thinking: str | None  # None: as the options say


def combinations(options: Options) -> list[Combination]:
    own = {name: define(name, definition) for name, definition in options.templates.items()}
    if options.combinations:
        if options.teachers or options.contexts:
            raise InputError("Give either combinations, or teachers and contexts, but not both.")
        return [_combination(entry, own) for entry in options.combinations]
    contexts: dict[str, Context] = {}
    for context in [find(spec, own) for spec in options.contexts] or own.values():
        if contexts.setdefault(context.name, context) != context:
            raise InputError(
                f"Two contexts are called {context.name!r}. Give each its own name: --context NAME=FILE."
            )
    teachers = [parse_address(os.fspath(teacher)) for teacher in options.teachers]
    if contexts and not teachers:
        raise InputError("A context needs a teacher to see it. Add --teacher self, or another model.")
    if len(set(teachers)) < len(teachers):
        raise InputError("A teacher is given twice. Give it once, or label each one: --teacher NAME=MODEL.")
    return [Combination(t, c, None) for t in teachers for c in contexts.values() or [_usual_context(t)]]


def _usual_context(teacher: Address) -> Context:
    return BUILT_IN["answer_only" if teacher.target == SELF else "same_as_student"]


def _combination(entry: Any, own: Mapping[str, Context]) -> Combination:
    if isinstance(entry, Combination):
        return entry
    keys = ("teacher", "context", "thinking")
    given = dict(zip(keys, entry, strict=False)) if isinstance(entry, list | tuple) else entry
    if (
        not isinstance(given, Mapping)
        or given.keys() - set(keys)
        or not isinstance(given.get("teacher"), str | os.PathLike)
    ):
        raise InputError(
            "A combination must have the key 'teacher', and may have 'context' and 'thinking'. Correct "
            f"{entry!r}."
        )
    teacher = parse_address(os.fspath(given["teacher"]))
    context = find(given["context"], own) if "context" in given else _usual_context(teacher)
    return Combination(teacher, context, thinking_mode("a combination's thinking", given.get("thinking")))
