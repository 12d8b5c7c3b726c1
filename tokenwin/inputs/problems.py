"""Problem sets: find the prompt, the answer and the solution in each row."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from tokenwin import files
from tokenwin.errors import InputError, gist
from tokenwin.run.problem import Problem
from tokenwin.text.answers import boxes

BUNDLED = Path(__file__).with_name("bundled.jsonl")

_USUAL = {
    "input": ("prompt", "messages", "problem", "question", "input"),
    "answer": ("label", "answer", "reward_model.ground_truth", "ground_truth"),
    "solution": ("solution", "reference_solution", "metadata.reference_solution", "metadata.solution"),
}
_ROLES = ("system", "user", "assistant", "tool")
_BARE_BOX = re.compile(r"\W*(?:boxed|fbox)\s*\{.*\}\W*")
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")

Dataset = files.PathLike | Iterable[Problem | Mapping[str, Any] | str]


@dataclass(frozen=True)
class ProblemSet:
    problems: list[Problem]
    source: str | None  # the file's name
    columns: list[str]  # every column seen
    taken: dict[str, list[str]]  # the columns used for the input, the answer and the solution


def load_problems(
    dataset: files.PathLike,
    *,
    input_key: str | None = None,
    answer_key: str | None = None,
    solution_key: str | None = None,
) -> list[Problem]:
    """Read a JSONL problem set. A key may list fall-backs and dotted paths, as in "label,extra.answer"."""
    return read_problem_set(
        dataset, {"input": input_key, "answer": answer_key, "solution": solution_key}
    ).problems


def read_problem_set(dataset: Dataset, keys: Mapping[str, str | None]) -> ProblemSet:
    rows: Iterable[tuple[str, Any]]
    if isinstance(dataset, str) or hasattr(dataset, "__fspath__"):
        path = files.existing(dataset)  # type: ignore[arg-type]
        name, source, rows = str(path), path.name, _json_rows(path)
    elif isinstance(dataset, Mapping) or not isinstance(dataset, Iterable):
        raise InputError(
            f"The data set must be a file or a list of problems, not a {type(dataset).__name__}."
        )
    else:
        # A DataFrame yields its column names.
        items = dataset.to_dict("records") if hasattr(dataset, "iterrows") else dataset  # type: ignore[attr-defined]
        name, source = "The data set", None
        rows = (
            (f"Problem {i}", {"prompt": row} if isinstance(row, str) else row) for i, row in enumerate(items)
        )
    wanted = {
        role: [k.strip() for k in key.split(",")] if (key := keys.get(role)) else _USUAL[role]
        for role in _USUAL
    }
    problems: list[Problem] = []
    columns: dict[str, None] = {}
    taken: dict[str, dict[str, None]] = {role: {} for role in _USUAL}
    for where, row in rows:
        if isinstance(row, Problem):
            problems.append(
                Problem(_messages(row.messages, where), _label(row.answer, where), row.solution, row.metadata)
            )
            continue
        if not isinstance(row, Mapping):
            raise InputError(
                f'{where} is not an object with columns, such as {{"question": "What is 2 + 2?"}}.'
            )
        found = {role: hit for role, names in wanted.items() if (hit := _find(row, names))}
        if (
            not keys.get("input")
            and found.get("input", ("",))[0].lower() == "input"
            and _find(row, ["instruction"])
        ):
            raise InputError(
                f"{where} has both 'instruction' and 'input', and either may be only half of the prompt. "
                "Join them in one column, or name the whole one with --input-key."
            )
        problems.append(_problem(row, found, wanted["input"], where))
        columns.update(dict.fromkeys(map(str, row)))
        for role, (column, _) in found.items():
            taken[role][column] = None
    if not problems:
        raise InputError(
            f'{name} holds no problems. Each line should be like {{"question": "What is 2 + 2?"}}.'
        )
    for role, key in keys.items():
        if key and not taken[role]:
            raise InputError(f"{name} has no column {key!r} (--{role}-key). It has: {', '.join(columns)}.")
    return ProblemSet(
        problems, source, list(columns), {role: list(names) for role, names in taken.items() if names}
    )


def _json_rows(path: Path) -> Iterator[tuple[str, Any]]:
    for rows_read, (number, line) in enumerate(files.lines(path)):
        where = f"{path}, line {number}"
        if not rows_read and (kind := _other_file_type(path, line)):
            raise InputError(
                f"{path} looks like {kind}. Convert it to JSONL, with one object per line: "
                'in pandas, to_json(path, orient="records", lines=True).'
            )
        try:
            row = json.loads(line.decode())
            if _SURROGATE.search(line):
                json.dumps(row, ensure_ascii=False).encode()
        except UnicodeError as error:
            raise InputError(f"{where} is not valid UTF-8 text. Save the file as UTF-8 JSONL.") from error
        except (ValueError, RecursionError) as error:
            detail = (
                f"{error.msg} at column {error.colno}"
                if isinstance(error, json.JSONDecodeError)
                else gist(error)
            )
            raise InputError(
                f"{where} is not valid JSON ({detail}). JSONL holds one object per line."
            ) from error
        yield where, row


def _other_file_type(path: Path, first_line: bytes) -> str | None:
    start = first_line.strip()
    if start.startswith(b"PAR1"):
        return "Parquet"
    if start.startswith(b"[") or start == b"{":
        return "one JSON document"
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx") and not start.startswith(b"{"):
        return "a spreadsheet"
    return None


def _find(row: Mapping[str, Any], names: Sequence[str]) -> tuple[str, Any] | None:
    """The first of `names` with a value, in any letter case. 0 is a value; null, NaN and "" are not."""
    for name in names:
        value: Any = row
        spelled = []
        for part in [name] if name in row else name.split("."):
            options = value if isinstance(value, Mapping) else {}
            key = (
                part
                if part in options
                else next((k for k in options if str(k).strip().lower() == part.lower()), None)
            )
            value = options.get(key)
            spelled.append(str(key))
        value = value.tolist() if hasattr(value, "tolist") else value
        if value is not None and value == value and value != [] and str(value).strip():
            return ".".join(spelled), value
    return None


def _problem(
    row: Mapping[str, Any], found: dict[str, tuple[str, Any]], input_keys: Sequence[str], where: str
) -> Problem:
    if "input" not in found:
        raise InputError(
            f"{where} has no prompt: it is empty, or not in {', '.join(input_keys)}. "
            f"Its columns are: {', '.join(map(str, row)) or 'none'}. Name the right one with --input-key."
        )
    answer = _label(found["answer"][1], where) if "answer" in found else None
    solution = _solution(found["solution"][1]) if "solution" in found else None
    if (text := answer or solution) and (label := _final_label(text)):
        if not _BARE_BOX.fullmatch(text):  # the answer's column held the working too
            solution = solution or text
        answer = label
    used = {column for column, _ in found.values()}
    metadata = {str(name): value for name, value in row.items() if name not in used}
    if isinstance(metadata.get("metadata"), Mapping):
        metadata.update(metadata.pop("metadata"))
    return Problem(_messages(found["input"][1], where), answer, solution, metadata)


def _final_label(text: str) -> str | None:
    """The label that ends a worked answer: after GSM8K's "####" on the last line, or in the last box."""
    _, marker, marked = text.strip().rpartition("\n")[2].rpartition("####")
    data = (marked if marker else text).encode()
    if spans := boxes(data):
        return data[slice(*spans[-1])].decode().strip()
    return marked.strip() if marker else None


