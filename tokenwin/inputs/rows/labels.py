"""A problem's label and reference solution, from the many ways in which they are written down."""

import re
from collections.abc import Mapping
from typing import Any

from tokenwin.errors import InputError
from tokenwin.inputs.rows.row import Row
from tokenwin.inputs.tables.cells import parsed_cell
from tokenwin.run.records import json_text
from tokenwin.text.answers import boxes, number_label

# JSON and Python read the \f of \frac, the \b of \boxed and the \t of \times as control characters.
_LOST_BACKSLASH = re.compile(
    r"[\a\b\f\v][a-z]+|(?<![\n\t])\t(?:imes|heta|ext\w*\{|frac|riangle|an\b|au\b)|\r(?:ight|ho\b|angle)|\n(?:eq\b|abla)"
)
_ONLY_MARKED = re.compile(r"\W{0,20}(?:(?:boxed|fbox)\s*\{\0\}|answer>\s*\0\s*</answer>|####\s*\0)\W{0,20}")
_FLOAT = re.compile(r"-?(?:\d{1,20}\.0+|\d(?:\.\d{1,20})?[eE][-+]\d\d)")
# The typographic minus and full-width digits. NFKC would also turn a square into a plain 2.
AS_ASCII = {0x2212: "-", 0xFF0E: "."} | {0xFF10 + digit: str(digit) for digit in range(10)}
EMPTY_CELLS = ("nan", "NaN", "null", "NULL", "NA", "N/A", "n/a", "#N/A", "<NA>", "\\N")


def label(value: Any, row: Row) -> str | None:
    """As text. A list or an object is kept as JSON, for a reward function to read."""
    # ["7"] is a list, but the interval [0, 1] is not, nor is [7] unless a CSV has made it text.
    if isinstance(value, str) and re.match(r"\s*\[" if row.delimiter else r"""\s*\[\s*['"]""", value):
        items = parsed_cell(value, row.where)
        value = items if isinstance(items, list) and len(items) == 1 and _is_single(items[0]) else value
    if isinstance(value, list | tuple) and len(value) == 1 and _is_single(value[0]):
        value = value[0]
    if not _is_single(value):
        if not isinstance(value, Mapping) and all(map(_is_single, value)):
            row.note(
                "An answer with several values is kept as one list. To accept any one of them, grade with "
                "your own --reward."
            )
        return json_text(value)
    if value is None or isinstance(value, float):
        return number_label(value) if value is not None and abs(value) < float("inf") else None
    if (fault := lost_backslash(str(value))) and not final_label(str(value)):
        raise InputError(f"{row.where} has an answer with {fault}")
    text = str(value).strip().translate(AS_ASCII)
    return (_from_csv(text, row) if row.delimiter else text) or None


def lost_backslash(text: str) -> str | None:
    if (found := _LOST_BACKSLASH.search(text)) is None:
        return None
    command = "\\" + "abtnvfr"[ord(found[0][0]) - 7] + found[0][1:].rstrip("{")
    return f"a control character where {command} was typed with one backslash. In JSON, write \\{command}."


def split_working(answer: str | None, solution: str | None) -> tuple[str | None, str | None]:
    """Either column may hold a worked solution that ends in the label, or only the label."""
    if (text := answer or solution) and (final := final_label(text)):
        answer, solution = final, solution or text
    elif solution and not answer and _is_bare_label(solution.strip()):
        return solution.strip(), solution
    if solution and answer:
        marked = solution.strip().replace(final_label(solution) or answer, "\0", 1)
        solution = None if marked == "\0" or _ONLY_MARKED.fullmatch(marked) else solution
    return answer, solution


def final_label(text: str) -> str | None:
    """What ends a worked answer: GSM8K's "####" on the last line, answer tags, or the last box."""
    _, marker, marked = text.strip().rpartition("\n")[2].rpartition("####")
    if not marker and text.rstrip().endswith("</answer>"):
        _, marker, marked = text.rstrip().removesuffix("</answer>").rpartition("<answer>")
    data = (marked if marker else text).encode(errors="replace")
    if spans := boxes(data):
        return data[slice(*spans[-1])].decode().strip(" \n")
    return marked.strip(" \n") if marker else None


def _is_bare_label(text: str) -> bool:
    """A choice's letter, yes or no, or a short formula with no working in it."""
    formula = re.sub(r"\\(?:text|math|begin|end)\w*\{[^{}]*\}|\\[A-Za-z]+|^\W?[A-Za-z]\s*=", " ", text)
    is_formula = (
        len(text) <= 200 and re.search(r"[\d\\]", text) and not re.search(r"[^\W\d_]{3}|[\n=]", formula)
    )
    return bool(is_formula or re.fullmatch(r"\(?[A-J]\)?|(?i:yes|no|true|false)", text))


def _is_single(value: Any) -> bool:
    return not isinstance(value, list | tuple | Mapping)


def _from_csv(text: str, row: Row) -> str | None:
    """What a number or a null was before it became a cell's text."""
    if re.fullmatch(r"-?\d+(?:\.\d{3})*,\d+", text):
        has_thousands = re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text)
        if row.delimiter == ";" and not has_thousands:
            raise InputError(
                f"{row.where} has the answer {text}, which among semicolons may have a decimal comma. Write "
                f"{text.replace('.', '').replace(',', '.')} for one number, or put a space after the comma."
            )
        if row.delimiter == ";" or not has_thousands:
            row.note("A comma in an answer is not read as a decimal comma. If it is one, write a point.")
    if re.fullmatch(r"\([\d.]+\)|[\d.]+-", text):
        row.note("An answer like (4) or 4- is not read as negative. If it is, write -4.")
    return None if text in EMPTY_CELLS else number_label(text) if _FLOAT.fullmatch(text) else text
