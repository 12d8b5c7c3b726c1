"""Compare each run's metrics with the first run's, paired by problem where they share problems."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tokenwin.analysis import caveats
from tokenwin.analysis.bootstrap import MIN_PROBLEMS, UNKNOWN, Estimate, Totals
from tokenwin.analysis.changes import Training, enough_of, within
from tokenwin.analysis.curves import Span
from tokenwin.analysis.metrics import CANNOT_TELL, MAIN, OF_ROLLOUTS, Metric, against, of_pairs, pass_at
from tokenwin.analysis.pairing import Pairing
from tokenwin.analysis.sums import RunSums
from tokenwin.errors import InputError, count, warn
from tokenwin.run.delta import DEFAULT_TIE
from tokenwin.run.provenance import ModelFacts
from tokenwin.run.records import STUDENT_PAIR, Entry, Pair
from tokenwin.run.run import Run

ALL = "all"
Runs = Mapping[str, Run] | Sequence[Run] | Run

_COLUMNS = [
    *("run", "step", "source", "teacher", "context", "metric", "control"),
    *("value", "low", "high", "n_problems"),
    *("difference", "difference_low", "difference_high", "n_shared", "note"),
]
_NUMBER = r"(\d+(?:\.\d+(?=k))?)(k(?![a-z]))?"
# The first that fits gives the step: "step_200_epoch_1" is step 200.
_STEPS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?:step|checkpoint|ckpt|(?<![a-z])iter(?:ation)?)[-_ =]?" + _NUMBER,
        r"epoch[-_ =]?" + _NUMBER,
        f"^{_NUMBER}$",
    )
]
_LAST = re.compile(r"(?<![a-z])(?:final|last|latest)(?![a-z])", re.IGNORECASE)
_ROUNDING = 1e-6
_NAMED = 3
_MOST_STEPS, _STRETCHES, _ROLLOUTS_A_STRETCH = 12, 5, 128


class Comparison(NamedTuple):
    table: pd.DataFrame
    cautions: list[str]
    trainings: dict[str, Training]  # of the runs that have several steps


class _Row(NamedTuple):
    cells: list[Any]
    change: Estimate
    is_main: bool


@dataclass(eq=False)
class _Side:
    name: str
    step: int | None
    sums: RunSums
    problems: Any  # for each rollout: a number for its problem, the same in every run
    sources: Any

    def totals(self, pair: Pair | None, rows: Any, seed: int = 0) -> Totals:
        table = self.sums.rollouts if pair is None else self.sums.tables[pair]
        return Totals({name: column[rows] for name, column in table.items()}, self.problems[rows], seed)

    def rows_of(self, source: str) -> Any:
        return (self.sources == source) | (source == ALL)

    def problems_of(self, pair: Pair | None, rows: Any) -> Any:
        """For a teacher, only those of which it has scored a token."""
        return self.problems[rows if pair is None else rows & (self.sums.tables[pair]["all.n"] > 0)]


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
    long = {name: t for name, t in trainings.items() if len(t.run.contents.by_step) > _MOST_STEPS}
    narrowed = []
    if usable and len(named) == 1:
        named = (_stretches if long else _by_step)(*named.values())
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
        sides.append(_Side(str(name), _step(str(name), run), sums, pairing.problems(name, run), sources))
    sides = _in_order(sides)
    several = any(len(set(side.sources)) > 1 for side in sides)
    k = min(int(np.unique(side.problems, return_counts=True)[1].min()) for side in sides)
    rows: list[_Row] = []
    for side in sides:
        for source in (ALL, *sorted(set(side.sources.tolist()) - {ALL})) if several else (ALL,):
            for pair in (None, *side.sums.run.contents.pairs):
                rows += _rows(side, None if side is sides[0] else sides[0], source, pair, k)
    table = pd.DataFrame([row.cells for row in rows], columns=_COLUMNS).assign(changed=_changed(rows))
    return Comparison(table, [*narrowed, *dict.fromkeys(_cautions(sides, pairing))], trainings)


def _in_order(sides: list[_Side]) -> list[_Side]:
    """By step, with a final checkpoint last. Runs with no step may lead, as a base model does."""
    final = [side for side in sides if side.step is None and _LAST.search(side.name)]
    rest = [side for side in sides if side not in final]
    start = next((i for i, side in enumerate(rest) if side.step is not None), None)
    if start is None or any(side.step is None for side in rest[start:]):
        return sides
    return [*rest[:start], *sorted(rest[start:], key=lambda side: side.step or 0), *final]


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


def _by_step(run: Run) -> dict[str, Run]:
    steps: dict[int | None, list[Entry]] = {}
    for record in run.contents.index:
        steps.setdefault(record.step, []).append(record)
    return {
        "no step" if step is None else f"step {step}": Run(run.contents.part(steps[step]))
        for step in sorted(steps, key=lambda step: (step is None, step))
    }


def _stretches(run: Run) -> dict[str, Run]:
    """Evenly spaced ranges of steps, since one step alone may have too few problems to compare."""
    steps, spans = list(run.contents.by_step), []
    width = max(len(steps) // (2 * _STRETCHES), 1)
    for start in np.linspace(0, len(steps) - width, _STRETCHES).round().astype(int):
        near = steps[start : start + width]
        own = enough_of(run.contents, near[::-1] if start else near, _ROLLOUTS_A_STRETCH)
        spans.append(Span(min(own), max(own)))
    return {str(span): Run(within(run.contents, span)) for span in spans}


def _rows(side: _Side, base: _Side | None, source: str, pair: Pair | None, k: int) -> Iterator[_Row]:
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
    side: _Side, base: _Side, source: str, pair: Pair | None
) -> tuple[tuple[Totals, Totals] | None, int]:
    """The two tables that a difference is taken between, and how many problems they share."""
    ours, theirs = side.rows_of(source), base.rows_of(source)
    base_pair = _counterpart(pair, side, base) if pair else None
    alike = side.sums.signal.label == base.sums.signal.label
    if not theirs.any() or (pair and not (base_pair and alike)):
        return None, 0
    shared = np.intersect1d(side.problems_of(pair, ours), base.problems_of(base_pair, theirs))
    if not len(shared) or not _n_paired(side, base):  # another seed, to resample the two independently
        return (side.totals(pair, ours), base.totals(base_pair, theirs, seed=1)), 0
    ours, theirs = ours & np.isin(side.problems, shared), theirs & np.isin(base.problems, shared)
    return (side.totals(pair, ours), base.totals(base_pair, theirs)), len(shared)


def _n_paired(side: _Side, base: _Side) -> int:
    """How many problems to pair by. It is 0 for training steps that only share a few by chance."""
    ours, theirs = np.unique(side.problems), np.unique(base.problems)
    n = len(np.intersect1d(ours, theirs))
    are_steps = any(one.sums.run.contents.by_step for one in (side, base))
    return 0 if are_steps and 2 * n < min(len(ours), len(theirs)) else n


def _note_on(change: Estimate) -> str | None:
    if np.isnan(change.value):
        return "The first run has no such figure."
    too_few = f"{CANNOT_TELL} The difference needs at least {MIN_PROBLEMS} problems in both runs."
    return too_few if np.isnan(change.low) else None


def _counterpart(pair: Pair, side: _Side, base: _Side) -> Pair | None:
    """The first run's teacher and context to compare with: the one of that name, or an unambiguous match."""
    theirs = base.sums.run.contents.pairs
    if pair in theirs:
        return pair
    alike = [other for other in theirs if other[1] == pair[1]]
    if len(alike) == 1:
        return alike[0]
    return theirs[0] if len(theirs) == 1 == len(side.sums.run.contents.pairs) else None


