"""The values in another tool's rows, whether JSON, Parquet or CSV gave them their types."""

from collections.abc import Collection
from typing import Any

from tokenwin.errors import InputError
from tokenwin.inputs.media import MEDIA_COLUMNS, not_text
from tokenwin.inputs.tables.spelled import listed
from tokenwin.run.records import finite_or_none, json_text
from tokenwin.text.answers import number_label

Row = dict[str, Any]

_FINISHES = {
    **dict.fromkeys(("stop", "eos", "tool_calls", "function_call", "end_turn", "completed"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "truncated"), "length"),
}
_MONGO = {"$oid": str, "$uuid": str, "$numberInt": int, "$numberLong": int}
_MONGO |= {"$numberDouble": float, "$numberDecimal": float}


def column(row: Row, names: Collection[str]) -> str | None:
    """The first of these that the row has, in any letter case."""
    spelled = {str(key).lower(): key for key in row}
    return next((spelled[name] for name in names if name in spelled), None)


def take(row: Row, *names: str) -> Any:
    """Removes it, so that what is left of the row is its metadata."""
    for name in names:
        key = column(row, [name])
        if key is not None and (value := row.pop(key)) is not None:
            return value
    return None


def text(value: Any, name: str, where: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{where} has no text as its {name}, but {value!r:.60}. Mend or remove it.")
    return value


def label(value: Any) -> str | None:
    if isinstance(value, list) and len(value) == 1:
        return label(value[0])
    if isinstance(value, float):
        return None if finite_or_none(value) is None else number_label(value)
    if value is None or value == "":
        return None
    return value if isinstance(value, str) else json_text(value)


def reward(value: Any, where: str) -> float | None:
    if value is None or value == "":
        return None
    try:
        return finite_or_none(float({"true": 1, "false": 0}.get(str(value).lower(), value)))
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{where} has the reward {value!r:.60}, which is not a number. Mend it.") from error


def step(value: Any, where: str) -> int | None:
    if value is None or value == "":
        return None
    digits = str(value).removesuffix(".0")
    if not digits.isdecimal() or len(digits) > 18:
        raise InputError(f"{where} has the step {value!r:.60}, which is not a whole number from 0. Mend it.")
    return int(digits)


def finish(value: Any) -> str | None:
    return _FINISHES.get(str(value.get("type") if isinstance(value, dict) else value).lower())


def source(row: Row) -> str | None:
    key = column(row, ("data_source", "datasource", "source"))
    return row[key] or None if key and isinstance(row[key], str) else None


def refuse_media(row: Row, where: str) -> None:
    for name, value in row.items():
        if str(name).lower() in MEDIA_COLUMNS and listed(value):
            raise not_text(f"images, video or sound, in {name!r}", where)


def common_fields(row: Row, where: str) -> dict[str, Any]:
    """Takes out the columns that plain rows and chats may have beside their text."""
    ended = column(row, ("finish_reason", "finish", "stop_reason"))
    return {
        "reward": reward(take(row, "reward", "score"), where),
        "answer": label(take(row, "answer", "label", "ground_truth", "gt")),
        "solution": label(take(row, "solution")),
        "step": step(take(row, "step", "global_step"), where),
        "finish": finish(row[ended]) if ended else None,
        "source": source(row),
    }


def without_mongo_types(value: Any) -> Any:
    """mongoexport wraps ids, dates and numbers: {"$numberLong": "7"} is 7."""
    if isinstance(value, list):
        return [without_mongo_types(item) for item in value]
    if not isinstance(value, dict):
        return value
    if len(value) == 1:
        ((key, inner),) = value.items()
        if key == "$date":
            return without_mongo_types(inner)
        if key in _MONGO and isinstance(inner, str):
            return _MONGO[key](inner)
    return {key: without_mongo_types(inner) for key, inner in value.items()}
