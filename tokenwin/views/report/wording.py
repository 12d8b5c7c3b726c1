"""Format a report's figures as table cells and lines of text, for both the terminal and the page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenwin.analysis import slope
from tokenwin.analysis.bootstrap import MIN_PROBLEMS, Estimate
from tokenwin.analysis.metrics import Unit, unit_of
from tokenwin.analysis.report import Report
from tokenwin.analysis.sums import CONTROLS, NO_HINT
from tokenwin.analysis.training.changes import Training
from tokenwin.errors import count
from tokenwin.run.records import STUDENT_PAIR, Pair

Cells = list[list[str]]
"""A table, its heading first."""

_MINUS = {NO_HINT: "no hint", "wrong_answer": "wrong answer", "other_solution": "other solution"}


@dataclass(frozen=True)
class Case:
    """A finding as it holds for one pair, or for the student's rollouts."""

    pair: Pair
    text: str
    figure: str
    examples: list[dict[str, Any]]


@dataclass(frozen=True)
class Finding:
    name: str
    severity: str
    advice: str
    cases: list[Case]


def figure(value: float, metric: str, *, signed: bool = False) -> str:
    if np.isnan(value):
        return "-"
    sign, unit = "+" if signed else "", unit_of(metric)
    if unit is Unit.SHARE:
        return f"{value:{sign}.0%}" if abs(value) >= 0.1 or not value else f"{value:{sign}.1%}"
    if unit is Unit.CORRELATION:
        return f"{round(value, 2) + 0:+.2f}"
    sign = "+" if unit in (Unit.SIGNED, Unit.SLOPE) else sign
    if unit in (Unit.REWARD, Unit.SLOPE) and 0 < abs(value) < 0.1:  # rewards come on any scale
        return f"{value:{sign}#.3g}" if abs(value) > 1e-12 else f"{0:{sign}.3f}"
    if ("push" in metric or metric == "mean_loss") and 1e-6 < abs(value) < 0.01:  # and so do losses
        return f"{value:{sign}.{1 - int(np.floor(np.log10(abs(value))))}f}"
    if unit is Unit.TOKENS:
        return f"{value:{sign},.0f}"
    if unit is Unit.AUROC:
        return f"{value:{sign}.2f}"
    return f"{round(value, 3) + 0:{sign}.3f}"


def with_interval(value: float, low: float, high: float, metric: str, *, signed: bool = False) -> str:
    texts = [figure(number, metric, signed=signed) for number in (value, low, high)]
    if unit_of(metric) is Unit.SLOPE and not np.isnan(low) and (low or high):  # all three to the same digits
        digits = min(slope.digits_for(Estimate(value, low, high, np.nan, 0)), 7) - 1
        texts = [f"{round(number, digits) + 0:+.{max(digits, 0)}f}" for number in (value, low, high)]
    return texts[0] if np.isnan(low) else "{} [{}, {}]".format(*texts)


def turn_cells(report: Report) -> Cells:
    """The means by turn and around tools, with a column for each pair. Nothing for single turns."""
    mean, pairs = report.sums.signal.named("mean_delta"), report.sums.run.contents.pairs
    lines: dict[str, dict[Pair, str]] = {}
    for by in ("turn", "tool"):
        for row in report.breakdowns[by].to_dict("records") if by in report.breakdowns else ():
            label = f"{row['group']} turn" if by == "turn" else row["group"]
            line = lines.setdefault(label.replace("on turn", "turn on"), {})
            line[Pair(row["teacher"], row["context"])] = with_interval(
                row[mean], row["low"], row["high"], mean
            )
    rows = [[label, *(line.get(pair, "-") for pair in pairs)] for label, line in lines.items()]
    return [[mean.replace("_", " "), *map(str, pairs)], *rows] if rows else []


def headline(report: Report) -> str:
    counts, floor = report.counts, report.sums.noise_floor
    parts = [f"{count(counts['n_rollouts'], 'rollout')} of {count(counts['n_problems'], 'problem')}"]
    parts += _grades(report) or ["no rewards"]
    lengths = report.sums.rollouts["length"][report.sums.rollouts["length_known"]]
    parts += [f"{lengths.mean():,.0f} tokens on average" if len(lengths) else "no tokens yet"]
    parts += filter(None, [report.sums.signal.label, f"tie threshold {report.sums.tie:g}"])
    return ", ".join([*parts, *([] if floor is None else [f"noise floor {floor:.2g}"])])


