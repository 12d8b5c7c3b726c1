"""Apply the rules to a run, correcting for their number."""

from collections import Counter
from collections.abc import Iterator
from string import Formatter
from typing import Any, Literal

import numpy as np
import pandas as pd

from tokenwin.analysis import slope
from tokenwin.analysis.bootstrap import UNKNOWN, Estimate
from tokenwin.analysis.examples import examples_of
from tokenwin.analysis.metrics import OF_ROLLOUTS, Unit, against, of_pairs, unit_of
from tokenwin.analysis.rules import RULES, Rule
from tokenwin.analysis.sums import CONTROLS, RunSums
from tokenwin.analysis.training.changes import Training
from tokenwin.run.delta import DEFAULT_TIE
from tokenwin.run.loss import follows_delta
from tokenwin.run.records import STUDENT_PAIR, Pair
from tokenwin.run.run import Run, check_run
from tokenwin.run.signal import Signal

_COLUMNS = [
    *("finding", "severity", "teacher", "context", "metric"),
    *("value", "low", "high", "text", "advice", "examples", "control"),
]
_SAME_MODEL = ("model", "weight_version")
Family = Literal["rollouts", "slopes", "others"]


def findings(run: Run, tie: float = DEFAULT_TIE, *, include_misaligned: bool = False) -> pd.DataFrame:
    """List what stands out in a run, such as a teacher that favours wrong answers, the most serious first.

    A finding must reach a minimum effect, and stay significant after correcting for the number of tests.
    docs/report.md lists the thresholds.

    Args:
        run: The run to check.
        tie: A token whose delta is within this many nats of 0 counts as a tie.
        include_misaligned: Also count imported rollouts whose log-probs look shifted against their tokens.

    Returns:
        A row for each finding, with its figure and 95% interval, a sentence, advice and example rollouts.
        For a run with several training steps, any breakdowns of training come first, then a note on what was
        checked, and then the findings of the latest steps. An extra column, `step`, says where each begins.

    Example:
        >>> table = tw.findings(tw.sample())
        >>> table.query("severity == 'caution'")["finding"].unique().tolist()
        ['copies_answer', 'leakage', 'stop_lowered']
    """
    check_run(run)
    run = Run(run.contents.trusting_misaligned(include_misaligned))
    if not (training := Training.of(run)):
        return Findings(RunSums(run, tie)).table()
    rows: list[list[Any]] = [
        [
            *(c.kind.name, c.severity, *c.pair, c.kind.curve, c.figure.value, c.figure.low, c.figure.high),
            *(c.text, c.kind.advice, c.examples, None, c.step),
        ]
        for c in training.changes
    ]
    text = " ".join([*training.remarks, f"The findings below describe only {training.latest_span}."])
    rows.append(
        ["training", "note", *STUDENT_PAIR, None, *[np.nan] * 3, text, "", [], None, training.span.first]
    )
    latest = Findings(RunSums(training.latest, tie)).table()
    rows += [[*row, training.latest_span.first] for row in latest.to_numpy().tolist()]
    return pd.DataFrame(rows, columns=[*_COLUMNS, "step"])


class PairFigures:
    """The metrics of one pair, by name, worked out when a rule or a sentence first asks."""

    def __init__(self, sums: RunSums, pair: Pair, tried: Counter[Family]) -> None:
        self.pair, self.signal, self._tried = pair, sums.signal, tried
        self.is_narrowed = bool(sums.run.contents.windows)
        self.totals = sums.totals(None if pair.is_student else pair)
        self._metrics = OF_ROLLOUTS | of_pairs(self.signal)
        self._known: dict[tuple[str, str | None], Estimate] = {}

    def __call__(self, name: str, control: str | None = None) -> Estimate:
        if (name, control) not in self._known:
            metric = (against(control) if control else self._metrics).get(self.signal.named(name))
            self._known[name, control] = metric.estimate(self.totals) if metric else UNKNOWN
        return self._known[name, control]

    def tests(self, name: str) -> int:
        """The Bonferroni divisor. The reward slopes are the main evidence, so half of the 5% is theirs."""
        family = _family(name)
        shared = family != "rollouts" and self._tried["slopes"] > 0 and self._tried["others"] > 0
        return max(self._tried[family], 1) * (2 if shared else 1)

    def is_clear(self, name: str, null: float, control: str | None = None) -> bool:
        return self(name, control).differs_from(null, self.tests(name))

    def sentence(self, rule: Rule) -> str:
        step = step_of(self.signal, "this teacher")
        words = {"delta": self.signal.word, "nats": " nats" * (not self.signal.loss)}
        words |= {"step": step[0].upper() + step[1:], "step_": step}
        text = ""
        for plain, name, spec, _ in Formatter().parse(rule.says):
            text, form = text + plain, spec or ""
            if name == "figure":
                text += self._figure(rule.metric, rule.control, rule.form, interval=True)
            elif name:
                control = rule.control if name in against("") else None
                text += words[name] if name in words else self._figure(name, control, form, interval=False)
        return text

    def _figure(self, name: str, control: str | None, form: str, *, interval: bool) -> str:
        e = self(name, control)
        if np.isnan(e.value):
            return "unknown"
        if unit_of(name) is Unit.SLOPE:
            return slope.per_step(e)
        if self.signal.loss and unit_of(name) in (Unit.SIGNED, Unit.NATS):
            form = "+.2g"
        return f"{e.value:{form}}" + (f" [{e.low:{form}}, {e.high:{form}}]" if interval else "")