def _solution(value: Any) -> str:
    return "\n\n".join(map(str, value)) if isinstance(value, list) else str(value)


def _label(value: Any, where: str) -> str | None:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, list | Mapping):
        raise InputError(
            f"{where} has several values as its answer. Name a column with one, with --answer-key."
        )
    if isinstance(value, float):  # 27.0 is 27, and 1e-05 is not Euler's number
        return format(Decimal(repr(value)).normalize(), "f")
    return None if value is None else str(value).strip()


def _messages(prompt: Any, where: str) -> list[dict[str, Any]]:
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    if not isinstance(prompt, list) or not all(
        isinstance(m, Mapping) and m.get("role") in _ROLES for m in prompt
    ):
        raise InputError(
            f"{where} has a prompt that is neither text nor a list of messages whose roles are among "
            f"{', '.join(_ROLES)}. Name the right column with --input-key."
        )
    messages = [{**message, "content": _content(message.get("content"), where)} for message in prompt]
    if not any(m["role"] == "user" for m in messages) or messages[-1]["role"] == "assistant":
        raise InputError(f"{where} must hold a user message, and must not end with the assistant's reply.")
    return messages


def _content(content: Any, where: str) -> str:
    """Plain text, since some chat templates silently drop a list of parts."""
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and all(
        isinstance(p, Mapping) and isinstance(p.get("text"), str) for p in content
    ):
        return "".join(part["text"] for part in content)
    raise InputError(f"{where} has a message that is not text, such as an image. Only text can be scored.")