def extent(training: Training) -> str:
    logged = count(len(training.run.contents.by_step), "logged step")
    first, last = training.span
    return f"{count(len(training.run), 'rollout')} in {logged}, from step {first} to step {last}"


def latest_steps(training: Training) -> str:
    return f"The latest model, in {training.latest_span}"


def _grades(report: Report) -> list[str]:
    counts, verdicts, parts = report.counts, report.sums.run.contents.verdicts, []
    if counts["n_graded"] and not verdicts.rewards_only:
        rule = f" ({verdicts.meaning})" if verdicts.by_threshold else ""
        rule = " (by the correctness column)" if verdicts.has_column else rule
        parts.append(f"{counts['n_right'] / counts['n_graded']:.0%} right{rule}")
    if not (verdicts.pass_or_fail or np.isnan(report.mean_reward)):
        parts.append(f"mean reward {figure(report.mean_reward, 'mean_reward')}")
    return parts


def summary_cells(report: Report) -> Cells:
    """A row per pair. The reward slope leads where there is one, as it is the better evidence."""
    table, figures = report.summary, _Figures(report)
    sloped = any(np.isfinite(e.value) for e in figures.estimates("reward_slope"))
    columns = {"teacher / context": list(map(str, report.effects))}
    columns |= _slope_columns(report, figures) if sloped else _ranking_columns(report, figures)
    columns["teacher's\naccuracy"] = figures.plain("teacher_accuracy")
    if "teacher_reward" in table:
        columns["teacher's\nreward"] = figures.plain("teacher_reward")
    if (shared := report.sums.signal.named("shared_mean_delta")) in table:
        columns[f"on {table['n_shared'].iloc[0]} shared"] = [figure(value, shared) for value in table[shared]]
    if "coverage" in table:
        columns["coverage"] = ["-" if share != share else f"{share:.1%}" for share in table["coverage"]]
    left_out = table[["n_unscored", "n_zero", "n_misaligned"]].sum(axis=1) - table.get("n_joined", 0)
    if left_out.any():
        columns["tokens\nleft out"] = [f"{n:,}" for n in left_out]
    filled = [[heading, *cells] for heading, cells in columns.items() if set(cells) - {"-"}]
    return list(map(list, zip(*filled, strict=True)))


class _Figures:
    """A metric of each pair in turn, by the name that it has without a loss."""

    def __init__(self, report: Report) -> None:
        self._report = report

    def estimates(self, name: str, control: str | None = None) -> list[Estimate]:
        return [self._report.estimate(pair, name, control) for pair in self._report.effects]

    def plain(self, name: str, control: str | None = None) -> list[str]:
        return [figure(e.value, self._report.sums.signal.named(name)) for e in self.estimates(name, control)]

    def bracketed(self, name: str) -> list[str]:
        named = self._report.sums.signal.named(name)
        return [with_interval(e.value, e.low, e.high, named) for e in self.estimates(name)]


def _slope_columns(report: Report, figures: _Figures) -> dict[str, list[str]]:
    steps = {
        "reward gain,\n10% step": (whole := figures.estimates("reward_slope")),
        "of that, on\nthe answer": figures.estimates("reward_slope_answer"),
        **{f"minus\n{_MINUS[c]}": figures.estimates("net_reward_slope", c) for c in CONTROLS},
    }
    digits = slope.digits_for(*whole)
    title, ranking = _ranking(report)
    return {
        "verdict": [effect.value for effect in report.effects.values()],
        **{
            heading: [slope.per_step(e, digits).replace(" ", "") for e in estimates]
            for heading, estimates in steps.items()
        },
        title: figures.plain(ranking),
        f"mean\n{report.sums.signal.word}": figures.plain("mean_delta"),
    }


