"""The output of Qwen2.5-Math's evaluation: a row per problem, with a list of replies."""

import re
from pathlib import Path

from tokenwin.errors import InputError
from tokenwin.inputs.foreign import cells
from tokenwin.inputs.foreign.importer import Importer
from tokenwin.inputs.foreign.logged_prompt import question

NAME = "qwen2.5-math"

_PER_SAMPLE = ("score", "pred", "report")


def recognises(row: cells.Row) -> bool:
    return "question" in row and isinstance(row.get("code"), list) and ("gt" in row or "pred" in row)


def add(row: cells.Row, where: str, path: Path, importer: Importer) -> None:
    # Under such a prompt no code was run, so an ```output block is the model's own invention.
    if re.search(r"(?<![a-z])cot(?![a-z])", path.name.lower()):
        importer.facts["inline_tools"] = False
    asked = question(cells.text(row.pop("question", None), "question", where))
    replies = row.pop("code", None)
    lists = {name: values for name in _PER_SAMPLE if (values := row.pop(name, None)) is not None}
    for name, values in {"code": replies, **lists}.items():
        if not isinstance(values, list) or len(values) != len(replies):
            raise InputError(f"{where} does not list one '{name}' for each sample. Mend or remove it.")
    if not replies:
        importer.note("Problems with no reply are left out.", where)
    answer = cells.label(cells.take(row, "gt", "answer"))
    solution = cells.label(cells.take(row, "gt_cot", "solution"))
    for i, reply in enumerate(replies):
        own = {name: values[i] for name, values in lists.items()}
        reward = cells.reward(own.pop("score", None), where)
        response = cells.text(reply, "reply", where)
        importer.add(
            asked, row | own, group=where, response=response, reward=reward, answer=answer, solution=solution
        )
