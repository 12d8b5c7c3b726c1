"""Every pooled metric, as a function of the run's sums. docs/metrics.md defines each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache, partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from tokenwin.analysis import caveats, formulas, outcome, slope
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
from tokenwin.analysis.formulas import excess_of, less, mean, over_free, per, signal_of, step_in
from tokenwin.analysis.sums import RunSums
from tokenwin.run.delta import DEFAULT_TIE
from tokenwin.run.directions import PARTS
from tokenwin.run.loss import Loss
from tokenwin.run.records import STUDENT_PAIR, Pair
from tokenwin.run.run import Run, check_run
from tokenwin.run.signal import Signal
from tokenwin.run.verdicts import NOT_PASS_OR_FAIL
from tokenwin.text.arrays import Floats

REWARD = "Would a step towards it raise the reward?"
STUDENT = "How does the student do?"
SIGNAL = "Is there signal, or only noise?"
BETTER = "Is the teacher any better?"
OUTCOME = "Does it favour right answers?"
HINT = "Is it the hint, or would any text do?"
WHERE = "Where is the signal?"
AGENTS = "How does it differ by turn, and around tools?"
WHAT = "What would it teach?"
STABLE = "Would training be stable?"
QUESTIONS = (REWARD, STUDENT, SIGNAL, BETTER, OUTCOME, HINT, WHERE, AGENTS, WHAT, STABLE)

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
# The notes that explain a missing figure.
CANNOT_TELL = "This run cannot tell."
NO_THRESHOLD = f"No rollout counts as right or wrong, because {NOT_PASS_OR_FAIL}."
NEEDS_REWARDS = f"This needs {caveats.REWARDS}."
_SCORED = "No token has both the student's and the teacher's log-prob."
_BOTH = "This needs scored rollouts with both right and wrong answers"
_VARIED = "This needs scored rollouts whose rewards differ"
_WITHIN = " within one problem. Raise --n-samples-per-prompt."
_TEXTS = "This needs the tokens' ids or texts. Name the student's tokenizer with --tokenizer."
_TOP = "This needs the models' top tokens. Score with --top-logprobs."
_NO_SIGNAL = "Every delta is 0 or unknown."
_NO_EOS = "No rollout has a scored EOS token."
_CHOSEN_IDS = "This needs --top-logprobs, on a backend that can score any chosen token."
_SAMPLES = "This needs the teacher's own answers (--teacher-samples)."
_GRADED_SAMPLES = "This needs the teacher's own answers (--teacher-samples), and rewards for them."


class Unit(Enum):
    SHARE = auto()
    NATS = auto()
    SIGNED = auto()  # nats or probability, whose sign is the point
    TOKENS = auto()
    REWARD = auto()
    SLOPE = auto()  # reward per unit of step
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
    scores: Callable[[Totals], Floats] | None = None  # for a reward slope: each rollout's step

    def is_held_by(self, totals: Totals) -> bool:
        return totals.n_problems > 0 and (self.needs is None or f"{self.needs}.n" in totals)

    def estimate(self, totals: Totals) -> Estimate:
        if not self.is_held_by(totals):
            return UNKNOWN
        if self.scores:
            return slope.estimate(totals, self.scores(totals))
        return Estimate.of(*self.formula(totals)).within(self.bounds)

    def difference(self, ours: Totals, theirs: Totals) -> Estimate:
        if not (self.is_held_by(ours) and self.is_held_by(theirs)):
            return UNKNOWN
        (a, a_problems), (b, b_problems) = self.formula(ours), self.formula(theirs)
        change = Estimate.of(a - b, min(a_problems, b_problems))
        return change.within(CHANGE_OF_SHARE if self.bounds == SHARE else None)

    def note(self, estimate: Estimate, sums: RunSums, pair: Pair) -> str | None:
        """Why the figure or its interval is absent."""
        verdicts, of_steps = sums.run.contents.verdicts, self.scores or self.question == REWARD
        if not np.isnan(estimate.value):
            which = " whose rollouts differ in reward" if of_steps else ""
            too_few = f"{CANNOT_TELL} An interval needs at least {MIN_PROBLEMS} problems{which}."
            return too_few if np.isnan(estimate.low) else None
        if of_steps:
            return caveats.why_no_slope(sums, pair) or self.without
        if self.unit is Unit.CORRELATION and verdicts.has_rewards and verdicts.pass_or_fail:
            return "The rewards are pass or fail, so see the AUROC instead."
        unjudged = {"student": verdicts.rewards_only, "teacher": verdicts.teachers_rewards_only}
        if any(unjudged[who] for who in self.judges):
            return NO_THRESHOLD
        if self.without in (_TOP, _CHOSEN_IDS) and sums.run.contents.is_from_arrays:
            return "This needs both models' logits."
        if self.without == _GRADED_SAMPLES and verdicts.has_rewards:
            has_answers = sums.tables[pair]["own.n"].any()
            return "None of the teacher's own answers was graded." if has_answers else _SAMPLES
        if self.question == OUTCOME and not verdicts.has_rewards and not verdicts.has_column:
            return NEEDS_REWARDS
        return (self.question == OUTCOME and caveats.why_no_signal(sums, pair)) or self.without


def _by_name(*metrics: Metric) -> dict[str, Metric]:
    return {metric.name: metric for metric in metrics}


def _auroc(name: str, formula: formulas.Formula, without: str = f"{_BOTH}.") -> Metric:
    return Metric(name, OUTCOME, Unit.AUROC, formula, without, bounds=SHARE, judges=("student",))


def _correlation(name: str, formula: formulas.Formula, without: str) -> Metric:
    return Metric(name, OUTCOME, Unit.CORRELATION, formula, f"{_VARIED}{without}", bounds=CORRELATION)


def _slope(
    name: str, scores: Callable[[Totals], Floats], without: str = _SCORED, question: str = REWARD
) -> Metric:
    return Metric(name, question, Unit.SLOPE, lambda t: slope.draws(t, scores(t)), without, scores=scores)


# fmt: off
OF_ROLLOUTS = _by_name(
    Metric("accuracy", STUDENT, Unit.SHARE, per("right", "graded"), NEEDS_REWARDS, None, SHARE, ("student",)),
    Metric("mean_reward", STUDENT, Unit.REWARD, per("reward", "rewarded"), NEEDS_REWARDS),
    Metric("length", STUDENT, Unit.TOKENS, per("length", "length_known"), _TEXTS),
    Metric("cut_share", STUDENT, Unit.SHARE, per("cut", "finish_known"), "The finish reasons are unknown.",
           bounds=SHARE),
    _slope("sharpening_slope", lambda t: t.table["sharpening"]),
    Metric("sharpening_alignment", REWARD, Unit.CORRELATION,
           lambda t: slope.alignment(t, t.table["sharpening"]), _SCORED),
)
OF_PAIRS = _by_name(
    _slope("reward_slope", lambda t: t.table["step"]),
    Metric("reward_alignment", REWARD, Unit.CORRELATION, formulas.alignment, _NO_SIGNAL),
    _slope("reward_slope_reasoning", step_in("think", "response")),
    *(_slope(f"reward_slope_{part}", step_in(part), f"No rollout has the segment {part!r}.")
      for part in PARTS),
    Metric("mean_delta", SIGNAL, Unit.SIGNED, mean("all"), _SCORED),
    Metric("mean_abs_delta", SIGNAL, Unit.SIGNED, per("all.abs", "all.n"), _SCORED),
    Metric("k1", SIGNAL, Unit.NATS, per("delta.sum", "all.n", -1), _SCORED),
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
    _auroc("auroc", lambda t: outcome.auroc(t, outcome.means(t))),
    _auroc("auroc_within", lambda t: outcome.auroc_within(t, outcome.means(t)), _BOTH + _WITHIN),
    _auroc("auroc_length", lambda t: outcome.auroc(t, outcome.lengths(t))),
    _auroc("auroc_student", lambda t: outcome.auroc(t, outcome.confidences(t))),
    Metric("auroc_gain", OUTCOME, Unit.AUROC, over_free(outcome.auroc, 0.5), f"{_BOTH}.",
           judges=("student",)),
    _auroc("auroc_finished", lambda t: outcome.auroc(t, formulas.finished(t))),
    _correlation("rank_correlation", lambda t: outcome.rank_correlation(t, outcome.means(t)),
                 ", and whose mean deltas differ too."),
    _correlation("rank_correlation_within",
                 lambda t: outcome.rank_correlation_within(t, outcome.means(t)), _WITHIN),
    _correlation("rank_correlation_length", lambda t: outcome.rank_correlation(t, outcome.lengths(t)),
                 ", and whose lengths differ too."),
    _correlation("rank_correlation_student", lambda t: outcome.rank_correlation(t, outcome.confidences(t)),
                 ", and whose log-probs differ too."),
    Metric("rank_correlation_gain", OUTCOME, Unit.CORRELATION, over_free(outcome.rank_correlation, 0),
           f"{_VARIED}."),
    Metric("first_token_delta", WHERE, Unit.SIGNED, mean("first token"), "No first token was scored."),
    Metric("mean_delta_after_first", WHERE, Unit.NATS, formulas.mean_outside("first token"), _SCORED),
    Metric("first_token_signal", WHERE, Unit.SHARE, signal_of("first token"), _NO_SIGNAL),
    Metric("first_token_share", WHERE, Unit.SHARE, per("first token.n", "all.n"), _SCORED),
    Metric("think_delta", WHERE, Unit.SIGNED, mean("segment think"), "No rollout has a think block."),
    Metric("answer_delta", WHERE, Unit.SIGNED, mean("final answer"), "No rollout marks a final answer."),
    Metric("stop_signal", WHERE, Unit.SHARE, signal_of("stop"), _NO_SIGNAL),
    Metric("top_percent_signal", WHERE, Unit.SHARE, formulas.top_percent, _NO_SIGNAL),
    Metric("fork_signal", WHERE, Unit.SHARE, signal_of("forks"), _TOP, "forks"),
    Metric("fork_delta", WHERE, Unit.SIGNED, mean("forks"), _TOP, "forks"),
    Metric("stop_delta", WHAT, Unit.SIGNED, mean("stop"), _NO_EOS),
    Metric("stop_excess", WHAT, Unit.SIGNED, excess_of("stop"), _NO_EOS),
    Metric("think_end_delta", WHAT, Unit.SIGNED, mean("end of thinking"), "No rollout ends a think block."),
    Metric("hesitation_excess", WHAT, Unit.SIGNED, formulas.hesitation,
           'No word such as "wait" was found, or no other token of similar probability to compare it with.'),
    Metric("leak_excess", WHAT, Unit.SIGNED, less(mean("hinted"), mean("unhinted")),
           "No rollout repeats words that appear only in the teacher's prompt."),
    Metric("repeat_share", WHAT, Unit.SHARE, per("repeated.n", "identified.n"), _TEXTS),
    Metric("repeat_excess", WHAT, Unit.SIGNED, excess_of("repeated"), "No repeated text was found."),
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
# Only a run with several turns lists these.
OF_TURNS = _by_name(*(
    Metric(name, AGENTS, unit, formula, without, "prose") for name, unit, formula, without in (
        ("first_turn_delta", Unit.SIGNED, mean("turn 1st"), "No first turn was scored."),
        ("later_turns_delta", Unit.SIGNED, mean("later turns"), "No later turn was scored."),
        ("later_turns_excess", Unit.SIGNED, mean("later turns excess"),
         "No rollout has scores for both its first turn and a later one."),
        ("call_delta", Unit.SIGNED, mean("tool call"), "No tool call was found."),
        ("prose_delta", Unit.SIGNED, mean("prose"), _TEXTS),
        ("call_excess", Unit.SIGNED, mean("tool call excess"), "No rollout has both a tool call and prose."),
        ("call_signal", Unit.SHARE, formulas.call_signal,
         "No tool call was found, or every delta is 0 or unknown."),
        ("after_error_delta", Unit.SIGNED, mean("after error"), "No turn follows a failed tool call."),
        ("after_success_delta", Unit.SIGNED, mean("after success"), "No turn follows a successful call."),
        ("after_error_excess", Unit.SIGNED, mean("after error excess"),
         "No rollout has turns after both a failed tool call and a successful one."),
    )
))
# fmt: on
METRICS = OF_ROLLOUTS | OF_PAIRS | OF_TURNS
# What a comparison leads with.
MAIN = (
    *("accuracy", "mean_reward", "length", "cut_share", "reward_slope", "mean_delta", "mean_push"),
    *("teacher_share", "auroc", "auroc_within", "rank_correlation", "rank_correlation_within", "reverse_kl"),
)

# These compare the teacher with the student, so they mean nothing once a control is the baseline.
_OF_PLAIN_DELTAS = ("k1", "k2", "k3", "ess_fraction")


def of_pairs(signal: Signal, *, turns: bool = True) -> dict[str, Metric]:
    """The metrics of a teacher and context. Under a loss, "push" replaces "delta" in their names."""
    kept = [m for m in OF_PAIRS.values() if signal.control is None or m.name not in _OF_PLAIN_DELTAS]
    kept += OF_TURNS.values() if turns else ()
    kept = [replace(metric, name=signal.named(metric.name)) for metric in kept]
    if loss := signal.loss:
        kept += [
            Metric("mean_delta", SIGNAL, Unit.SIGNED, per("delta.sum", "all.n"), _SCORED),
            Metric("mean_loss", SIGNAL, Unit.NATS, partial(outcome.mean_loss, loss=loss), _SCORED),
            Metric("approximate_share", SIGNAL, Unit.SHARE, per("left out.n", "all.n"), _SCORED),
            Metric("left_out", SIGNAL, Unit.SHARE, mean("left out"), "The loss is exact on every token."),
        ]
    return _by_name(*kept)


def against(control: str) -> dict[str, Metric]:
    """The metrics that set a context against a control, on the tokens that both have scored."""
    group, without = f"against {control}", "No token was scored under both contexts."
    unmoved = "The hint changes none of the tokens that were scored under both contexts."
    moved, apart = (per(f"{group}.{name}", f"{group}.own") for name in ("theirs", "apart"))
    ranked = _auroc("net_auroc", lambda t: outcome.auroc(t, formulas.net_means(t, group)))
    net = _slope("net_reward_slope", lambda t: t.table[f"{group}.step"], without, HINT)
    before = _slope("net_reward_slope_reasoning", lambda t: t.table[f"{group}.reasoning"], without, HINT)
    return _by_name(
        replace(net, needs=group),
        replace(before, needs=group),
        replace(ranked, question=HINT, needs=group, without=f"{_BOTH}, on which the contexts differ."),
        Metric("contrast", HINT, Unit.SIGNED, mean(group), without, group),
        Metric("abs_contrast", HINT, Unit.SIGNED, per(f"{group}.abs", f"{group}.n"), without, group),
        Metric("control_ratio", HINT, Unit.SHARE, moved, unmoved, group),
        Metric("control_gap", HINT, Unit.SHARE, apart, unmoved, group),
    )


def lead_over(steps: Floats) -> Metric:
    """A pair's reward slope less that of the pair with those steps, problem by problem."""
    without = "No rollout was scored by both."
    return _slope("reward_slope_difference", lambda t: t.table["step"] - steps, without)


