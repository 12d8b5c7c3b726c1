"""What a row says of its response: the reward, whether it was right, how it ended, and the step."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tokenwin.errors import InputError
from tokenwin.inputs.rows.labels import AS_ASCII, EMPTY_CELLS
from tokenwin.inputs.rows.row import Cell, Row
from tokenwin.run.numbers import finite_or_none
from tokenwin.run.records import json_text

REWARDS = ("reward", "score", "reward_info.reward")
REWARD_PARTS = ("score", "reward", "total", "accuracy", "acc")  # of a reward that is an object
VERDICTS = (
    *("acc", "correct", "is_correct", "correctness", "accuracy", "exact_match", "passed"),
    *("accuracy_reward", "correctness_reward", "reward.acc", "reward.accuracy", "reward.is_correct"),
    "correctness_math_verify",
)
FINISHES = ("finish_reason", "finish", "stop_reason")

_BOOLEANS = {"true": 1, "false": 0}
ENDINGS = {
    **dict.fromkeys(("stop", "eos", "eos_token", "stop_sequence", "end_turn", "completed"), "stop"),
    **dict.fromkeys(("tool_calls", "tool_use", "function_call"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "max_length", "truncated"), "length"),
}


def number(value: Any) -> float | None:
    """None for a null. Raises ValueError or TypeError for what is neither."""
    if isinstance(value, str):
        text = value.strip().translate(AS_ASCII)
        value = None if text in ("", *EMPTY_CELLS) else _BOOLEANS.get(text.lower(), text)
    return None if value is None else finite_or_none(float(value))


def reward(cell: Cell | None, row: Row) -> float | None:
    if cell and isinstance(row.parsed(cell), Mapping):
        has_numbers = any(isinstance(value, int | float) for value in row.parsed(cell).values())
        if (cell := row.find(*(f"{cell.name}.{part}" for part in REWARD_PARTS))) is None and has_numbers:
            row.note(
                f"A reward is an object with none of the keys {', '.join(REWARD_PARTS)}, so it is read as "
                "unknown."
            )
    try:
        return number(cell.value) if cell else None
    except (TypeError, ValueError, OverflowError) as error:
        assert cell
        raise InputError(
            f"{row.where} has the reward {cell.value!r:.60}, which is not a number such as 0.5. Fix it."
        ) from error


def verdict(row: Row, answer: Cell | None) -> float | None:
    """From the column that says whether the response is right, as it does if its values are all 0 or 1."""
    label = row.find("label")  # KTO's, for a desirable response
    for cell in (*row.find_all(*VERDICTS), *([label] if label and is_boolean(label, row) else [])):
        with suppress(TypeError, ValueError, OverflowError):
            if cell != answer:
                return number(cell.value)
    return None


def is_boolean(cell: Cell, row: Row) -> bool:
    return isinstance(cell.value, bool) or (
        bool(row.delimiter) and str(cell.value).strip().lower() in _BOOLEANS
    )


def feedback(row: Row) -> str | None:
    cell = row.find("feedback", "reward.feedback", "metadata.feedback", "extra_info.feedback")
    return None if cell is None else cell.value if isinstance(cell.value, str) else json_text(cell.value)


def finish(value: Any, row: Row) -> str | None:
    named = str(value.get("type") if isinstance(value, Mapping) else value).strip()
    if value and named.lower() not in ENDINGS:
        row.note(f"The finish reason {named!r:.40} is neither a stop nor the length limit, so it is unknown.")
    return ENDINGS.get(named.lower())


def step(row: Row) -> int | None:
    if (cell := row.take("step", "global_step")) is None:
        return None
    digits = str(cell.value).strip().removesuffix(".0")
    if not digits.isdecimal() or len(digits) > 18:
        raise InputError(
            f"{row.where} has the step {cell.value!r:.60}, which is not a whole number, 0 or more. Fix it."
        )
    return int(digits)


def source(row: Row) -> str | None:
    cell = row.find("data_source", "datasource", "source")
    return cell.value if cell and isinstance(cell.value, str) else None