class Findings:
    def __init__(self, sums: RunSums) -> None:
        self.sums, tried = sums, Counter[Family]()
        self.figures = {p: PairFigures(sums, p, tried) for p in (STUDENT_PAIR, *sums.run.contents.pairs)}
        tests = list(self._tests())
        # Each is two-sided, so the rules on one metric count once.
        tried.update(_family(name) for name, *_ in {(r.metric, r.control, pair) for r, pair in tests})
        self.held = [(rule, pair) for rule, pair in tests if self._holds(rule, self.figures[pair])]

    def has(self, name: str, pair: Pair, control: str | None = None) -> bool:
        return any((rule.name, rule.control, its) == (name, control, pair) for rule, its in self.held)

    def table(self) -> pd.DataFrame:
        rows: list[list[Any]] = []
        for rule, pair in self.held:
            figures, metric = self.figures[pair], self.sums.signal.named(rule.metric)
            e, examples = figures(rule.metric, rule.control), examples_of(rule, pair, self.sums)
            advice = rule.advice + ("" if is_students_model(pair, self.sums.run) else rule.if_another_model)
            labels = (rule.name, rule.severity, *pair, metric)
            rows.append(
                [*labels, e.value, e.low, e.high, figures.sentence(rule), advice, examples, rule.control]
            )
        return pd.DataFrame(rows, columns=_COLUMNS)

    def _tests(self) -> Iterator[tuple[Rule, Pair]]:
        for rule in RULES:
            for pair in [STUDENT_PAIR] if rule.metric in OF_ROLLOUTS else self.sums.run.contents.pairs:
                applies = pair.is_student or _applies(rule, pair, self.sums)
                if applies and not np.isnan(self.figures[pair](rule.metric, rule.control).error):
                    yield rule, pair

    def _holds(self, rule: Rule, of: PairFigures) -> bool:
        scale = self.sums.signal.scale if unit_of(rule.metric) is Unit.SIGNED else 1
        if rule.needs_signal and not of("beyond_noise_share").value > 0:
            return False
        if rule.metric.startswith("net_") and not of.totals.table[f"against {rule.control}.moved"].any():
            return False  # the two contexts differ only by rounding
        reached = rule.reached_by(of(rule.metric, rule.control).value / scale)
        return reached and of.is_clear(rule.metric, rule.null, rule.control) and rule.only_if(of)


def step_of(signal: Signal, teacher: str) -> str:
    """Under another loss, or from a control, the step does not lead to the teacher itself."""
    if signal.control or (signal.loss and not follows_delta(signal.loss)):
        return f"a 10% step along the {signal.word} that {teacher} gives"
    return f"a 10% step towards {teacher}"


def whole_step(signal: Signal) -> str:
    """Completes "A 10% step moves the student's log-probs a tenth of ..."."""
    if signal.loss and not follows_delta(signal.loss):
        return "the way that the loss asks for"
    return "the gap between the teacher and its control" if signal.control else "the way to the teacher's"


def _family(metric: str) -> Family:
    return (
        "rollouts" if metric in OF_ROLLOUTS else "slopes" if metric.startswith("reward_slope") else "others"
    )


def _applies(rule: Rule, pair: Pair, sums: RunSums) -> bool:
    """A false hint is only a control that no one trains on, so it gets no findings."""
    if sums.is_only_control(pair) or is_null(pair, sums.run) != (rule.applies_to == "null pairs"):
        return False
    if rule.rewards_only and not sums.run.contents.verdicts.rewards_only:
        return False
    if rule.applies_to == "leads" and pair.context in CONTROLS:
        return [teacher for teacher, _ in sums.run.contents.pairs].count(pair.teacher) == 1
    if rule.metric == "net_reward_slope" and is_null(Pair(pair.teacher, rule.control), sums.run):
        return False  # the pair's own slope again
    return rule.control is None or rule.control in sums.controls_of(pair)


def is_null(pair: Pair, run: Run) -> bool:
    """Is this the null experiment: the student's own model and prompts, compared with the student?"""
    settings = run.contents.provenance.settings
    student, teacher = settings.student, settings.of_pair(pair)
    if run.contents.signal.control or not (student and teacher and student.prompts_digest):
        return False
    return is_students_model(pair, run) and student.prompts_digest == teacher.prompts_digest


def is_students_model(pair: Pair, run: Run) -> bool:
    settings = run.contents.provenance.settings
    student, teacher = settings.student, settings.of_pair(pair)
    if not (student and teacher):
        return pair.teacher == "self"
    return all(getattr(student, name) == getattr(teacher, name) for name in _SAME_MODEL)
