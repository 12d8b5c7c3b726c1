"""Read what two evaluation harnesses save: Qwen2.5-Math's `--save_outputs`, lm-eval's `--log_samples`."""

import re
from collections.abc import Iterable

from tokenwin.errors import InputError
from tokenwin.inputs.foreign import plain_rows
from tokenwin.inputs.foreign.importer import Importer, response_text
from tokenwin.inputs.rows.columns import Columns
from tokenwin.inputs.rows.row import Cell, Row


def name_of(row: Row, columns: Columns) -> str | None:
    if isinstance(row.values.get("code"), list) and (
        row.has("question", "gt") or row.has("question", "pred")
    ):
        return "qwen2.5-math"
    return "lm-eval" if row.has("doc", "arguments", "resps") else None


def read(rows: Iterable[Row], importer: Importer) -> None:
    seen = set()
    for row in rows:
        if not row.has("resps"):
            _add_qwen(row, importer)
        elif (key := repr([row.path, *map(row.values.get, ("doc_id", "arguments", "resps"))])) in seen:
            row.note(
                "lm-eval logs each response once for each of its filters. The first filter's grade is kept."
            )
        else:
            seen.add(key)
            _add_lm_eval(row, importer)


def _add_qwen(row: Row, importer: Importer) -> None:
    # Under such a prompt no code was run, so an ```output block is the model's own invention.
    if row.path and re.search(r"(?<![a-z])cot(?![a-z])", row.path.name.lower()):
        importer.facts["inline_tools"] = False
    # Its own label and solution come before those that it copied from the data set.
    own = {name: row.values.get(its) for name, its in (("answer", "gt"), ("solution", "gt_cot"))}
    row = row.holding({**row.values, **{name: value for name, value in own.items() if value is not None}})
    for sample in plain_rows.samples(row, Cell("code", row.values.get("code"))):
        asked, response = importer.columns.asked(sample), response_text(sample, "code")
        sample.drop("gt", "gt_cot")
        importer.add(sample, asked, group=row.where, response=response)


def _add_lm_eval(row: Row, importer: Importer) -> None:
    prompt, settings = (row.find(f"arguments.gen_args_0.arg_{i}", f"arguments.0.{i}") for i in (0, 1))
    if not (prompt and (replies := row.find("resps.0")) and settings and isinstance(settings.value, dict)):
        raise InputError(
            f"{row.where} comes from an lm-eval task that generates no text, such as multiple choice by "
            "log-probs. Use the log of a generative task."
        )
    # With repeats, a metric is of the responses together.
    together = row.values.get("metrics") or () if replies.value[1:] else ()
    kept = {name: value for name, value in row.values.items() if name not in together}
    sent = prompt.value[0] if isinstance(prompt.value, list) else prompt.value  # a chat is a list of its JSON
    for response in replies.value:
        sample = row.holding(kept | {"prompt": sent, "resps": response})
        plain_rows.add(sample, "resps", importer.columns.asked(sample, as_sent=True), importer)
