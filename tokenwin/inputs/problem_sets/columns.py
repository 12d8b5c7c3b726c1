"""Find the prompt, the answer and the solution among the columns of a row."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tokenwin.errors import InputError
from tokenwin.inputs.media import MEDIA_COLUMNS
from tokenwin.inputs.problem_sets import problem_parts as parts
from tokenwin.inputs.tables.csv_rows import Cells
from tokenwin.inputs.tables.rows import PROMPT_COLUMNS
from tokenwin.inputs.tables.spelled import structure
from tokenwin.run.problem import Problem

Keys = Mapping[str, str | None]  # what the user named, for "input", "answer" and "solution"

_USUAL = {
    "input": PROMPT_COLUMNS,
    "answer": ("label", "answer", "reward_model.ground_truth", "ground_truth", "final_answer"),
    "solution": (
        "solution",
        "reference_solution",
        "ground_truth_solution",
        "deepseek_solution",
        "metadata.reference_solution",
        "metadata.solution",
        "extra_info.solution",
        "extra_info.answer",
    ),
}


class Columns:
    """Makes problems of the rows of one data set, and remembers which columns it took."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._wanted = {
            role: [name.strip() for name in key.split(",")] if (key := keys.get(role)) else _USUAL[role]
            for role in _USUAL
        }
        self.seen: dict[str, None] = {}
        self.taken: dict[str, dict[str, None]] = {role: {} for role in (*_USUAL, "tools")}
        self.doubts: dict[str, str] = {}  # what needs care, and the first place where it does

    @property
    def header(self) -> set[str]:
        """Names by which a row is recognised."""
        names = [name.lower() for name in self._wanted["input"]]
        return {*PROMPT_COLUMNS, *names, *(name.partition(".")[0] for name in names)}

    def problem(self, where: str, row: Any) -> Problem:
        if isinstance(row, Problem):
            return replace(
                row, messages=parts.messages(row.messages, where), answer=parts.label(row.answer, where)
            )
        if isinstance(row, list) and row and isinstance(row[0], Mapping) and "role" in row[0]:
            row = {"messages": row}
        if not isinstance(row, Mapping):
            raise InputError(
                f'{where} is not an object with columns, such as {{"question": "What is 2 + 2?"}}.'
            )
        self.seen.update(dict.fromkeys(map(str, row)))
        cells = _Lookup(row, where)
        if media := cells.first(MEDIA_COLUMNS):
            raise InputError(
                f"{where} has images, video or sound, in {media[0]!r}. Only text can be scored: "
                "remove such rows."
            )
        found = {role: hit for role, names in self._wanted.items() if (hit := cells.first(names))}
        self._check_prompt(found, cells)
        answer, solution = self._answer_and_solution(found, row, where)
        if tools := cells.first(("tools", "metadata.tools")):
            found["tools"] = tools[0], parts.tools(tools[1], where)
        for role, (column, _) in found.items():
            self.taken[role][column] = None
        metadata = _metadata(row, {column for column, _ in found.values()}, where)
        messages = parts.messages(found["input"][1], where)
        return Problem(messages, answer, solution, metadata, found["tools"][1] if tools else None)

    def _check_prompt(self, found: Mapping[str, tuple[str, Any]], cells: "_Lookup") -> None:
        where, row = cells.where, cells.row
        if "input" not in found:
            raise InputError(
                f"{where} has no prompt: it is empty, or not in {', '.join(self._wanted['input'])}. "
                f"Its columns are: {', '.join(map(str, row))[:500] or 'none'}. "
                "Name the right one with --input-key."
            )
        if self._keys.get("input"):
            return
        column, prompt = found["input"]
        if column.lower() == "input" and cells.first(["instruction"]):
            raise InputError(
                f"{where} has both 'instruction' and 'input', and either may be only half of the prompt. "
                "Join them in one column, or name the whole one with --input-key."
            )
        if isinstance(prompt, str) and (
            rest := cells.first(("system", "system_prompt", "choices", "options"))
        ):
            self.doubts.setdefault(f"has {rest[0]!r}, which is not put into the prompt", where)

    def _answer_and_solution(
        self, found: dict[str, tuple[str, Any]], row: Mapping[str, Any], where: str
    ) -> tuple[str | None, str | None]:
        """Corrects `found` where one column gives both, or where the solution is only the label."""
        answer = parts.label(found["answer"][1], where) if "answer" in found else None
        if answer and isinstance(row, Cells):
            answer = self._cell_label(answer, row, where)
        solution = parts.solution(found["solution"][1]) if "solution" in found else None
        if (text := answer or solution) and (label := parts.final_label(text)):
            if not answer:
                found["answer"] = found["solution"]
            elif not solution and not parts.is_bare_box(text):  # the answer's column held the working too
                solution, found["solution"] = text, found["answer"]
            answer = label
        is_only_label = solution and (parts.is_bare_box(solution) or solution.strip() == answer)
        if is_only_label and not self._keys.get("solution"):
            del found["solution"]
            return answer, None
        return answer, solution

    def _cell_label(self, text: str, row: Cells, where: str) -> str | None:
        if parts.may_have_decimal_comma(text):
            if row.delimiter == ";" and not parts.has_thousands(text):
                raise InputError(
                    f"{where} has the answer {text}, which among semicolons may have a decimal comma. "
                    f"Write {text.replace('.', '').replace(',', '.')} for one number, "
                    f"or {text.replace(',', ', ')} for two."
                )
            if row.delimiter == ";" or not parts.has_thousands(text):
                self.doubts.setdefault("has an answer whose comma is not read as a decimal comma", where)
        if parts.may_be_negative(text):
            self.doubts.setdefault("has an answer like (4) or 4-, which is not read as negative", where)
        return parts.cell_label(text, where)


