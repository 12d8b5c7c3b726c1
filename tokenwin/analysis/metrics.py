"""Every pooled metric, as a function of the run's sums. docs/metrics.md defines each."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from tokenwin.analysis import formulas, outcome, slope
from tokenwin.analysis.bootstrap import (
    CHANGE_OF_SHARE,
    CORRELATION,
    MIN_PROBLEMS,
    SHARE,
    UNKNOWN,
    Bounds,
    Estimate,
    Totals,
)
from tokenwin.analysis.formulas import excess_of, mean, per, signal_of
from tokenwin.analysis.sums import RunSums
from tokenwin.run.delta import DEFAULT_TIE
from tokenwin.run.records import STUDENT_PAIR, Pair
from tokenwin.run.run import Run
from tokenwin.run.verdicts import NOT_PASS_OR_FAIL, Verdicts

SIGNAL = "Is there signal, or only noise?"
BETTER = "Is the teacher any better?"
OUTCOME = "Does it favour right answers?"
HINT = "Is it the hint, or would any text do?"
WHERE = "Where is the signal?"
WHAT = "What would it teach?"
STABLE = "Would training be stable?"
QUESTIONS = (SIGNAL, BETTER, OUTCOME, HINT, WHERE, WHAT, STABLE)

_COLUMNS = [
    "teacher",
    "context",
    "question",
    "metric",
    "control",
    "value",
    "low",
    "high",
    "n_problems",
    "note",
]
_SCORED = "no token has both log-probs"
_REWARDS = "needs rewards: score problems that have answers, or give --reward"
_BOTH = "needs scored rollouts with right and wrong rewards"
_VARIED = "needs scored rollouts whose rewards differ"
_TEXTS = "needs the tokens' ids or texts: give --tokenizer"
_TOP = "needs --top-logprobs"
_NO_SIGNAL = "every delta is 0 or unknown"
_WITHIN = " in one problem: raise --n-samples-per-prompt"
_CHOSEN_IDS = "needs --top-logprobs, on a backend that can score chosen ids"
_SAMPLES = "needs --teacher-samples"
_GRADED_SAMPLES = f"{_SAMPLES}, and rewards"
_TOO_FEW = f"cannot tell: an interval needs {MIN_PROBLEMS} problems"


class Unit(Enum):
    SHARE = auto()
    NATS = auto()
    SIGNED = auto()  # nats or probability, whose sign is the point
    TOKENS = auto()
    REWARD = auto()
    AUROC = auto()
    CORRELATION = auto()
    NUMBER = auto()


@dataclass(frozen=True)
class Metric:
    name: str
    question: str
    unit: Unit
    formula: formulas.Formula
    without: str  # why it may have no value, and which option would supply it
    needs: str | None = None  # a group of sums that only some runs have
    bounds: Bounds | None = None  # for one that counts outcomes, on which a few problems may agree by chance
    judges: tuple[Literal["student", "teacher"], ...] = ()  # whose answers it counts as right or wrong

    def is_held_by(self, totals: Totals) -> bool:
        return totals.n_problems > 0 and (self.needs is None or f"{self.needs}.n" in totals)

    def estimate(self, totals: Totals) -> Estimate:
        return Estimate.of(*self.formula(totals)).within(self.bounds) if self.is_held_by(totals) else UNKNOWN

    def difference(self, ours: Totals, theirs: Totals) -> Estimate:
        if not (self.is_held_by(ours) and self.is_held_by(theirs)):
            return UNKNOWN
        (a, a_problems), (b, b_problems) = self.formula(ours), self.formula(theirs)
        change = Estimate.of(a - b, min(a_problems, b_problems))
        return change.within(CHANGE_OF_SHARE if self.bounds == SHARE else None)

    def note(self, estimate: Estimate, verdicts: Verdicts) -> str | None:
        if not np.isnan(estimate.value):
            return _TOO_FEW if np.isnan(estimate.low) else None
        if self.unit is Unit.CORRELATION and verdicts.has_rewards and verdicts.pass_or_fail:
            return "the rewards are pass or fail, for which AUROC answers this"
        unjudged = {"student": verdicts.rewards_only, "teacher": verdicts.teachers_rewards_only}
        return NOT_PASS_OR_FAIL if any(unjudged[who] for who in self.judges) else self.without


def _by_name(*metrics: Metric) -> dict[str, Metric]:
    return {metric.name: metric for metric in metrics}


def _auroc(name: str, formula: formulas.Formula, without: str = _BOTH) -> Metric:
    return Metric(name, OUTCOME, Unit.AUROC, formula, without, bounds=SHARE, judges=("student",))


def _correlation(name: str, formula: formulas.Formula, without: str) -> Metric:
    return Metric(name, OUTCOME, Unit.CORRELATION, formula, f"{_VARIED}{without}", bounds=CORRELATION)


# fmt: off
OF_ROLLOUTS = _by_name(
    Metric("accuracy", BETTER, Unit.SHARE, per("right", "graded"), _REWARDS, None, SHARE, ("student",)),
    Metric("mean_reward", BETTER, Unit.REWARD, per("reward", "rewarded"), _REWARDS),
    Metric("length", BETTER, Unit.TOKENS, per("length", "length_known"), _TEXTS),
    Metric("cut_share", WHAT, Unit.SHARE, per("cut", "finish_known"), "the finish reasons are unknown",
           bounds=SHARE),
)
OF_PAIRS = _by_name(
    Metric("mean_delta", SIGNAL, Unit.SIGNED, mean("all"), _SCORED),
    Metric("mean_abs_delta", SIGNAL, Unit.SIGNED, per("all.abs", "all.n"), _SCORED),
    Metric("k1", SIGNAL, Unit.NATS, per("all.sum", "all.n", -1), _SCORED),
    Metric("k2", SIGNAL, Unit.NATS, per("square", "all.n", 0.5), _SCORED),
    Metric("k3", SIGNAL, Unit.NATS, per("k3", "all.n"), _SCORED),
    Metric("probability_gap", SIGNAL, Unit.SIGNED, per("gap", "all.n"), _SCORED),
    *(Metric(f"{winner}_share", SIGNAL, Unit.SHARE, per(winner, "all.n"), _SCORED)
      for winner in ("teacher", "student", "tie")),
    Metric("beyond_noise_share", SIGNAL, Unit.SHARE, per("beyond noise.n", "all.n"), _SCORED),
    Metric("teacher_accuracy", BETTER, Unit.SHARE, per("own.right", "own.graded"), _GRADED_SAMPLES,
           bounds=SHARE, judges=("teacher",)),
    Metric("accuracy_gain", BETTER, Unit.SHARE, formulas.accuracy_gain, _GRADED_SAMPLES,
           bounds=CHANGE_OF_SHARE, judges=("student", "teacher")),
    Metric("teacher_reward", BETTER, Unit.REWARD, per("own.reward", "own.rewarded"), _GRADED_SAMPLES),
    Metric("teacher_length", BETTER, Unit.TOKENS, per("own.length", "own.n"), _SAMPLES),
    Metric("reward_slope", OUTCOME, Unit.REWARD, lambda t: slope.draws(t, t.table["step"]), _TOP),
    _auroc("auroc", lambda t: outcome.auroc(t, outcome.means(t))),
    _auroc("auroc_within", lambda t: outcome.auroc_within(t, outcome.means(t)), _BOTH + _WITHIN),
    _auroc("auroc_length", lambda t: outcome.auroc(t, outcome.lengths(t))),
    _correlation("rank_correlation", lambda t: outcome.rank_correlation(t, outcome.means(t)),
                 ", and whose mean deltas do"),
    _correlation("rank_correlation_within",
                 lambda t: outcome.rank_correlation_within(t, outcome.means(t)), _WITHIN),
    _correlation("rank_correlation_length", lambda t: outcome.rank_correlation(t, outcome.lengths(t)),
                 ", and whose lengths do"),
    Metric("first_token_delta", WHERE, Unit.SIGNED, mean("first token"), "no first token is scored"),
    Metric("mean_delta_after_first", WHERE, Unit.NATS, formulas.mean_outside("first token"), _SCORED),
    Metric("first_token_signal", WHERE, Unit.SHARE, signal_of("first token"), _NO_SIGNAL),
    Metric("first_token_share", WHERE, Unit.SHARE, per("first token.n", "all.n"), _SCORED),
    Metric("think_delta", WHERE, Unit.SIGNED, mean("segment think"), "no rollout thinks"),
    Metric("answer_delta", WHERE, Unit.SIGNED, mean("final answer"), "no rollout marks its answer"),
    Metric("stop_signal", WHERE, Unit.SHARE, signal_of("stop"), _NO_SIGNAL),
    Metric("top_percent_signal", WHERE, Unit.SHARE, formulas.top_percent, _NO_SIGNAL),
    Metric("fork_signal", WHERE, Unit.SHARE, signal_of("forks"), _TOP, "forks"),
    Metric("fork_delta", WHERE, Unit.SIGNED, mean("forks"), _TOP, "forks"),
    Metric("stop_delta", WHAT, Unit.SIGNED, mean("stop"), "no rollout has a scored EOS"),
    Metric("stop_excess", WHAT, Unit.SIGNED, excess_of("stop"), "no rollout has a scored EOS"),
    Metric("think_end_delta", WHAT, Unit.SIGNED, mean("end of thinking"), "no rollout ends a think block"),
    Metric("hesitation_excess", WHAT, Unit.SIGNED, formulas.hesitation,
           "no hesitation word was found beside others of like probability"),
    Metric("leak_excess", WHAT, Unit.SIGNED, excess_of("leaked"),
           "no rollout repeats words that only the teacher's prompt holds"),
    Metric("repeat_share", WHAT, Unit.SHARE, per("repeated.n", "identified.n"), _TEXTS),
    Metric("repeat_excess", WHAT, Unit.SIGNED, excess_of("repeated"), "no repeat was found"),
    Metric("entropy_gap", WHAT, Unit.SIGNED, mean("entropy_gap"), _TOP, "entropy_gap"),
    Metric("clipped_share", STABLE, Unit.SHARE, per("clip.n", "all.n"), _SCORED),
    Metric("clipped_signal", STABLE, Unit.SHARE, per("clip.abs", "unclipped"), _NO_SIGNAL),
    Metric("ess_fraction", STABLE, Unit.NUMBER, formulas.effective_sample, _SCORED),
    Metric("top_overlap", STABLE, Unit.NUMBER, per("top.overlap", "top.n"), _TOP, "top"),
    Metric("top_student_mass", STABLE, Unit.NUMBER, per("top.student_mass", "top.n"), _TOP, "top"),
    Metric("top_teacher_mass", STABLE, Unit.NUMBER, per("top.teacher_mass", "top.n"), _TOP, "top"),
    Metric("top1_agreement", STABLE, Unit.NUMBER, per("top.agree", "top.n"), _TOP, "top"),
    *(Metric(name, STABLE, Unit.NATS, mean(name), _CHOSEN_IDS, name)
      for name in ("reverse_kl", "forward_kl", "jsd")),
)
# fmt: on
METRICS = OF_ROLLOUTS | OF_PAIRS


def against(control: str) -> dict[str, Metric]:
    """The metrics that set a context against a control, on the tokens that both have scored."""
    group, without = f"against {control}", "the two share no scored token"
    moved = per(f"{group}.theirs", f"{group}.own")
    return _by_name(
        Metric("contrast", HINT, Unit.SIGNED, mean(group), without, group),
        Metric("abs_contrast", HINT, Unit.SIGNED, per(f"{group}.abs", f"{group}.n"), without, group),
        Metric("control_ratio", HINT, Unit.SHARE, moved, "the hint moves no shared token", group),
    )


def pass_at(k: int) -> Metric:
    formula, without = partial(formulas.pass_at, k=k), f"needs {k} rewards for a problem"
    return Metric(f"pass@{k}", BETTER, Unit.SHARE, formula, without, bounds=SHARE, judges=("student",))


@cache
def unit_of(name: str) -> Unit:
    """Of any name in the tables of `metrics` and `compare`. The noise floor and percentiles are nats."""
    metric = pass_at(1) if name.startswith("pass@") else (METRICS | against("")).get(name)
    return metric.unit if metric else Unit.NATS


def metrics(run: Run, tie: float = DEFAULT_TIE, *, include_misaligned: bool = False) -> pd.DataFrame:
    """A row per metric and (teacher, context), with its 95% interval.

    `note` says why a figure or its interval is absent, or else what biases it.
    `control` names the context that a contrast is against. Rows with no teacher describe the rollouts.
    """
    return metrics_table(RunSums(Run(run.contents.trusting_misaligned(include_misaligned)), tie))


def _caveats(sums: RunSums, pair: Pair) -> dict[str, str]:
    """For the metrics that have a value, but not quite the one that their name promises."""
    if pair.is_student:
        return {}
    caveats: dict[str, str] = {}
    contents = sums.run.contents
    settings, truncated = contents.provenance.settings, contents.provenance.imported.top_p_truncated
    if truncated or {settings.temperature, settings.top_p} - {None, 1}:
        caveats |= dict.fromkeys(("k1", "k2", "k3"), "biased: not sampled at temperature 1 and top-p 1")
    elif sums.tables[pair]["n_zero"].any():
        caveats |= dict.fromkeys(("k1", "k2", "k3"), "biased: leaves out tokens of probability zero")
    for scorer, names in (
        (STUDENT_PAIR, ("fork_signal", "fork_delta", "entropy_gap")),
        (pair, ("entropy_gap",)),
    ):
        scores = (record.score(scorer) for record in contents.index)
        if any(score and score.entropy_exact is False for score in scores):
            caveats |= dict.fromkeys(names, "entropy is estimated from the top tokens")
    return caveats


def metrics_table(sums: RunSums) -> pd.DataFrame:
    rows: list[list[Any]] = []

    def add(pair: Pair, control: str | None, totals: Totals, chosen: dict[str, Metric]) -> None:
        caveats = _caveats(sums, pair)
        for name, metric in chosen.items():
            e = metric.estimate(totals)
            note = metric.note(e, sums.run.contents.verdicts) or caveats.get(name)
            rows.append([*pair, metric.question, name, control, e.value, e.low, e.high, e.n_problems, note])

    def add_plain(pair: Pair, question: str, name: str, value: float | None, without: str) -> None:
        value = np.nan if value is None else value
        note = without if np.isnan(value) else "no interval"
        rows.append([*pair, question, name, None, value, np.nan, np.nan, 0, note])

    add(STUDENT_PAIR, None, sums.totals(None), OF_ROLLOUTS)
    add_plain(STUDENT_PAIR, SIGNAL, "noise_floor", sums.noise_floor, "measured only by tokenwin score")
    for pair in sums.run.contents.pairs:
        totals = sums.totals(pair)
        add(pair, None, totals, OF_PAIRS)
        for control in sums.controls_of(pair):
            add(pair, control, totals, against(control))
        for share, value in sums.tails(pair).items():
            add_plain(pair, STABLE, f"delta_p{100 * share:g}", value, _SCORED)
    return pd.DataFrame(rows, columns=_COLUMNS)
