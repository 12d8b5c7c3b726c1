"""Turn what a user gave as a context into one: a name, a plain hint, a template, a file or a function."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokenwin import files
from tokenwin.errors import InputError
from tokenwin.run.records import CONTEXT_ALIASES
from tokenwin.scoring.functions import find_function, names_a_function
from tokenwin.scoring.prompts.album import NONE, SAME
from tokenwin.scoring.prompts.contexts import (
    BUILT_IN,
    SAME_AS_STUDENT,
    Context,
    FunctionContext,
    TemplateContext,
    hinted,
)
from tokenwin.scoring.prompts.hints import VARIABLES
from tokenwin.text.plain_hint import PlainHint

_WORD = re.compile(r"[^\W\d](?:[\w.-]*\w)?")
# A variable in single braces is a template's mistake, unless they are LaTeX's, as in \boxed{answer}.
_TEMPLATE = re.compile(r"\{[{%]|(?<![\w}])\{ ?(?:" + "|".join(VARIABLES) + r") ?\}")
_FILE = re.compile(r".*\.(?:j2|jinja2?|tmpl|tpl|txt|md|py)|(?:\.{0,2}|~)/\S+", re.IGNORECASE)
_LONGEST_NAME = 40


def find(spec: Any, own: Mapping[str, Context]) -> Context:
    """The context for one item of `contexts`. `own` are the contexts that `templates` defines."""
    if callable(spec):
        name = getattr(spec, "__name__", "")
        return define(name if name.isidentifier() else "function", spec)
    if isinstance(spec, PlainHint):
        return hinted(_name_for(spec.text), spec.text)
    known = {**BUILT_IN, **{alias: BUILT_IN[name] for alias, name in CONTEXT_ALIASES.items()}, **own}
    if isinstance(spec, tuple) and len(spec) == 2:
        name, definition = spec
        if definition or (definition == "" and name not in known):
            return define(name, definition)
    else:
        name, _, definition = str(spec).partition("=")
        if definition and (_WORD.fullmatch(name) or not _is_plain(definition)):  # unlike "8 * 7 = 56"
            return define(name, definition)
        if isinstance(spec, str) and name not in known and _is_hint_alone(spec, known):
            return hinted(_name_for(spec), spec)
    if name not in known:
        raise InputError(
            f"There is no context {name!r}. The known ones are: {', '.join([*BUILT_IN, *own])}. Add your "
            "own as NAME=FILE.j2, or a hint as NAME=TEXT."
        )
    return known[name]


def define(name: str, definition: Any) -> Context:
    """From a function or its name, a hint, a template, the file of either, or a built-in context's name."""
    if name == "privileged_image" and isinstance(definition, str):  # which column it is in
        return replace(BUILT_IN[name], images=(definition,))
    if not isinstance(name, str) or not name or name in BUILT_IN or name in CONTEXT_ALIASES:
        raise InputError(
            f"Your own context cannot be called {name!r}, since that name is empty, not text, or taken by a "
            "built-in context. Choose another."
        )
    if isinstance(definition, PlainHint):
        return hinted(name, definition.text)
    if callable(definition):
        return FunctionContext(name, definition)
    if isinstance(definition, Mapping) and _is_template_table(definition):
        parts = {"template": SAME_AS_STUDENT.template, **definition}
        images = _image_names(name, parts.get("images", SAME))
        return _checked(TemplateContext(name, parts["template"], parts.get("prefill", ""), images=images))
    if not isinstance(definition, str | os.PathLike):
        raise InputError(
            f"The context {name} must be text, a template, its file, a function, or a table of template, "
            f"prefill and images, not {definition!r}."
        )
    text = os.fspath(definition)
    if _is_function(text):
        return FunctionContext(name, find_function(text), text)
    if isinstance(definition, os.PathLike) or _is_file(text):
        return _from_file(name, files.existing(text))
    if built_in := BUILT_IN.get(CONTEXT_ALIASES.get(text, text)):
        return replace(built_in, name=name)
    return _checked(TemplateContext(name, text)) if _TEMPLATE.search(text) else hinted(name, text)


def _from_file(name: str, path: Path) -> Context:
    if not (text := files.text(path)).strip():
        raise InputError(f"The context {name} is empty. Write a hint or a template into {path}.")
    return _checked(TemplateContext(name, text)) if _TEMPLATE.search(text) else hinted(name, text.strip())


def _is_function(text: str) -> bool:
    return names_a_function(text) and text.rpartition(":")[2].isidentifier()  # unlike "3:4"


def _is_file(text: str) -> bool:
    """Whether it is a file or looks like one, so that a mistyped path is never sent as a hint."""
    if not text or "\n" in text or _TEMPLATE.search(text):
        return False
    folder = os.path.dirname(path := os.path.expanduser(text))
    return bool(_FILE.fullmatch(text)) or os.path.isfile(path) or os.path.isdir(folder)


def _is_plain(text: str) -> bool:
    return not (_TEMPLATE.search(text) or _is_function(text) or _is_file(text))


def _is_hint_alone(text: str, known: Mapping[str, Context]) -> bool:
    """Whether text with no name in front is a hint. One word is taken for a misspelt name."""
    words = [word for word in re.split(r"[\s,=]+", text.lower()) if word]
    is_name = _WORD.fullmatch(text.strip(" =")) or "_".join(words) in known or known.keys() >= set(words)
    return not is_name and _is_plain(text)


def _name_for(hint: str) -> str:
    """A hint with no name is named by its text. If that is cut, a digest tells similar hints apart."""
    words = " ".join(hint.split())
    if words == hint and 0 < len(hint) <= _LONGEST_NAME and hint not in BUILT_IN:
        return hint
    return f"{words[: _LONGEST_NAME - 8]}... {hashlib.sha256(ascii(hint).encode()).hexdigest()[:4]}"


def _is_template_table(table: Mapping[str, Any]) -> bool:
    texts = {key: value for key, value in table.items() if key != "images"}
    return bool(table) and all(k in ("template", "prefill") and isinstance(v, str) for k, v in texts.items())


def _image_names(context: str, given: Any) -> tuple[str, ...]:
    names = [given] if isinstance(given, str) else given
    if not (isinstance(names, list | tuple) and all(name and isinstance(name, str) for name in names)):
        raise InputError(
            f"The images of the context {context} must be same, blank, other, none, a column's name, "
            f"or a list of those, not {given!r:.80}."
        )
    return tuple(names) or (NONE,)


def _checked(context: TemplateContext) -> TemplateContext:
    context.check()
    return context