class _Lookup:
    """A row's values by dotted name, in any letter case."""

    def __init__(self, row: Mapping[str, Any], where: str) -> None:
        self.row, self.where, self._names = row, where, _by_lower_case(row)

    def first(self, names: Sequence[str]) -> tuple[str, Any] | None:
        """The first that has a value, as the row spells it. 0 is a value; null, NaN, "" and [] are not."""
        for name in names:
            key = name if name in self.row else self._names.get(name.lower())
            if key is not None:
                spelled, value = str(key), self.row[key]
            elif "." in name and name.partition(".")[0].lower() in self._names:
                spelled, value = self._nested(name)
            else:
                continue
            value = value.tolist() if hasattr(value, "tolist") else value
            if value.strip() not in ("", "[]") if isinstance(value, str) else _is_filled(value):
                return spelled, value
        return None

    def _nested(self, name: str) -> tuple[str, Any]:
        value: Any = self.row
        spelled = []
        for part in name.split("."):
            value = structure(value, self.where) if isinstance(value, str) else value
            value = value.tolist() if hasattr(value, "tolist") else value
            if isinstance(value, list) and part.isdecimal():
                value = {str(i): item for i, item in enumerate(value)}
            if not isinstance(value, Mapping):
                return name, None
            key = part if part in value else _by_lower_case(value).get(part.lower())
            value = value.get(key)
            spelled.append(str(key))
        return ".".join(spelled), value


def _is_filled(value: Any) -> bool:
    return value is not None and value == value and value != []


def _by_lower_case(row: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key).strip().lower(): key for key in row}


def _metadata(row: Mapping[str, Any], used: set[str], where: str) -> dict[str, Any]:
    metadata = {str(name): value for name, value in row.items() if name not in used}
    inner = metadata.get("metadata")
    if isinstance(inner := structure(inner, where) if isinstance(inner, str) else inner, Mapping):
        del metadata["metadata"]
        metadata.update(inner)
    return metadata