def _step(name: str, run: Run) -> int | None:
    if (steps := {record.step for record in run.contents.index}) != {None}:
        first, last = min(run.contents.by_step), max(run.contents.by_step)
        return last if len(steps) == 1 or name == str(Span(first, last)) else None
    student = run.contents.provenance.student or ModelFacts()
    for text in (name, student.name, student.label, student.weight_version):
        for pattern in _STEPS:
            if found := pattern.findall(str(text)):
                number, thousands = found[-1]
                return round(float(number) * 1000) if thousands else int(number)
    return None


def _cautions(sides: list[_Side], pairing: Pairing) -> Iterator[str]:
    base = sides[0]
    yield from _overlap_cautions(base, sides[1:])
    for side in sides[1:]:
        runs, these = (base.sums.run, side.sums.run), f"{base.name} and {side.name}"
        ours, theirs = (run.contents.provenance.settings for run in runs)
        for name in ours.differing(theirs):
            values = f"{getattr(ours, name)} and {getattr(theirs, name)}"
            yield f"{these} were made with different values of {name} ({values}), so they are not comparable."
        if otherwise := pairing.n_asked_otherwise(*runs):
            yield (
                f"{these} ask {count(otherwise, 'shared question')} with another system prompt, history or "
                "tools. Such questions are still paired."
            )
        yield from _teacher_cautions(base, side)
        if len(labels := dict.fromkeys(run.contents.signal.label or "the plain delta" for run in runs)) > 1:
            yield (
                f"{these} show different quantities ({' and '.join(labels)}), so only the student's figures "
                "are compared."
            )
        if runs[0].contents.windows != runs[1].contents.windows:
            yield f"{these} are narrowed to different tokens, so per-token figures are not comparable."
        if len({s.student and s.student.tokenizer_fingerprint for s in (ours, theirs)} - {None}) > 1:
            yield f"{these} have different tokenizers, so lengths and per-token figures are not comparable."
        if (
            len(
                {
                    getattr(run.contents.index[0].score(STUDENT_PAIR), "source", None) == "sampler"
                    for run in runs
                }
            )
            > 1
        ):
            yield f"Of {these}, only one uses the sampler's log-probs, which may be on a different scale."
    yield from _template_cautions(sides)
    yield from _verdict_cautions(sides)


