"""Which problems a run is about."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from tokenwin.errors import count
from tokenwin.inputs.problems import BUNDLED, read_problem_set
from tokenwin.run.problem import Problem
from tokenwin.scoring.options import Options
from tokenwin.scoring.progress import note


@dataclass(frozen=True)
class Selection:
    problems: dict[int, Problem]  # the drawn ones, of every shard, by their row
    pool: Mapping[int, Problem]  # those, and the others that a control may borrow from
    name: str | None  # of the data sets, for messages and the provenance
    sources: Mapping[int, str | None] = field(default_factory=dict)  # each drawn problem's data set
    columns: list[str] = field(default_factory=list)


def from_datasets(options: Options) -> Selection:
    keys = {"input": options.input_key, "answer": options.answer_key, "solution": options.solution_key}
    found = read_problem_set(BUNDLED if options.dataset is None else options.dataset, keys)
    size = count(len(found.problems), "problem")
    if options.dataset is None:
        note(f"No --dataset was given, so the bundled set is used: {size} of easy arithmetic.")
    elif found.source:
        taken = (f"{role} from {' or '.join(map(repr, names))}" for role, names in found.taken.items())
        note(f"{found.source}: {size}; {', '.join(taken)}.")
    everything = dict(enumerate(found.problems))
    drawn = draw(everything, options)
    return Selection(drawn, everything, found.source, dict.fromkeys(drawn, found.source), found.columns)


def stream_problems(options: Options) -> Iterator[Problem]:
    keys = {"input": options.input_key, "answer": options.answer_key, "solution": options.solution_key}
    yield from read_problem_set(BUNDLED if options.dataset is None else options.dataset, keys).problems


def draw(problems: dict[int, Problem], options: Options) -> dict[int, Problem]:
    rows = np.array(list(problems))
    rows = np.random.default_rng(options.seed).permutation(rows) if options.shuffle else rows
    return {row: problems[row] for row in sorted(rows[: options.max_problems].tolist())}
