"""Read problem sets, and report which columns were used and what looks wrong."""

import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokenwin.errors import InputError, count, warn
from tokenwin.files import PathLike
from tokenwin.inputs.images.layouts import with_images
from tokenwin.inputs.images.preparing import listed, with_markers
from tokenwin.inputs.images.sources import is_pillow, source_of
from tokenwin.inputs.problem_sets.sources import Dataset, Source, sources
from tokenwin.inputs.rows.columns import Columns, Keys
from tokenwin.inputs.rows.labels import label
from tokenwin.inputs.rows.row import Notes, Row
from tokenwin.run.problem import Problem
from tokenwin.run.records import json_text

BUNDLED = Path(__file__).with_name("bundled.jsonl")
_HEAD_WITH_IMAGES = 256  # rows. Each may be megabytes


def load_problems(
    dataset: Dataset,
    *,
    input_key: str | None = None,
    answer_key: str | None = None,
    solution_key: str | None = None,
    prompt_template: PathLike | None = None,
) -> list[Problem]:
    """Read a problem set as `tw.score` would, to check it or to pick problems from it.

    Args:
        dataset: A file, a folder, a Hugging Face data set as "name:config@split", a DataFrame, or a list of
            any of those. It may also be a list of questions or of dicts.
        input_key, answer_key, solution_key: The columns of the prompt, the correct answer and the reference
            solution, if their names are unusual. A key may be a dotted path, or list several columns to try
            in turn, as in "label,extra.answer".
        prompt_template: A Jinja template, or its file, that builds the question from a row's columns, such
            as "{{ passage }} {{ question }}".

    Returns:
        A `tw.Problem` for each row.

    Example:
        >>> (problem,) = tw.load_problems([{"question": "What is 7 * 8?", "gold": 56}], answer_key="gold")
        >>> problem.question, problem.answer
        ('What is 7 * 8?', '56')
    """
    sets = problem_sets(dataset, Keys(input_key, answer_key, solution_key, template=prompt_template))
    problems = [problem for found in sets for _, problem in found.read()]
    for found in sets:
        if found.name:
            print(found.summary(), file=sys.stderr)
    warn_of_repeats(enumerate(problems), "problem")
    return problems


def problem_sets(dataset: Dataset, keys: Keys) -> list["ProblemSet"]:
    return [ProblemSet(source, keys) for source in sources(dataset, Columns(keys).header)]


class ProblemSet:
    def __init__(self, source: Source, keys: Keys) -> None:
        self.name, self.count_rows = source.name, source.size
        self.columns = Columns(keys)
        self._source, self._notes = source, Notes()
        self._n_read = self._n_unanswered = self._n_with_images = self.head = 0
        self._folder = source.folder.absolute()

    def read(self, only: Collection[int] | None = None, head: int = 0) -> Iterator[tuple[int, Problem]]:
        """Each problem with its row from 0. Rows that are not in `only`, nor in the `head`, are not parsed.

        Images among its rows make the head shorter.
        """
        self.head, last = head, None if only is None else max(only, default=-1)
        for number, row in enumerate(self._source.rows()):
            if only is None or number in only or number < self.head:
                problem = self._problem(*row())
                if problem.images:
                    self._n_with_images += 1
                    self.head = min(self.head, max(_HEAD_WITH_IMAGES, number + 1))
                self._n_read += 1
                self._n_unanswered += problem.answer is None
                yield number, problem
            if last is not None and number >= max(last, self.head - 1):
                break
        self._check()

    def summary(self, size: int | None = None, n_drawn: int | None = None) -> str:
        """Once it has been read."""
        size = size or self._n_read
        amount = ("" if n_drawn in (None, size) else f"{n_drawn:,} of ") + count(size, "problem")
        taken = [f"{role} from {' or '.join(map(repr, names))}" for role, names in self.columns.taken.items()]
        taken = ["input from --prompt-template", *taken] if self.columns.keys.template else taken
        taken += ["with images"] if self._n_with_images else []
        lacking = ""
        if self._n_unanswered == self._n_read:
            lacking = f" No answers were found among the columns: {', '.join(self.columns.seen)[:300]}."
        elif self._n_unanswered:
            lacking = (
                f" There is no answer in {self._n_unanswered:,} of the {count(self._n_read, 'row')} read."
            )
        return f"{self.name}: {amount}; {', '.join(taken)}.{lacking}"

    def _problem(self, where: str, values: Any) -> Problem:
        if isinstance(values, Problem):  # only its messages and its answer are brought into shape
            row = Row(where, {"messages": values.messages}, self._notes)
            asked = Columns(Keys()).asked(row)
            problem = replace(values, messages=asked.messages, answer=label(values.answer, row))
            if asked.images or problem.image_columns or listed(problem.images):
                problem = _with_given_images(problem, asked.images)
        else:
            row = Row(where, values, self._notes)
            asked = self.columns.asked(row)
            problem = with_images(
                self.columns.problem(row, asked), asked.images, row, self._folder, spool=True
            )
        roles = [message["role"] for message in problem.messages]
        if "user" not in roles or roles[-1] == "assistant":
            raise InputError(
                f"{where} must hold a user message, and must not end with the assistant's reply. "
                "Name another column with --input-key, or score the replies with --rollouts."
            )
        return problem

    def _check(self) -> None:
        title = self._source.title
        if not self._n_read:
            raise InputError(
                f'{title} holds no problems. Each row should be like {{"question": "What is 2 + 2?"}}.'
            )
        self.columns.check_keys(title)
        self._notes.warn(title)


def _with_given_images(problem: Problem, in_chat: Sequence[Any]) -> Problem:
    """The user's own code wrote these, so a path may lead anywhere."""
    rest = iter(listed(problem.images))
    images = [*(next(rest, None) if image is None else image for image in in_chat), *rest]
    columns = {
        name: [source_of(i, None) for i in listed(held)] for name, held in problem.image_columns.items()
    }
    return with_markers(replace(problem, images=[source_of(i, None) for i in images], image_columns=columns))


def warn_of_repeats(problems: Iterable[tuple[int, Problem]], noun: str) -> None:
    """They are kept, since a trainer that is given this data sees them too."""
    firsts: dict[int, int] = {}
    n_problems = n_repeats = 0
    example = ""
    for number, problem in problems:
        images = (id(image) if is_pillow(image) else repr(image) for image in problem.images)
        first = firsts.setdefault(hash((json_text([problem.messages, problem.tools]), *images)), number)
        n_problems += 1
        n_repeats += first != number
        if first != number and not example:
            example = f"problem {number} repeats problem {first}, {problem.question[:60]!r}"
    if example:
        warn(
            f"Repeated prompts: {n_repeats:,} among {count(n_problems, noun)}. For example, {example}. "
            "Repeats are kept, as separate problems."
        )