def _teacher_cautions(base: _Side, side: _Side) -> Iterator[str]:
    ours, theirs = (s.sums.run.contents.provenance.settings for s in (side, base))
    for pair in side.sums.run.contents.pairs:
        if (other := _counterpart(pair, side, base)) is None:
            continue
        if other != pair:
            yield f"{pair} of {side.name} is compared with {other} of {base.name}, its nearest match by name."
            continue
        own, its = (facts and facts.model for facts in (ours.of_pair(pair), theirs.of_pair(other)))
        is_student = (
            ours.student and theirs.student and (own, its) == (ours.student.model, theirs.student.model)
        )
        if own and its and own != its and not is_student:  # a student that teaches itself is meant to change
            yield f"The teacher {pair.teacher} is {its} in {base.name}, but {own} in {side.name}."


def _verdict_cautions(sides: list[_Side]) -> Iterator[str]:
    first: dict[str, str] = {}  # the first run with each meaning
    for side in sides:
        verdicts = side.sums.run.contents.verdicts
        if verdicts.meaning or verdicts.rewards_only:
            first.setdefault(verdicts.meaning or "undefined", side.name)
    if len(first) > 1:
        meanings = ", but ".join(f"{meaning} in {name}" for meaning, name in first.items())
        yield f"A right answer is {meanings}, so accuracy, AUROC and mean reward may not be comparable."


def _overlap_cautions(base: _Side, others: list[_Side]) -> Iterator[str]:
    """The steps of a training run seldom share problems, and there may be hundreds: one line says so."""
    apart, partly = [], {}
    is_log = any(side.sums.run.contents.by_step for side in (base, *others))
    for side in others:
        shared = _n_paired(side, base)
        if not shared:
            apart.append(side.name)
        elif {len(np.unique(s.problems)) for s in (base, side)} != {shared}:
            partly[side.name] = shared
    for name in apart if len(apart) <= _NAMED else [f"each of {len(apart):,} others (from {apart[0]} on)"]:
        yield (
            f"{base.name} and {name} share {'few problems or none' if is_log else 'no problem'}, so their "
            "differences are unpaired. A difference may only reflect that the problems are different."
        )
    if len(partly) > _NAMED:
        yield (
            f"{base.name} and each of {len(partly):,} others share only some problems, at least "
            f"{min(partly.values()):,}. Each difference is computed on the shared problems."
        )
        return
    for name, shared in partly.items():
        some = count(shared, "problem")
        yield f"{base.name} and {name} share only {some}. Differences are computed on shared problems only."


def _template_cautions(sides: list[_Side]) -> Iterator[str]:
    templates: dict[str, tuple[str, Any]] = {}
    for side in sides:
        for contexts in side.sums.run.contents.provenance.settings.teachers.values():
            for context, settings in contexts.items():
                if settings.context_template is None:
                    continue
                template = settings.context_template, settings.mask_ratio
                if (first := templates.setdefault(context, (side.name, template)))[1] != template:
                    yield (
                        f"The context {context} has one template in {first[0]} and another in {side.name}, "
                        "so they are not comparable."
                    )
