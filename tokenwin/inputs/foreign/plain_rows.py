"""Rows of a prompt and a response, as any script may write them."""

from pathlib import Path

from tokenwin.inputs.foreign import cells, chats
from tokenwin.inputs.foreign.importer import Importer, tool_list
from tokenwin.inputs.foreign.logged_prompt import Asked, from_text
from tokenwin.inputs.foreign.openai_messages import are_messages, normalised
from tokenwin.inputs.tables.spelled import listed

NAME = "rows"

PROMPTS = ("prompt", "messages", "question", "problem", "query", "input")
_RESPONSES = ("response", "completion", "output", "generation", "generated_text", "model_response")


def recognises(row: cells.Row) -> bool:
    prompt = cells.column(row, PROMPTS)
    if prompt is None or cells.column(row, _RESPONSES) is None:
        return False
    if prompt.lower() == "input" and "instruction" in row:  # that input is only a part of the prompt
        return False
    messages = listed(row[prompt])
    last = messages[-1] if are_messages(messages) else None
    return not (chats.recognises(row) and isinstance(last, dict) and last.get("role") == "assistant")


def add(row: cells.Row, where: str, path: Path, importer: Importer) -> None:
    row = cells.without_mongo_types(row)
    prompt, response = (row.pop(cells.column(row, names) or "", None) for names in (PROMPTS, _RESPONSES))
    if are_messages(messages := listed(prompt)):
        asked = Asked(normalised(messages, where))
    else:
        asked = from_text(cells.text(prompt, "prompt", where), as_sent=False)
    fields = cells.common_fields(row, where) | {"tools": tool_list(cells.take(row, "tools"), where)}
    replies = normalised(response, where) if are_messages(response) else []
    if replies and replies[0]["role"] == "assistant":
        importer.add_chat(asked, replies, row, where, **fields | {"finish": fields["finish"] or "stop"})
    else:
        importer.add_decoded(asked, cells.text(response, "response", where), row, where, **fields)
