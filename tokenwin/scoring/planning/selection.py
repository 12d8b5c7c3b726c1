"""Choose a run's problems from its data sets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tokenwin.errors import count
from tokenwin.inputs.problem_sets.problems import BUNDLED, ProblemSet, problem_sets, warn_of_repeats
from tokenwin.run.problem import Problem
from tokenwin.scoring.options import Options
from tokenwin.scoring.output.progress import note
from tokenwin.scoring.prompts.hints import Pool

# Of each data set, these first rows are read whatever is drawn. Controls borrow from them alone.
HEAD_ROWS = 20_000


@dataclass(frozen=True)
class Selection:
    problems: dict[int, Problem]  # the drawn ones, of every shard, by their row
    pool: Pool  # those, and the others that a control may borrow from
    name: str | None  # of the data sets, for messages and the provenance
    sources: Mapping[int, str | None] = field(default_factory=dict)  # each drawn problem's data set
    columns: list[str] = field(default_factory=list)


def from_datasets(options: Options) -> Selection:
    """The rows are counted first, so that of a large set only a few need to be parsed."""
    sets = _sets(options)
    sizes = [found.count_rows() for found in sets]
    drawn: dict[int, Problem] = {}
    heads: dict[int, Problem] = {}
    sources: dict[int, str | None] = {}
    start = 0
    for found, size, share in zip(sets, sizes, _shares(sizes, options.max_problems), strict=True):
        chosen = set(_places(size, share, options))
        for row, problem in found.read(chosen, HEAD_ROWS):
            if row in chosen:
                drawn[start + row], sources[start + row] = problem, found.name
            if row < found.head:
                heads[start + row] = replace(problem, metadata={})  # which can be most of a row
        start += size
        if options.dataset is None:
            note(
                "No data set was given, so the bundled set is used: "
                f"{count(size, 'problem')} of easy arithmetic."
            )
        elif found.name:
            note(found.summary(size, share))
    pool = Pool(heads | drawn, list(heads.values()))
    warn_of_repeats(sorted(pool.items()), "problem" if len(pool) == start else "checked problem")
    name = ", ".join(found.name for found in sets if found.name) or None
    columns = list(dict.fromkeys(column for found in sets for column in found.columns.seen))
    return Selection(drawn, pool, name, sources, columns)


def stream_problems(options: Options) -> Iterator[Problem]:
    """Every problem of the data sets, in order, without holding them."""
    for found in _sets(options):
        yield from (problem for _, problem in found.read())
        if found.name:
            note(found.summary())


def draw(problems: dict[int, Problem], options: Options) -> dict[int, Problem]:
    rows = list(problems)
    places = _places(len(rows), options.max_problems, options)
    return {row: problems[row] for row in sorted(rows[place] for place in places)}


def _sets(options: Options) -> list[ProblemSet]:
    return problem_sets(BUNDLED if options.dataset is None else options.dataset, options.keys)


def _places(size: int, n: int | None, options: Options) -> list[int]:
    order = np.random.default_rng(options.seed).permutation(size) if options.shuffle else np.arange(size)
    return list(order[:n].tolist())


def _shares(sizes: Sequence[int], most: int | None) -> list[int]:
    """As even as the sizes allow: the first N in all would often leave whole data sets out."""
    shares, left = [0] * len(sizes), sum(sizes) if most is None else most
    while left and (open_sets := [i for i, size in enumerate(sizes) if shares[i] < size]):
        each = max(left // len(open_sets), 1)
        for i in open_sets:
            more = min(each, sizes[i] - shares[i], left)
            shares[i] += more
            left -= more
    return shares
