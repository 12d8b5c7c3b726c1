"""Rows of a prompt and one or more responses, or of a whole chat, as any script may write them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tokenwin.errors import InputError
from tokenwin.inputs.foreign.importer import Importer, response_text
from tokenwin.inputs.rows import outcome
from tokenwin.inputs.rows.asked import Asked, from_chat
from tokenwin.inputs.rows.columns import CHATS, PROMPTS, RESPONSES, Columns, chat_cells
from tokenwin.inputs.rows.messages import chat_in
from tokenwin.inputs.rows.row import Cell, Row
from tokenwin.inputs.tables.cells import is_chat
from tokenwin.text.messages import Message

_SINGULAR = {"rewards": "reward", "scores": "score", "finish_reasons": "finish_reason"}
_PER_SAMPLE = (*outcome.REWARDS, *outcome.VERDICTS, *outcome.FINISHES, "feedback", "pred", "report")
_MONGO = {"$oid": str, "$uuid": str, "$numberInt": int, "$numberLong": int}
_MONGO |= {"$numberDouble": float, "$numberDecimal": float}


def name_of(row: Row, columns: Columns) -> str | None:
    if (cell := _response_cell(row, columns)) is None:
        return None
    return "chat" if _is_whole_chat(cell, row, columns) else "rows"


def read(rows: Iterable[Row], importer: Importer) -> None:
    for row in rows:
        row = row.holding(_without_mongo_types(row.values))
        if (cell := _response_cell(row, importer.columns)) is None:
            raise InputError(
                f"{row.where} has no response. Its columns are: {', '.join(map(str, row.values)):.300}. "
                "Fix or remove it, or name the right column with --response-key."
            )
        if _is_whole_chat(cell, row, importer.columns):
            _add_chat(row, cell, importer)
            continue
        for sample in samples(row, cell):
            add(sample, cell.name, importer.columns.asked(sample), importer)
    if not importer.records:
        raise InputError(
            f"{importer.title} is not a tokenwin run. It seems to be a problem set, since it holds no reply. "
            f"To sample from it: tokenwin score --dataset {importer.title}"
        )


def add(row: Row, response: str, asked: Asked, importer: Importer, **fields: Any) -> None:
    """The column `response` holds text, or the model's messages."""
    cell = row.find(response)
    replies = _messages(cell, row) if cell else []
    if cell and replies and replies[0].role == "assistant":
        row.drop(cell.name)
        importer.add_chat(row, asked, replies, **{"finish": _finish(row, replies)} | fields)
    else:
        importer.add_decoded(row, asked, response_text(row, response), **fields)


def samples(row: Row, cell: Cell) -> Iterator[Row]:
    """A row for each response, where the row lists several, with that one's reward and finish."""
    # Text that spells a list is one response, unless a CSV has it in a column such as responses.
    listed = row.parsed(cell) if row.delimiter and cell.name.endswith("s") else cell.value
    if not isinstance(listed, list) or is_chat(listed):
        yield row
        return
    cells = row.find_all(*_PER_SAMPLE, *_SINGULAR)
    lists = {other.name: values for other in cells if isinstance(values := row.parsed(other), list)}
    for name, values in lists.items():
        if len(values) != len(listed):
            raise InputError(f"{row.where} does not list one '{name}' for each sample. Fix or remove it.")
    for name, values in row.values.items():  # such as log-probs, which no sample should hold for all
        if (
            isinstance(values, list)
            and len(values) == len(listed)
            and all(isinstance(v, list) for v in values)
        ):
            lists[name] = values
    if not listed:
        row.note("Problems with no reply are left out.")
    for i, response in enumerate(listed):
        own = {_SINGULAR.get(name.lower(), name): values[i] for name, values in lists.items()}
        yield row.holding({**row.values, **own, cell.name: response})


