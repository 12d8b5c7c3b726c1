"""The tokens of one rollout on which the teacher disagrees most, each with what it would have written."""

import re
from typing import NamedTuple

import numpy as np

from tokenwin.run.colours import FILLS, Coloured, Units
from tokenwin.run.records import STUDENT_PAIR, Pair, Rollout
from tokenwin.run.signal import Signal
from tokenwin.run.top_tokens import Top
from tokenwin.text.arrays import Floats

_LARGEST = 5
_ALTERNATIVES = 3
_BEFORE, _AFTER = 36, 20  # characters


class Alternative(NamedTuple):
    token_id: int
    text: str | None
    probability: float


class Disagreement(NamedTuple):
    position: int
    level: int
    before: str
    text: str
    after: str
    figures: dict[str, float]  # by the heading of their column
    disputed: int  # the position of its token with the largest value, which matters in a split character
    alternatives: list[Alternative]  # at that position. Empty unless the run stores the teacher's top tokens


def disagreements(
    record: Rollout, pair: Pair, signal: Signal, coloured: Coloured, shown: range
) -> list[Disagreement]:
    """The largest among the units that are shown, largest first."""
    units, values, levels = coloured
    order = shown.start + np.argsort(-np.abs(values[shown.start : shown.stop]), kind="stable")
    columns = _columns(record, pair, signal, units) | {signal.word: values}
    largest = [i for i in order[:_LARGEST].tolist() if levels[i] in FILLS]
    sizes, bounds = np.abs(signal.values(record, pair)), [*units.starts.tolist(), record.n_tokens]
    disputed = {i: bounds[i] + int(np.nanargmax(sizes[bounds[i] : bounds[i + 1]])) for i in largest}
    return [
        Disagreement(
            bounds[i],
            int(levels[i]),
            _words_before("".join(units.texts[max(i - _BEFORE - 1, 0) : i])),
            units.texts[i],
            _words_after("".join(units.texts[i + 1 : i + _AFTER + 2])),
            {name: float(column[i]) for name, column in columns.items()},
            disputed[i],
            _alternatives(record, pair, disputed[i]),
        )
        for i in largest
    ]


def _columns(record: Rollout, pair: Pair, signal: Signal, units: Units) -> dict[str, Floats]:
    base, teacher = map(units.sums, signal.compared(record, pair))
    columns = {"student": np.add.reduceat(record.logprob(STUDENT_PAIR), units.starts), "teacher": teacher}
    if signal.control:
        columns["control"] = base
    if signal.loss:
        terms = signal.terms(record, pair)
        columns |= {"loss": units.sums(terms.loss), "push": units.sums(terms.push)}
        if (terms.left_out > 0).any():
            columns["left out"] = np.maximum.reduceat(terms.left_out, units.starts)
    return columns


def _alternatives(record: Rollout, pair: Pair, position: int) -> list[Alternative]:
    if (top := Top.of(record, pair)) is None:
        return []
    known = [] if record.piece_ids is None else record.piece_ids.tolist()
    texts = dict(zip(known, record.piece_texts or (), strict=True))
    ids, logprobs = (rows[position, :_ALTERNATIVES].tolist() for rows in top)
    return [
        Alternative(token_id, texts.get(token_id), float(np.exp(logprob)))
        for token_id, logprob in zip(ids, logprobs, strict=True)
        if np.isfinite(logprob)
    ]


def _words_before(text: str) -> str:
    """Cut at a space, if there is one near the edge."""
    return text if len(text) <= _BEFORE else "..." + re.sub(r"^\S{0,12} ", "", text[-_BEFORE:])


def _words_after(text: str) -> str:
    return text if len(text) <= _AFTER else re.sub(r" \S{0,12}$", "", text[:_AFTER]) + "..."
