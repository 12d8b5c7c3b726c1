"""The options of a multiple-choice row: shown under letters, of which the label is one."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from string import ascii_uppercase as LETTERS
from typing import Any

from tokenwin.errors import InputError
from tokenwin.inputs.rows.row import Row

# Columns such as option_a, choice1 and A. Two bare letters are more likely a sum's operands.
_COLUMNS = [
    (prefix, names, tuple(prefix + name for name in names[: 2 if prefix else 4]))
    for prefix in ("option", "choice", "")
    for names in ((LETTERS, "0123456789", "123456789") if prefix else (LETTERS,))
]


@dataclass(frozen=True)
class Choices:
    texts: list[Any]
    keys: list[str]  # the row's own names for them, if it has any

    def lines(self) -> str:
        return "\n".join(f"{letter}. {text}" for letter, text in zip(LETTERS, self.texts, strict=False))

    def are_in(self, question: str) -> bool:
        lettered = zip(LETTERS, (re.escape(str(text).strip()) for text in self.texts), strict=False)
        return all(re.search(rf"\b{letter}\W{{1,6}}{text}", question, re.I) for letter, text in lettered)

    def place(self, label: str, is_number: bool, row: Row) -> int | None:
        """Of the option that a label names: by its key, its text or its index from 0."""
        texts = [str(text).strip() for text in self.texts]
        if label.upper() in (keys := self.keys or list(LETTERS[: len(texts)])):
            return keys.index(label.upper())
        by_text = texts.index(label) if label in texts else None
        by_index = int(label) if label.isdecimal() and int(label[:9]) < len(texts) else None
        if by_text is None and by_index is None and label == str(len(texts)):
            raise InputError(
                f"{row.where} has the answer {label} for {label} choices, so its answers seem to count from "
                "1, and an index is read as counting from 0. Give each answer as a letter."
            )
        if by_text is None or by_index in (None, by_text):
            return by_index if by_text is None else by_text
        is_index = bool(row.delimiter) or (is_number and isinstance(self.texts[by_text], str))
        row.note(
            "An answer that is both the text of one choice and the index of another is read as "
            f"{'the index, from 0' if is_index else 'the text'}. If that is wrong, give it as a letter."
        )
        return by_index if is_index else by_text


def choices_of(row: Row) -> Choices | None:
    cell = row.find("choices", "options", "answer_choices")
    value = row.parsed(cell) or _in_columns(row)
    if not value:
        return None
    if isinstance(value, list) and all(isinstance(item, Mapping) for item in value):
        value = {item.get("label", item.get("key")): item.get("text", item.get("value")) for item in value}
    elif isinstance(value, Mapping) and all(isinstance(value.get(key), list) for key in ("label", "text")):
        value = dict(zip(value["label"], value["text"], strict=False))
    keys: list[str] = []
    if isinstance(value, Mapping) and all(re.fullmatch(r"\w", str(key)) for key in value):
        filled = {str(key).upper(): text for key, text in value.items() if text is not None}
        keys, value = list(filled), list(filled.values())
    if isinstance(value, list) and 1 < len(value) <= len(LETTERS) and all(map(_is_plain, value)):
        pairs = zip(LETTERS, map(str, value), strict=False)
        bare = [re.fullmatch(rf"\(?{letter}[).:]\s*(\S.*)", text, re.S) for letter, text in pairs]
        return Choices([found[1] for found in bare if found] if all(bare) else value, keys)
    if cell:
        row.note_unused(cell)
    return None


def _in_columns(row: Row) -> dict[str, Any] | None:
    for prefix, names, first in _COLUMNS:
        if row.has(*first):
            cells = takewhile(bool, (row.find(prefix + name) for name in names))
            return {name: cell.value for name, cell in zip(names, cells, strict=False) if cell}
    return None


def _is_plain(value: Any) -> bool:
    return isinstance(value, str | int | float)