def pass_at(k: int) -> Metric:
    formula, without = partial(formulas.pass_at, k=k), f"This needs a problem with {k} graded rollouts."
    return Metric(f"pass@{k}", STUDENT, Unit.SHARE, formula, without, bounds=SHARE, judges=("student",))


@cache
def metric_named(name: str) -> Metric | None:
    """Finds any metric that `metrics` or `compare` lists, except the noise floor and the percentiles."""
    if name.startswith("pass@"):
        return pass_at(1)
    every = METRICS | of_pairs(Signal(loss=Loss())) | against("") | _by_name(lead_over(np.zeros(0)))
    return every.get(name)


def unit_of(name: str) -> Unit:
    return metric.unit if (metric := metric_named(name)) else Unit.NATS


def metrics(run: Run, tie: float = DEFAULT_TIE, *, include_misaligned: bool = False) -> pd.DataFrame:
    """Compute every metric of a run, such as the reward slope, the KL and AUROC, with 95% intervals.

    docs/metrics.md defines each metric.

    Args:
        run: The run to describe.
        tie: A token whose delta is within this many nats of 0 counts as a tie.
        include_misaligned: Also count imported rollouts whose log-probs look shifted against their tokens.

    Returns:
        A row for each metric, teacher and context. Rows with no teacher describe the student's rollouts.
        `low` and `high` bound the interval. `note` says why a value or its interval is missing, or what
        biases it. For a difference, `control` names the context or the other pair that was subtracted.

    Example:
        >>> table = tw.metrics(tw.sample()).query("teacher == 'self' and context == 'answer_only'")
        >>> slope = table.set_index("metric").loc["reward_slope"]
        >>> print(f"{slope.value:.2f}, from {slope.low:.2f} to {slope.high:.2f}")
        0.23, from 0.05 to 0.40
    """
    check_run(run)
    return metrics_table(RunSums(Run(run.contents.trusting_misaligned(include_misaligned)), tie))


