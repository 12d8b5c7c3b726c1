"""The completions that TRL's GRPO trainer logs: a Parquet file per step, a column per reward function."""

from pathlib import Path

from tokenwin.inputs.foreign import cells
from tokenwin.inputs.foreign.importer import Importer
from tokenwin.inputs.foreign.logged_prompt import from_text

NAME = "trl"


def recognises(row: cells.Row) -> bool:
    return {"prompt", "completion", "advantage"} <= row.keys() and isinstance(row["completion"], str)


def add(row: cells.Row, where: str, path: Path, importer: Importer) -> None:
    asked = from_text(cells.text(row.pop("prompt", None), "prompt", where), as_sent=True)
    output = cells.text(row.pop("completion", None), "completion", where)
    step = cells.step(row.pop("step", None), where)
    names = _reward_columns(row)
    # As in the trainer, a function that gave no value adds nothing.
    values = [value for name in names if (value := cells.reward(row[name], where)) is not None]
    taken = " + ".join(names)
    if len(names) > 1:
        importer.note(
            f"The reward is the sum {taken}, without the trainer's weights, and counts as right above 0. "
            "Each column is kept in the metadata."
        )
    elif names and names != ["reward"]:
        importer.note(f"The reward is the column {taken}.")
    fields = {"reward": sum(values) if values else None, "reward_reason": taken or None}
    importer.add_decoded(asked, output, row, where, step=step, source=cells.source(row), **fields)


def _reward_columns(row: cells.Row) -> list[str]:
    """The file does not tell reward functions from other numbers that were logged. Their names may."""
    numeric = [
        name
        for name, value in row.items()
        if name != "advantage" and (isinstance(value, float) or value is None or "reward" in name.lower())
    ]
    return ["reward"] if "reward" in row else [n for n in numeric if "reward" in n.lower()] or numeric
