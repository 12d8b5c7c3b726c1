"""The options of a multiple-choice row: how they are shown, and which letter is the answer."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from string import ascii_uppercase as LETTERS
from typing import Any

from tokenwin.errors import InputError
from tokenwin.inputs.rows.row import Cell, Row

INDEXES = ("answer_idx", "answer_index", "cop")  # columns that never hold a choice's text
# Columns such as option_a, choice1, answerA and A, by the first few of each kind.
_COLUMNS = [
    (prefix, names, tuple(prefix + name for name in names[: 2 if prefix else 4]))
    for prefix in ("option", "choice", "answer", "op", "")
    for names in ((LETTERS, "0123456789", "123456789") if prefix in ("option", "choice") else (LETTERS,))
]
_LETTERED = re.compile(r"(?<![\w\\])([AB]) ?[).:\]-]")


@dataclass(frozen=True)
class Choices:
    texts: list[Any]
    keys: list[str]  # the row's own names for them, if it has any

    def lines(self) -> str:
        return "\n".join(f"{letter}. {text}" for letter, text in zip(LETTERS, self.texts, strict=False))

    def are_in(self, question: str) -> bool:
        lettered = zip(LETTERS, (re.escape(str(text).strip()) for text in self.texts), strict=False)
        return all(re.search(rf"\b{letter}\W{{1,6}}{text}", question, re.I) for letter, text in lettered)

    def label(self, answer: str | None, given: Cell | None, question: str, row: Row) -> str | None:
        """The answer's letter, or its text where the question shows no letters."""
        has_letters = self.are_in(question) or {*_LETTERED.findall(question)} == {"A", "B"}
        if not (has_letters or all(str(text) in question for text in self.texts)):
            row.note(
                "The prompt does not show the row's choices. To add them, build the question with "
                "--prompt-template."
            )
        if answer is None or (place := self._place(answer, given, row)) is None:
            return answer
        return LETTERS[place] if has_letters else str(self.texts[place])

    def _place(self, label: str, given: Cell | None, row: Row) -> int | None:
        """Of the option that a label names: by its key, its text or its index from 0."""
        texts = [str(text).strip() for text in self.texts]
        by_text = texts.index(label) if label in texts and not (given and given.name in INDEXES) else None
        if label.upper() in (keys := self.keys or list(LETTERS[: len(texts)])):
            if by_text not in (None, by_key := keys.index(label.upper())):
                row.note("An answer that is one choice's letter and another's text is read as the letter.")
            return by_key
        by_index = int(label) if label.isdecimal() and int(label[:9]) < len(texts) else None
        from_1 = keys[0] == "1"
        if by_text is None and label == ("0" if from_1 else str(len(texts))):
            raise InputError(
                f"{row.where} has the answer {label} for {len(texts)} choices, which are read as counting "
                f"from {from_1:d}. Give each answer as a letter."
            )
        if by_text is None or by_index in (None, by_text):
            return by_index if by_text is None else by_text
        is_number = bool(given and isinstance(given.value, int | float))
        is_index = bool(row.delimiter) or (is_number and isinstance(self.texts[by_text], str))
        row.note(
            "An answer that is both the text of one choice and the index of another is read as "
            f"{'the index, from 0' if is_index else 'the text'}. If that is wrong, give it as a letter."
        )
        return by_index if is_index else by_text


def choices_of(row: Row) -> Choices | None:
    cell = row.find("choices", "options", "answer_choices", "endings")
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
        if row.has(*first) and (prefix or "A" in row.values):  # a, b, c and d may be operands
            cells = takewhile(bool, (row.find(prefix + name) for name in names))
            return {name: cell.value for name, cell in zip(names, cells, strict=False) if cell}
    return None


def _is_plain(value: Any) -> bool:
    return isinstance(value, str | int | float)
