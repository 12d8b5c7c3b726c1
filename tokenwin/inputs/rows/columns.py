"""Which of a row's columns hold its prompt, its answer and its solution."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from string import ascii_uppercase as LETTERS
from typing import Any

from tokenwin import files
from tokenwin.errors import InputError
from tokenwin.inputs.images import ImageLimits
from tokenwin.inputs.rows import labels, outcome
from tokenwin.inputs.rows.asked import Asked, from_chat, from_text
from tokenwin.inputs.rows.choices import INDEXES, choices_of
from tokenwin.inputs.rows.messages import as_messages, chat_in
from tokenwin.inputs.rows.row import Cell, Row
from tokenwin.inputs.tables.cells import is_chat, parsed_cell
from tokenwin.run.problem import Problem
from tokenwin.text.formats import is_only_opening

PROMPTS = ("prompt", "messages", "problem", "question", "input", "query")
CHATS = ("messages", "conversation", "conversations", "trajectory", "transcript")
RESPONSES = (
    *("response", "completion", "output", "generation", "generated_text", "model_response", "model_output"),
    *("responses", "completions", "outputs", "generations", "model_outputs"),
)
_BODIES = ("instruction", "body", "context", "passage", "article", "story", "paragraph")
_UNCERTAIN = ("history", "input")  # they may be part of the prompt, in a way that only the user knows
_ANSWERS = ("gts", "answer", "label", "reward_model.ground_truth", "ground_truth", "final_answer")
# These stay in the metadata as well.
_RARER_ANSWERS = ("gt", "answerkey", "correct_answer", "expected_answer", "reference_answer")
_SOLUTIONS = (
    *("solution", "reference_solution", "ground_truth_solution", "deepseek_solution", "gt_cot"),
    *("metadata.reference_solution", "metadata.solution", "extra_info.solution", "extra_info.answer"),
)


@dataclass(frozen=True)
class Keys:
    """What the user said of the columns. A key may list fall-backs and dotted paths: "gold,extra.label"."""

    input: str | None = None
    answer: str | None = None
    solution: str | None = None
    response: str | None = None
    template: files.PathLike | None = None
    images: ImageLimits = field(default_factory=ImageLimits)  # a log's are read with it

    def names(self, role: str) -> list[str]:
        return [name.strip() for name in (getattr(self, role) or "").split(",") if name.strip()]


class Columns:
    """Reads the rows of one data set or log, and remembers which columns it took."""

    def __init__(self, keys: Keys, *, of_log: bool = False) -> None:
        self.keys, self._template, self._of_log = keys, None, of_log
        self._named = {role: keys.names(role) for role in ("input", "answer", "solution", "response")}
        self.seen: dict[str, None] = {}
        self.taken: dict[str, dict[str, None]] = {}
        used = [*self._named["input"], *self._named["response"]]
        if keys.template is not None:
            from tokenwin.inputs.rows.template import PromptTemplate  # Jinja is slow to import

            self._template = PromptTemplate(keys.template)
            used += self._template.columns
        # The names by which a row is recognised.
        self.header = {*PROMPTS, *CHATS, "instruction", *(name.lower().partition(".")[0] for name in used)}

    def prompt_cell(self, row: Row) -> Cell | None:
        cells = list(row.find_all(*self._named["input"] or (*PROMPTS, "instruction")))
        if not self._of_log and cells[1:]:  # a set may keep a solved chat beside its question
            cells.sort(
                key=lambda cell: [m.role for m in chat_in(cell.value, row.where) or ()][-1:] == ["assistant"]
            )
        return next(iter(cells), None)

    def asked(self, row: Row, *, as_sent: bool = False) -> Asked:
        """`as_sent` says that the prompt is what the model was given, so nothing may be added to it."""
        if self._template:
            return self.with_system(from_text(self._template.render(row), as_sent=False), row)
        if (cell := self.prompt_cell(row) or next(iter(chat_cells(row)), None)) is None:
            raise InputError(
                f"{row.where} has no prompt: it is empty, or not in {self.keys.input or ', '.join(PROMPTS)}. "
                f"Its columns are: {', '.join(map(str, row.values))[:500] or 'none'}. "
                "Name the right one with --input-key, or build it with --prompt-template."
            )
        row.drop(self._took("input", cell).name)
        if messages := chat_in(cell.value, row.where):
            is_begun = self._of_log and len(messages) > 1 and messages[-1].role == "assistant"
            opening = messages.pop().text if is_begun else ""
            asked = from_chat(messages, opening)
        elif isinstance(cell.value, str):
            asked = from_text(cell.value, as_sent=as_sent)
            if asked.logged is None:  # a bare question
                asked = replace(asked, messages=[{"role": "user", "content": self._question(cell, row)}])
        else:
            raise InputError(
                f"{row.where} has a prompt that is neither text nor a list of messages, but "
                f"{cell.value!r:.60}. Name the right column with --input-key."
            )
        if fault := labels.lost_backslash(cell.value if isinstance(cell.value, str) else ""):
            row.note(f"A prompt has {fault}")
        return asked if as_sent else self.with_system(asked, row)

    def with_system(self, asked: Asked, row: Row) -> Asked:
        cell = row.find("system", "system_prompt", "system_message")
        if not cell or not isinstance(cell.value, str) or asked.logged is not None:
            return asked
        if any(m["role"] == "system" or m["content"].startswith(cell.value) for m in asked.messages):
            return asked
        system = {"role": "system", "content": self._took("system message", cell).value}
        return replace(asked, messages=[system, *asked.messages])

    def problem(self, row: Row, asked: Asked) -> Problem:
        """With the rest of the row as its metadata, so take everything else first."""
        self.seen.update(dict.fromkeys(map(str, row.values)))
        answer, solution = self._answer_and_solution(row, Problem(asked.messages).question)
        # A templated prompt has its tools in the system message already.
        tools = self._tools(row) if asked.logged is None else None
        metadata = row.metadata()
        if asked.opening.strip() and not (is_only_opening(asked.opening) or asked.thinking_off):
            metadata["prefill"] = asked.opening
            row.note(
                "Where a prompt ends with the start of the model's reply, that text is kept in the "
                "metadata, as 'prefill'."
            )
        return Problem(asked.messages, answer, solution, metadata, tools)

    def check_keys(self, title: str) -> None:
        for role, names in self._named.items():
            if names and self.seen and role not in self.taken and role != "response":
                key = getattr(self.keys, role)
                raise InputError(
                    f"{title} has no column {key!r} (--{role}-key). It has: {', '.join(self.seen)}."
                )

    def _question(self, cell: Cell, row: Row) -> str:
        """With its other parts: an instruction or a passage before it, and the choices after it."""
        parts, name = [cell.value], cell.name.strip().lower()
        is_whole = name == "prompt"
        for other in () if self.keys.input else row.find_all(*_BODIES, *_UNCERTAIN):
            text = other.value.strip() if isinstance(other.value, str) else None
            if text and (
                (other.name == "input" and cell.value in text) or any(text in part for part in parts)
            ):
                continue
            is_tag = text and text.isidentifier() and text.isascii() and other.name != "instruction"
            if text and not (is_whole or is_tag or other.name in _UNCERTAIN):
                place = len(parts) if name == "instruction" else -1  # which comes before its material
                parts.insert(place, self._took("more of the prompt", other).value)
            else:
                row.note_unused(other)
        choices = choices_of(row)
        is_listed = choices and is_whole and all(str(text) in cell.value for text in choices.texts)
        if choices and not (is_listed or choices.are_in(cell.value)):
            parts.append(choices.lines())
        return "\n\n".join(parts)

    def _answer_and_solution(self, row: Row, question: str) -> tuple[str | None, str | None]:
        given, worked = self._answer_cell(row), row.take(*self._named["solution"] or _SOLUTIONS)
        label = labels.label(given.value, row) if given else None
        steps = worked.value if worked and isinstance(worked.value, list) else [worked and worked.value]
        text = "\n\n".join(map(str, steps)) if worked else None
        answer, solution = labels.split_working(label, text)
        solution = text if self.keys.solution and text else solution
        if answer and (fault := labels.lost_backslash(answer)):
            raise InputError(f"{row.where} has an answer with {fault}")
        if cell := given or (worked if answer else None):
            self._took("answer", cell)
        if solution and (cell := worked or given):
            self._took("solution", cell)
        if choices := choices_of(row):
            answer = choices.label(answer, given, question, row)
        return answer, solution

    def _answer_cell(self, row: Row) -> Cell | None:
        if self._named["answer"]:
            return row.take(*self._named["answer"])
        letter = row.find("correct")  # AQuA's. In a log, that column is a grade
        index = row.find(*INDEXES) or (letter if letter and letter.value in tuple(LETTERS) else None)
        if index and choices_of(row):
            row.take(*_ANSWERS)
            return index
        label = row.find("label")
        is_answered = self._of_log or row.find(*RESPONSES, even_empty=True)
        if is_verdict := label and is_answered and outcome.is_boolean(label, row):
            row.note("A 'label' of true or false is read as a grade, unless --answer-key names it.")
        cell = row.take(*(name for name in _ANSWERS if name != "label" or not is_verdict))
        if cell and label and not is_verdict and str(label.value).strip() not in str(cell.value):
            row.note(
                f"The answer is read from {cell.name!r}, not {label.name!r}. To choose the column, give "
                "--answer-key."
            )
        return cell or row.find(*_RARER_ANSWERS, *() if row.find(*_SOLUTIONS) else ("target",))

    def _tools(self, row: Row) -> list[Any] | None:
        if (cell := row.find("tools", "metadata.tools")) is None:
            return None
        listed = row.parsed(cell)
        tools = [parsed_cell(tool, row.where) for tool in listed] if isinstance(listed, list) else [listed]
        if not all(isinstance(tool, Mapping) for tool in tools):
            row.note(
                f"The column {cell.name!r} holds no definitions of tools, so it is not put into any prompt."
            )
            return None
        row.drop(self._took("tools", cell).name)
        return tools

    def _took(self, role: str, cell: Cell) -> Cell:
        self.taken.setdefault(role, {})[cell.name] = None
        return cell


def chat_cells(row: Row) -> list[Cell]:
    """A column of messages is one whatever its name."""
    cells = (Cell(str(name), value) for name, value in row.values.items())
    return [cell for cell in cells if is_chat(as_messages(cell.value, row.where))]
