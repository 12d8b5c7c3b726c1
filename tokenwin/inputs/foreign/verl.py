"""verl's `rollout_data_dir` and `validation_data_dir`: a JSONL file per step."""

import re
from collections.abc import Iterable
from itertools import groupby

from tokenwin.inputs.foreign.importer import Importer, response_text
from tokenwin.inputs.rows import outcome
from tokenwin.inputs.rows.asked import Asked, from_text
from tokenwin.inputs.rows.columns import Columns
from tokenwin.inputs.rows.row import Row
from tokenwin.text.messages import Message
from tokenwin.text.prompt_text import replies_in

_UID = re.compile(r"(.+)_(\d+)_(\d{1,9})")  # the prompt's id, the rollout, and the output within it


def name_of(row: Row, columns: Columns) -> str | None:
    return "verl" if row.has("input", "output", "score") and (row.has("gts") or row.has("step")) else None


def read(rows: Iterable[Row], importer: Importer) -> None:
    """An agent's episode may be logged as a row for each of its outputs."""
    for _, of_step in groupby(rows, lambda row: (row.path, row.values.get("step"))):
        episodes: dict[object, list[Row]] = {}
        for row in of_step:
            episodes.setdefault(uid.group(1, 2) if (uid := _uid(row)) else row, []).append(row)
        for outputs in episodes.values():
            outputs.sort(key=lambda row: int(uid[3]) if (uid := _uid(row)) else 0)
            if outputs[1:] and (replies := _joined(outputs)):
                _add(outputs[-1], _asked(outputs[0]), replies, importer)
                continue
            for row in outputs:
                if outputs[1:]:
                    row.note(
                        "Where an episode's outputs do not form one continuous chat, they are read as "
                        "separate rollouts."
                    )
                _add(row, _asked(row), None, importer)


def _uid(row: Row) -> re.Match[str] | None:
    return _UID.fullmatch(str(row.values.get("uid")))


def _asked(row: Row) -> Asked:
    return from_text(response_text(row, "input"), as_sent=True)


def _joined(outputs: list[Row]) -> list[Message] | None:
    """Each output as it was written, since a later prompt may have lost its thinking."""
    first = _asked(outputs[0])
    replies: list[Message] = []
    for row in outputs:
        messages, known = _asked(row).messages, len(first.messages)
        between = [Message.of(message) for message in messages[known + len(replies) :]]
        if messages[:known] != first.messages or bool(between) != bool(replies):
            return None
        replies += [*between, *replies_in(response_text(row, "output"), first.thinking_off)]
    return replies


def _add(row: Row, asked: Asked, replies: list[Message] | None, importer: Importer) -> None:
    fields = {"group": (uid := _uid(row)) and uid[1], "reward": outcome.reward(row.take("score"), row)}
    if replies:
        importer.add_chat(row, asked, replies, **fields)
    else:
        importer.add_decoded(row, asked, response_text(row, "output"), **fields)
