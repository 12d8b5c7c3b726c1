"""The completions that TRL's GRPO trainer logs: a Parquet file per step, a column per reward function."""

import re
from collections.abc import Iterable
from itertools import groupby, pairwise, takewhile
from typing import Any

from tokenwin.inputs.foreign import plain_rows
from tokenwin.inputs.foreign.importer import Importer
from tokenwin.inputs.rows import outcome
from tokenwin.inputs.rows.columns import Columns
from tokenwin.inputs.rows.row import Row

_OWN = ("step", "prompt", "completion")


def name_of(row: Row, columns: Columns) -> str | None:
    return "trl" if row.has("prompt", "completion", "advantage") else None


def read(logged: Iterable[Row], importer: Importer) -> None:
    rows = list(logged)
    names = _reward_columns(rows)
    if len(names) > 1:
        importer.notes.add(
            f"The reward is the sum {' + '.join(names)}, without the trainer's weights. "
            "Each column is kept in the metadata."
        )
    elif names and names != ["reward"]:
        importer.notes.add(f"The reward is the column {names[0]}.")
    previous = None
    for path, of_file in groupby(rows, lambda row: row.path):
        if (texts := [(r.values.get("prompt"), r.values.get("completion")) for r in of_file]) == previous:
            importer.notes.add(
                "Several steps shared a batch of completions, so its rows are repeated. All are kept.",
                str(path),
            )
        previous = texts
    for row in rows:
        plain_rows.add(
            *(row, "completion", importer.columns.asked(row, as_sent=True), importer),
            finish=None,  # a completion that was cut looks like any other
            reward=_total(row, names),
            reward_reason=" + ".join(names) or None,
            metadata={name: value for name, value in row.values.items() if name not in _OWN},
        )


def _total(row: Row, names: list[str]) -> float | None:
    """As in the trainer, a function that gave no value adds nothing."""
    values = [value for name in names if (value := outcome.reward(row.find(name), row)) is not None]
    return sum(values) if values else None


def _reward_columns(rows: list[Row]) -> list[str]:
    """Reward functions come first, then whatever else was logged. The advantages show where they end."""
    if rows[0].has("reward"):
        return ["reward"]
    names = [name for name in rows[0].values if name not in (*_OWN, "advantage", "answer", "solution")]
    floats = [name for name in names if all(_is_float(row.values.get(name), name, row) for row in rows)]
    named = [name for name in floats if "reward" in name.lower()]
    leading = list(takewhile(floats.__contains__, (n for n in rows[0].values if n not in _OWN))) or floats
    while leading[1:] and leading[-1] not in named and _is_of_prompt(rows, leading[-1]):
        leading.pop()
    options = [list(dict.fromkeys(leading[:n] + named)) for n in range(len(leading), 0, -1)]
    return min(options, key=lambda option: _misranked(rows, option), default=[])


def _is_float(value: Any, name: str, row: Row) -> bool:
    if row.delimiter:
        return re.fullmatch(r"\s*(-?\d+(\.\d*)?(e-?\d+)?)?\s*", value) is not None
    return value is None or isinstance(value, float) or (isinstance(value, int) and "reward" in name.lower())


def _is_of_prompt(rows: list[Row], name: str) -> bool:
    """As a difficulty is: the same for all samples of a prompt, and unlike a reward that all of them earn."""
    values = {_total(row, [name]) or 0 for row in rows}
    is_usual = values <= {0, 1} or (len(values) == 1 and abs(max(values)) <= 1)
    return not is_usual and all(
        _total(one, [name]) == _total(other, [name]) for one, other in _neighbours(rows)
    )


def _misranked(rows: list[Row], names: list[str]) -> int:
    """How many neighbouring samples of a prompt this reward ranks otherwise than their advantages do."""
    return sum(_order(*pair, names) != _order(*pair, ["advantage"]) for pair in _neighbours(rows))


def _neighbours(rows: list[Row]) -> list[tuple[Row, Row]]:
    asked = [(row.values.get("step"), row.values.get("prompt")) for row in rows]
    return [pair for pair, (one, other) in zip(pairwise(rows), pairwise(asked), strict=True) if one == other]


def _order(one: Row, other: Row, names: list[str]) -> int:
    gap = (_total(one, names) or 0) - (_total(other, names) or 0)
    return (gap > 1e-6) - (gap < -1e-6)
