"""Compare each run's metrics with the first run's, paired by problem where they share problems."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tokenwin.analysis import caveats
from tokenwin.analysis.bootstrap import MIN_PROBLEMS, UNKNOWN, Estimate, Totals
from tokenwin.analysis.comparing.cautions import cautions_of
from tokenwin.analysis.comparing.pairing import Pairing
from tokenwin.analysis.comparing.sides import ALL, Side, counterpart, n_paired
from tokenwin.analysis.comparing.steps import MOST_STEPS, by_step, in_order, step_of_run, stretches
from tokenwin.analysis.metrics import CANNOT_TELL, MAIN, OF_ROLLOUTS, Metric, against, of_pairs, pass_at
from tokenwin.analysis.sums import RunSums
from tokenwin.analysis.training.changes import Training
from tokenwin.errors import InputError, warn
from tokenwin.run.delta import DEFAULT_TIE
from tokenwin.run.records import STUDENT_PAIR, Pair
from tokenwin.run.run import Run

Runs = Mapping[str, Run] | Sequence[Run] | Run

_COLUMNS = [
    *("run", "step", "source", "teacher", "context", "metric", "control"),
    *("value", "low", "high", "n_problems"),
    *("difference", "difference_low", "difference_high", "n_shared", "note"),
]
_ROUNDING = 1e-6


class Comparison(NamedTuple):
    table: pd.DataFrame
    cautions: list[str]
    trainings: dict[str, Training]  # of the runs that have several steps


class _Row(NamedTuple):
    cells: list[Any]
    change: Estimate
    is_main: bool


def compare(runs: Runs, tie: float = DEFAULT_TIE, *, include_misaligned: bool = False) -> pd.DataFrame:
    """Compare the metrics of several runs, such as those of two checkpoints, problem by problem.

    It warns if the runs differ in a way that makes them hard to compare, such as their temperature.

    Args:
        runs: A list of runs, or a dict from names to runs. Differences are taken from the first. Checkpoints
            whose training steps are known are sorted by step. One run with several steps is split by step
            or, if it has more than 12, into five ranges of steps. Beside other runs, a run with more than
            12 steps is represented by its latest ones.
        tie: A token whose delta is within this many nats of 0 counts as a tie.
        include_misaligned: Also count imported rollouts whose log-probs look shifted against their tokens.

    Returns:
        A row for each run, data set, teacher, context and metric, with 95% intervals. `difference` is paired
        over the `n_shared` problems that both runs have, or unpaired if there are none. `changed` says
        whether it is significant after correcting for the number of comparisons, and is null if there is
        too little data to tell.

    Example:
        >>> run = tw.sample()
        >>> table = tw.compare({"first": run.where("sample < 2"), "second": run.where("sample >= 2")})
        >>> table.query("run == 'second' and metric == 'accuracy'")[["n_shared", "changed"]].values.tolist()
        [[64, False]]
    """
    found = comparison(runs, tie, include_misaligned)
    for caution in found.cautions:
        warn(caution)
    return found.table


def comparison(runs: Runs, tie: float, include_misaligned: bool) -> Comparison:
    runs = [runs] if isinstance(runs, Run) else runs
    named = dict(runs) if isinstance(runs, Mapping) else {f"run {i}": run for i, run in enumerate(runs)}
    usable = all(isinstance(run, Run) and len(run) for run in named.values())
    pairing = Pairing(list(named.values()) if usable else [])
    trusted = {
        name: Run(run.contents.trusting_misaligned(include_misaligned))
        for name, run in named.items()
        if usable
    }
    trainings = {name: training for name, run in trusted.items() if (training := Training.of(run))}
    long = {name: t for name, t in trainings.items() if len(t.run.contents.by_step) > MOST_STEPS}
    narrowed = []
    if usable and len(named) == 1:
        named = (stretches if long else by_step)(*named.values())
    else:
        named |= {name: training.latest for name, training in long.items()}
        narrowed = [f"The figures for {name} describe only its {t.latest_span}." for name, t in long.items()]
    if len(named) < 2 or not usable:
        raise InputError(
            "A comparison needs two or more runs, each with some rollouts, or one run with several steps."
        )
    sides = []
    for name, run in named.items():
        sources = np.array([record.source or ALL for record in run.contents.index])
        sums = RunSums(Run(run.contents.trusting_misaligned(include_misaligned)), tie)
        sides.append(Side(str(name), step_of_run(str(name), run), sums, pairing.problems(name, run), sources))
    sides = in_order(sides)
    several = any(len(set(side.sources)) > 1 for side in sides)
    k = min(int(np.unique(side.problems, return_counts=True)[1].min()) for side in sides)
    rows: list[_Row] = []
    for side in sides:
        for source in (ALL, *sorted(set(side.sources.tolist()) - {ALL})) if several else (ALL,):
            for pair in (None, *side.sums.run.contents.pairs):
                rows += _rows(side, None if side is sides[0] else sides[0], source, pair, k)
    table = pd.DataFrame([row.cells for row in rows], columns=_COLUMNS).assign(changed=_changed(rows))
    return Comparison(table, [*narrowed, *dict.fromkeys(cautions_of(sides, pairing))], trainings)


def _changed(rows: list[_Row]) -> Any:
    """Which differences are significant. The main metrics get a Bonferroni correction of their own."""
    tests = Counter(row.is_main for row in rows if not np.isnan(row.change.low))
    clear = [
        None
        if np.isnan(change.low)
        else abs(change.value) > _ROUNDING and change.differs_from(0, tests[main])
        for _, change, main in rows
    ]
    return pd.array(clear, "boolean")


def _rows(side: Side, base: Side | None, source: str, pair: Pair | None, k: int) -> Iterator[_Row]:
    listed = of_pairs(side.sums.signal, turns=side.sums.has_turns) if pair else OF_ROLLOUTS
    chosen: dict[tuple[str, str | None], Metric] = {(name, None): m for name, m in listed.items()}
    if pair is None and k > 1:
        chosen[pass_at(k).name, None] = pass_at(k)
    for control in side.sums.controls_of(pair) if pair else ():
        chosen |= {(name, control): metric for name, metric in against(control).items()}
    both, n_shared = _matched(side, base, source, pair) if base else (None, 0)
    totals = side.totals(pair, side.rows_of(source))
    for (name, control_name), metric in chosen.items():
        own, change = metric.estimate(totals), metric.difference(*both) if both else UNKNOWN
        biases = " ".join(caveats.of_slope(side.sums, pair)) if pair and name == "reward_slope" else ""
        cells = [
            *(side.name, side.step, source, *(pair or STUDENT_PAIR), name, control_name),
            *(own.value, own.low, own.high, own.n_problems),
            *(change.value, change.low, change.high, n_shared),
            metric.note(own, side.sums, pair or STUDENT_PAIR)
            or (_note_on(change) if base else None)
            or biases
            or None,
        ]
        yield _Row(cells, change, source == ALL and (name in MAIN or name.startswith("pass@")))


def _matched(
    side: Side, base: Side, source: str, pair: Pair | None
) -> tuple[tuple[Totals, Totals] | None, int]:
    """The two tables that a difference is taken between, and how many problems they share."""
    ours, theirs = side.rows_of(source), base.rows_of(source)
    base_pair = counterpart(pair, side, base) if pair else None
    alike = side.sums.signal.label == base.sums.signal.label
    if not theirs.any() or (pair and not (base_pair and alike)):
        return None, 0
    shared = np.intersect1d(side.problems_of(pair, ours), base.problems_of(base_pair, theirs))
    if not len(shared) or not n_paired(side, base):  # another seed, to resample the two independently
        return (side.totals(pair, ours), base.totals(base_pair, theirs, seed=1)), 0
    ours, theirs = ours & np.isin(side.problems, shared), theirs & np.isin(base.problems, shared)
    return (side.totals(pair, ours), base.totals(base_pair, theirs)), len(shared)


def _note_on(change: Estimate) -> str | None:
    if np.isnan(change.value):
        return "The first run has no such figure."
    too_few = f"{CANNOT_TELL} The difference needs at least {MIN_PROBLEMS} problems in both runs."
    return too_few if np.isnan(change.low) else None
