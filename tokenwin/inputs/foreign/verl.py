"""verl's `rollout_data_dir` and `validation_data_dir`: a JSONL file per step."""

import re
from pathlib import Path

from tokenwin.inputs.foreign import cells
from tokenwin.inputs.foreign.importer import Importer
from tokenwin.inputs.foreign.logged_prompt import from_text

NAME = "verl"


def recognises(row: cells.Row) -> bool:
    return {"input", "output", "score"} <= row.keys() and ("gts" in row or "step" in row)


def add(row: cells.Row, where: str, path: Path, importer: Importer) -> None:
    asked = from_text(cells.text(row.pop("input", None), "input", where), as_sent=True)
    output = cells.text(row.pop("output", None), "output", where)
    fields = {
        "answer": cells.label(row.pop("gts", None)),
        "reward": cells.reward(row.pop("score", None), where),
        "step": cells.step(row.pop("step", None), where),
        "source": cells.source(row),
    }
    uid = re.fullmatch(r"(.+)_\d+_\d+", str(row.get("uid")))  # the prompt's id, the rollout, the output
    importer.add_decoded(asked, output, row, where, group=uid and uid[1], **fields)
