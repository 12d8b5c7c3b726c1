"""Chat transcripts in OpenAI's message format, also as mongoexport writes them."""

from pathlib import Path

from tokenwin.inputs.foreign import cells
from tokenwin.inputs.foreign.importer import Importer, tool_list
from tokenwin.inputs.foreign.logged_prompt import Asked
from tokenwin.inputs.foreign.openai_messages import are_messages, normalised
from tokenwin.inputs.tables.spelled import listed
from tokenwin.text.messages import MessageDict

NAME = "chat"

_COLUMNS = ("messages", "conversation", "conversations", "trajectory", "transcript")


def recognises(row: cells.Row) -> bool:
    key = cells.column(row, _COLUMNS)
    return key is not None and are_messages(listed(row[key]))


def add(row: cells.Row, where: str, path: Path, importer: Importer) -> None:
    row = cells.without_mongo_types(row)
    messages = normalised(listed(cells.take(row, *_COLUMNS)), where)
    replies = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
    if not replies:
        return importer.note("Chats with no message of the assistant are left out.", where)
    if replies[1:] and _is_greeting(messages, replies[0]):
        importer.note("An assistant's greeting before the user's first message is part of the prompt.", where)
        replies = replies[1:]
    if not replies[0]:
        return importer.note("Chats with nothing before the assistant's reply are left out.", where)
    fields = cells.common_fields(row, where)
    finish = fields["finish"] or cells.finish(messages[replies[-1]].get("finish_reason"))
    fields |= {"finish": finish or "stop", "tools": tool_list(cells.take(row, "tools"), where)}
    return importer.add_chat(Asked(messages[: replies[0]]), messages[replies[0] :], row, where, **fields)


def _is_greeting(messages: list[MessageDict], first_reply: int) -> bool:
    asked = any(message["role"] == "user" for message in messages[:first_reply])
    return not asked and messages[first_reply + 1]["role"] == "user"