def _response_cell(row: Row, columns: Columns) -> Cell | None:
    if named := columns.keys.names("response"):
        return row.find(*named) or row.find(*named, even_empty=True)
    chats = [
        cell
        for cell in chat_cells(row)
        if cell.name.lower() in CHATS or (cell.name.lower() not in PROMPTS and _has_reply(cell, row))
    ]
    prompt, response = columns.prompt_cell(row), row.find(*RESPONSES) or row.find(*RESPONSES, even_empty=True)
    if response and (prompt or columns.keys.template or not chats):
        last = _messages(prompt, row)[-1] if prompt and prompt in chats else None
        taken = prompt if prompt and last and last.role == "assistant" else response
        for other in row.find_all(*RESPONSES):
            if other != taken and not (last and taken is prompt and str(other.value).strip() in last.text):
                row.note(
                    f"The response is read from {taken.name!r}, not {other.name!r}. To choose the column, "
                    "give --response-key."
                )
        return taken
    if len(chats) > 1 and not row.find(*CHATS):
        raise InputError(
            f"{row.where} has several chats: {', '.join(cell.name for cell in chats)}. "
            "Choose one with --response-key."
        )
    empty = [cell for cell in row.find_all(*CHATS, even_empty=True) if cell.value in ([], "[]")]
    return next((cell for cell in (row.find(*CHATS), *chats, *empty) if cell in chats + empty), None)


def _messages(cell: Cell, row: Row) -> list[Message]:
    """A response that is text stays text, even if it spells a chat, unless a CSV has made it text."""
    if isinstance(cell.value, str) and cell.name.lower() in RESPONSES:
        is_reply = row.delimiter and re.match(
            r"""\[\{.*?['"]role['"]: ['"]assistant""", cell.value, re.DOTALL
        )
        return (chat_in(cell.value, row.where) or []) if is_reply else []
    return chat_in([cell.value] if is_chat([cell.value]) else cell.value, row.where) or []


def _has_reply(cell: Cell, row: Row) -> bool:
    speakers = (m.get("role", m.get("from")) for m in row.parsed(cell) if isinstance(m, Mapping))
    return any(str(speaker).lower() in ("assistant", "gpt", "model") for speaker in speakers)


def _is_whole_chat(cell: Cell, row: Row, columns: Columns) -> bool:
    """And not only the replies to a prompt in another column."""
    if not (messages := _messages(cell, row)):
        return cell.name.lower() in CHATS and not columns.keys.response
    return columns.prompt_cell(row) in (None, cell) or messages[0].role != "assistant"


def _add_chat(row: Row, cell: Cell, importer: Importer) -> None:
    messages = _messages(cell, row)
    roles = [message.role for message in messages]
    replies = [i for i, role in enumerate(roles) if role == "assistant"]
    if not replies:
        return row.note("Chats with no assistant message are left out.")
    if replies[1:] and "user" not in roles[: replies[0]] and roles[replies[0] + 1] == "user":
        row.note("An assistant's greeting before the user's first message is read as part of the prompt.")
        replies = replies[1:]
    if not replies[0]:
        return row.note("Chats with nothing before the assistant's reply are left out.")
    row.drop(cell.name)
    asked = importer.columns.with_system(from_chat(messages[: replies[0]]), row)
    return importer.add_chat(row, asked, messages[replies[0] :], finish=_finish(row, messages))


def _finish(row: Row, messages: list[Message]) -> str | None:
    """A chat that does not say has stopped, unless its last reply is thinking and nothing else."""
    last = next(message for message in reversed(messages) if message.role == "assistant")
    cell = row.find(*outcome.FINISHES)
    if named := cell.value if cell else last.extras.get("finish_reason"):
        return outcome.finish(named, row)
    return None if last.thinking and not (last.text or last.calls) else "stop"


def _without_mongo_types(value: Any) -> Any:
    """mongoexport wraps ids, dates and numbers: {"$numberLong": "7"} is 7."""
    if isinstance(value, list):
        return [_without_mongo_types(item) for item in value]
    if not isinstance(value, dict):
        return value
    if len(value) == 1:
        ((key, inner),) = value.items()
        if key == "$date":
            return _without_mongo_types(inner)
        if key in _MONGO and isinstance(inner, str):
            return _MONGO[key](inner)
    return {key: _without_mongo_types(inner) for key, inner in value.items()}
