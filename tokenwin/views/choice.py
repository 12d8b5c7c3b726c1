"""Which pairs, and which tokens of a rollout, a figure shows."""

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from tokenwin.errors import InputError, count
from tokenwin.run.contents import Contents, no_such_pair
from tokenwin.run.records import Entry, Pair
from tokenwin.run.run import Run, check_run

if TYPE_CHECKING:
    import pandas as pd

Names = str | Sequence[str] | None  # of teachers or of contexts. None stands for all


def among(pairs: Sequence[Pair], teacher: Names, context: Names) -> list[Pair]:
    """The pairs that fit, in the order of the names. Every name must be in one of them."""
    teachers, contexts = _listed(teacher, "teacher"), _listed(context, "context")
    found = [
        pair
        for one_teacher in teachers
        for one_context in contexts
        for pair in pairs
        if one_teacher in (None, pair.teacher) and one_context in (None, pair.context)
    ]
    lacking = [Pair(t, contexts[0]) for t in teachers if t and all(pair.teacher != t for pair in found)]
    lacking += [Pair(teachers[0], c) for c in contexts if c and all(pair.context != c for pair in found)]
    if lacking:
        raise InputError(no_such_pair(*lacking[0], pairs))
    return list(dict.fromkeys(found))


def chosen_pairs(contents: Contents, teacher: Names, context: Names) -> list[Pair]:
    """Every pair that fits, and at least one."""
    return among(contents.matching(None, None), teacher, context)


def narrowed(run: Run, teacher: Names, context: Names) -> Run:
    """With only the pairs that fit. The others can still serve as the control of `minus`."""
    check_run(run)
    if teacher is None and context is None:
        return run
    return Run(run.contents.only_pairs(chosen_pairs(run.contents, teacher, context)))


def rows_of(table: "pd.DataFrame", pairs: Sequence[Pair]) -> "pd.DataFrame":
    """The student's own rows, and then those of each pair."""
    own = [(table["teacher"] == pair.teacher) & (table["context"] == pair.context) for pair in pairs]
    return table.iloc[np.concatenate([np.flatnonzero(rows) for rows in (table["teacher"].isna(), *own)])]


def featured_pairs(contents: Contents, teacher: Names, context: Names) -> list[Pair]:
    """For a figure that gives each pair its own panel: the first that fits, unless a list asks for more."""
    pairs = chosen_pairs(contents, teacher, context)
    return pairs[:1] if all(isinstance(names, str | None) for names in (teacher, context)) else pairs


def positions_of(contents: Contents, entry: Entry, start: int | None, end: int | None) -> range:
    """The slice start:end of the whole rollout, less the tokens that `first` and `last` leave out."""
    for name, value in (("start", start), ("end", end)):
        if not isinstance(value, Integral | None):
            raise InputError(f"The {name} must be a token's position, a whole number, not {value!r}.")
    asked, kept = range(entry.n_tokens)[start:end], range(entry.n_tokens)[contents.span(entry)]
    positions = range(max(asked.start, kept.start), min(asked.stop, kept.stop))
    if not positions and (start, end) != (None, None):
        view = f", of which this view keeps {kept.start} to {kept.stop - 1}" if contents.windows else ""
        stop = "the end" if end is None else end
        raise InputError(
            f"Rollout {entry.rollout} has no tokens from {start or 0} to {stop}. "
            f"It has {count(entry.n_tokens, 'token')}{view}. Choose another start or end."
        )
    return positions


def _listed(names: Names, kind: str) -> Sequence[str | None]:
    if names is None or isinstance(names, str):
        return [names or None]
    listed = list(names) if hasattr(names, "__iter__") else []
    if not listed or not all(isinstance(name, str) and name for name in listed):
        raise InputError(f"The {kind} must be a name or a list of names, not {names!r}.")
    return listed