def _ranking_columns(report: Report, figures: _Figures) -> dict[str, list[str]]:
    title, ranking = _ranking(report)
    return {
        "tokens": [f"{n:,}" for n in report.summary["n_tokens"]],
        f"mean {report.sums.signal.word}": figures.bracketed("mean_delta"),
        "tokens\nraised": figures.plain("teacher_share"),
        "tokens\nlowered": figures.plain("student_share"),
        title: figures.bracketed(ranking),
        "within a\nproblem": figures.plain(f"{ranking}_within"),
        **{f"AUROC minus\n{_MINUS[c]}": figures.plain("net_auroc", c) for c in CONTROLS},
    }


def _ranking(report: Report) -> tuple[str, str]:
    by_reward = report.sums.run.contents.verdicts.rewards_only
    return ("reward\nrank correlation", "rank_correlation") if by_reward else ("AUROC", "auroc")


def table_key(report: Report) -> str:
    """For the terminal, where no heading can explain itself on hover."""
    signal = report.sums.signal
    if signal.loss:
        beyond = f" more than it would under {signal.control}" if signal.control else ""
        parts = [f"A token's push is positive if training with this loss favours it{beyond}."]
    else:
        baseline = f"its log-prob under {signal.control}" if signal.control else "the student's"
        parts = [f"A token's delta is the teacher's log-prob minus {baseline}."]
    if any(pair.teacher == "self" for pair in report.effects):
        parts.append("The teacher self is the student's own model.")
    figures = _Figures(report)
    nets = (
        e for c in CONTROLS for name in ("net_reward_slope", "net_auroc") for e in figures.estimates(name, c)
    )
    if any(np.isfinite(e.value) for e in nets):
        parts.append("A column headed minus measures the hint against that control.")
    return " ".join([*parts, "Brackets and \u00b1 give 95% intervals."])


def free_baselines(report: Report) -> str | None:
    """The baselines that need no teacher, which a teacher has to beat."""
    title, ranking = _ranking(report)
    parts = list(_free_rankings(report, title.replace("\n", " "), ranking))
    if not np.isnan((sharper := report.estimate(STUDENT_PAIR, "sharpening_slope")).value):
        parts.append(f"lowering the temperature by 10% changes expected reward by {slope.per_step(sharper)}.")
    return f"Without any teacher, {' Simply '.join(parts)}" if parts else None


def _free_rankings(report: Report, title: str, ranking: str) -> Iterator[str]:
    """The baseline rankings, on the rollouts of the pair that has scored the most."""
    for pair in sorted(report.effects, key=lambda pair: -np.count_nonzero(report.sums.tables[pair]["all.n"])):
        own, length = (report.estimate(pair, f"{ranking}_{by}").value for by in ("student", "length"))
        if not np.isnan(own + length):
            yield (
                f"ranking by the student's own log-prob gives {title} {figure(own, ranking)}, "
                f"and ranking by length gives {figure(length, ranking)}."
            )
            return


def grouped_findings(report: Report) -> list[Finding]:
    """Each pair keeps its own figure and examples."""
    found: dict[tuple[str, object, str], Finding] = {}
    for row in report.findings.to_dict("records"):
        pair = Pair(row["teacher"], row["context"]) if isinstance(row["teacher"], str) else STUDENT_PAIR
        control = row["control"] if isinstance(row["control"], str) else None
        new = Finding(row["finding"], row["severity"], row["advice"], [])
        finding = found.setdefault((new.name, control, new.advice), new)
        own = Estimate(row["value"], row["low"], row["high"], np.nan, 0)
        is_slope = unit_of(row["metric"]) is Unit.SLOPE
        brief = (
            slope.per_step(own)
            if is_slope
            else figure(own.value, row["metric"], signed="gain" in row["metric"])
        )
        finding.cases.append(Case(pair, row["text"], brief, row["examples"]))
    return list(found.values())


def no_findings(report: Report) -> Sequence[str]:
    """Says that there is no finding, unless there were too few problems to test, which another line says."""
    tried = report.counts["n_problems"] >= MIN_PROBLEMS and report.effects
    return ["No finding is statistically significant in this run."] if tried and report.findings.empty else []