def metrics_table(sums: RunSums) -> pd.DataFrame:
    rows: list[list[Any]] = []
    pairs = sums.run.contents.pairs
    biases = {pair: caveats.of_metrics(sums, pair) for pair in (STUDENT_PAIR, *pairs)}
    of_slopes = {pair: " ".join(caveats.of_slope(sums, pair)) or None for pair in biases}
    sloped = [pair for pair in pairs if np.isfinite(sums.tables[pair]["step"]).any()]

    def add(pair: Pair, control: str | None, totals: Totals, chosen: dict[str, Metric]) -> None:
        for name, metric in chosen.items():
            e, of_steps = metric.estimate(totals), metric.scores or metric.question == REWARD
            note = metric.note(e, sums, pair) or (of_slopes[pair] if of_steps else biases[pair].get(name))
            rows.append([*pair, metric.question, name, control, e.value, e.low, e.high, e.n_problems, note])

    def add_plain(pair: Pair, question: str, name: str, value: float | None, without: str) -> None:
        value = np.nan if value is None else value
        note = without if np.isnan(value) else "No interval is computed for this figure."
        rows.append([*pair, question, name, None, value, np.nan, np.nan, 0, note])

    add(STUDENT_PAIR, None, sums.totals(None), OF_ROLLOUTS)
    add_plain(STUDENT_PAIR, SIGNAL, "noise_floor", sums.noise_floor, "Only `tokenwin score` measures this.")
    for pair in pairs:
        totals = sums.totals(pair)
        add(pair, None, totals, of_pairs(sums.signal, turns=sums.has_turns))
        for other in sloped if pair in sloped else ():
            if other != pair:
                add(pair, str(other), totals, _by_name(lead_over(sums.tables[other]["step"])))
        for control in sums.controls_of(pair):
            add(pair, control, totals, against(control))
        for share, value in sums.tails(pair).items():
            add_plain(pair, STABLE, f"{sums.signal.word}_p{100 * share:g}", value, _SCORED)
    return pd.DataFrame(rows, columns=_COLUMNS)
