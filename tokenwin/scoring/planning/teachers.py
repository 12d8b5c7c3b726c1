"""Which teacher scores under which context: the cross product of the two lists, or exact combinations."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tokenwin import files
from tokenwin.backends.address import Address, parse_address
from tokenwin.errors import InputError
from tokenwin.run.records import CONTEXT_ALIASES
from tokenwin.scoring.functions import find_function, names_a_function
from tokenwin.scoring.option_rules import thinking_mode
from tokenwin.scoring.options import Options
from tokenwin.scoring.prompts.contexts import (
    BUILT_IN,
    SAME_AS_STUDENT,
    Context,
    FunctionContext,
    TemplateContext,
)

SELF = "self"


@dataclass(frozen=True)
class Combination:
    teacher: Address
    context: Context
    thinking: str | None  # None: as the options say


def combinations(options: Options) -> list[Combination]:
    own = {name: _define(name, definition) for name, definition in options.templates.items()}
    if options.combinations:
        if options.teachers or options.contexts:
            raise InputError("Give either combinations, or teachers and contexts, but not both.")
        return [_combination(entry, own) for entry in options.combinations]
    contexts: dict[str, Context] = {}
    for context in [_find(spec, own) for spec in options.contexts] or own.values():
        if contexts.setdefault(context.name, context) != context:
            raise InputError(
                f"Two contexts are called {context.name!r}. Give each its own: --context NAME=FILE."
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
    keys = ("teacher", "context", "thinking")
    given = dict(zip(keys, entry, strict=False)) if isinstance(entry, list | tuple) else entry
    if (
        not isinstance(given, Mapping)
        or given.keys() - set(keys)
        or not isinstance(given.get("teacher"), str | os.PathLike)
    ):
        raise InputError(
            f"A combination has a teacher, and may have a context and thinking. Correct {entry!r}."
        )
    teacher = parse_address(os.fspath(given["teacher"]))
    context = _find(given["context"], own) if "context" in given else _usual_context(teacher)
    return Combination(teacher, context, thinking_mode("a combination's thinking", given.get("thinking")))


def _find(spec: Any, own: Mapping[str, Context]) -> Context:
    if callable(spec):
        name = getattr(spec, "__name__", "")
        return _define(name if name.isidentifier() else "function", spec)
    name, definition = spec if isinstance(spec, tuple) and len(spec) == 2 else str(spec).partition("=")[::2]
    if definition:
        return _define(name, definition)
    if (context := {**BUILT_IN, **own}.get(CONTEXT_ALIASES.get(name, name))) is None:
        raise InputError(
            f"There is no context {name!r}. The known ones: {', '.join([*BUILT_IN, *own])}. "
            "Add your own as NAME=FILE.j2."
        )
    return context


def _define(name: str, definition: Any) -> Context:
    """From a function or its name, a template's text, or a template's file."""
    if not name or name in BUILT_IN or name in CONTEXT_ALIASES:
        raise InputError(
            f"Your own context cannot be called {name!r}, as results go by name. Choose another."
        )
    if callable(definition):
        return FunctionContext(name, definition)
    if isinstance(definition, Mapping) and _is_template_table(definition):
        parts = {"template": SAME_AS_STUDENT.template, **definition}
        return _checked(TemplateContext(name, parts["template"], parts.get("prefill", "")))
    if not isinstance(definition, str | os.PathLike):
        raise InputError(
            f"The context {name} must be a template, its file, a function, or a table of template and "
            f"prefill, not {definition!r}."
        )
    text = os.fspath(definition)
    if names_a_function(text):
        return FunctionContext(name, find_function(text), text)
    is_inline = "{{" in text or "{%" in text or "\n" in text
    return _checked(TemplateContext(name, text if is_inline else files.text(files.existing(text))))


def _is_template_table(table: Mapping[str, Any]) -> bool:
    return bool(table) and all(k in ("template", "prefill") and isinstance(v, str) for k, v in table.items())


def _checked(context: TemplateContext) -> TemplateContext:
    context.check()
    return context
