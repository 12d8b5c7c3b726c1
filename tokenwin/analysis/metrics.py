"""Every pooled metric, as a function of the run's sums. docs/metrics.md defines each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from tokenwin.analysis import outcome
from tokenwin.analysis.bootstrap import BOUNDS, MIN_PROBLEMS, Estimate, Totals, ratio
from tokenwin.analysis.outcome import Draws
from tokenwin.analysis.sums import LIKE_PROBABILITY, RunSums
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
_GIVEN_IDS = "needs --top-logprobs, on a backend that can score chosen ids"
_SAMPLES = "needs --teacher-samples"
_GRADED_SAMPLES = f"{_SAMPLES}, and rewards"
_TOO_FEW = f"cannot tell: an interval needs {MIN_PROBLEMS} problems"


@dataclass(frozen=True)
class Metric:
    question: str
    draws: Callable[[Totals], Draws]
    without: str  # why it may have no value, and which option would supply it
    judges: tuple[Literal["student", "teacher"], ...] = ()  # whose answers it counts as right or wrong
    ranks_rewards: bool = False

    def estimate(self, totals: Totals) -> Estimate:
        try:
            return Estimate.of(*self.draws(totals))
        except KeyError:  # the run does not hold its input
            return Estimate.of(np.array([np.nan]), 0)

    def note(self, estimate: Estimate, verdicts: Verdicts) -> str | None:
        if not np.isnan(estimate.value):
            return _TOO_FEW if np.isnan(estimate.low) else None
        if self.ranks_rewards and verdicts.has_rewards and verdicts.pass_or_fail:
            return "the rewards are pass or fail, for which AUROC answers this"
        unjudged = {"student": verdicts.rewards_only, "teacher": verdicts.teachers_rewards_only}
        return NOT_PASS_OR_FAIL if any(unjudged[who] for who in self.judges) else self.without


def _per(top: str, bottom: str, factor: float = 1) -> Callable[[Totals], Draws]:
    return lambda t: (factor * ratio(t[top], t[bottom]), t.problems_with(t.table[bottom]))


def _mean(group: str) -> Callable[[Totals], Draws]:
    return _per(f"{group}.sum", f"{group}.n")


def _mean_outside(group: str) -> Callable[[Totals], Draws]:
    def draws(t: Totals) -> Draws:
        rest = t.table["all.n"] - t.table[f"{group}.n"]
        return ratio(t["all.sum"] - t[f"{group}.sum"], t["all.n"] - t[f"{group}.n"]), t.problems_with(rest)

    return draws


def _less(first: Callable[[Totals], Draws], second: Callable[[Totals], Draws]) -> Callable[[Totals], Draws]:
    def draws(t: Totals) -> Draws:
        (a, a_problems), (b, b_problems) = first(t), second(t)
        return a - b, min(a_problems, b_problems)

    return draws


def _excess(group: str) -> Callable[[Totals], Draws]:
    return _less(_mean(group), _mean_outside(group))


def _signal(group: str) -> Callable[[Totals], Draws]:
    return _per(f"{group}.abs", "all.abs")


def _top_percent(t: Totals) -> Draws:
    """Tokens at the very edge of the top 1% fill it up, so that equal deltas give 1%."""
    edge = ratio(t["top_percent_edge"], t["all.n"])
    signal = t["above top percent.abs"] + edge * (t["all.n"] / 100 - t["above top percent.n"])
    return np.minimum(ratio(signal, t["all.abs"]), 1), t.problems_with(t.table["all.abs"])


def _hesitation(t: Totals) -> Draws:
    """Bin by bin of the student's probability, since unlikely tokens have larger deltas of any kind."""
    excess: Any = 0
    n: Any = 0
    for i in range(len(LIKE_PROBABILITY) + 1):
        matched = np.where(t[f"plain {i}.n"] > 0, t[f"hesitant {i}.n"], 0)
        gap = _mean(f"hesitant {i}")(t)[0] - _mean(f"plain {i}")(t)[0]
        excess, n = excess + matched * np.nan_to_num(gap), n + matched
    return ratio(excess, n), t.problems_with(t.table["hesitation.n"])


def _accuracy_gain(t: Totals) -> Draws:
    """Problem by problem, where both have been graded."""
    teachers, students = (
        ratio(*(t.per_problem(t.table[f"{who}{c}"]) for c in ("right", "graded"))) for who in ("own.", "")
    )
    both = ~np.isnan(teachers - students)
    gains = t.resampled(np.nan_to_num(teachers - students))
    return ratio(gains, t.resampled(both.astype(np.float64))), int(both.sum())


def _ess(t: Totals) -> Draws:
    return ratio(t["weight"] ** 2, t["all.n"] * t["weight_square"]), t.problems_with(t.table["all.n"])


OF_ROLLOUTS = {
    "accuracy": Metric(BETTER, _per("right", "graded"), _REWARDS, ("student",)),
    "mean_reward": Metric(BETTER, _per("reward", "rewarded"), _REWARDS),
    "length": Metric(BETTER, _per("length", "length_known"), _TEXTS),
    "cut_share": Metric(WHAT, _per("cut", "finish_known"), "the finish reasons are unknown"),
}
_NO_SIGNAL = "every delta is 0 or unknown"
OF_PAIRS = {
    "mean_delta": Metric(SIGNAL, _mean("all"), _SCORED),
    "mean_abs_delta": Metric(SIGNAL, _per("all.abs", "all.n"), _SCORED),
    "k1": Metric(SIGNAL, _per("all.sum", "all.n", -1), _SCORED),
    "k2": Metric(SIGNAL, _per("square", "all.n", 0.5), _SCORED),
    "k3": Metric(SIGNAL, _per("k3", "all.n"), _SCORED),
    "probability_gap": Metric(SIGNAL, _per("gap", "all.n"), _SCORED),
    **{
        f"{winner}_share": Metric(SIGNAL, _per(winner, "all.n"), _SCORED)
        for winner in ("teacher", "student", "tie")
    },
    "beyond_noise_share": Metric(SIGNAL, _per("beyond noise.n", "all.n"), _SCORED),
    "teacher_accuracy": Metric(BETTER, _per("own.right", "own.graded"), _GRADED_SAMPLES, ("teacher",)),
    "accuracy_gain": Metric(BETTER, _accuracy_gain, _GRADED_SAMPLES, ("student", "teacher")),
    "teacher_reward": Metric(BETTER, _per("own.reward", "own.rewarded"), _GRADED_SAMPLES),
    "teacher_length": Metric(BETTER, _per("own.length", "own.n"), _SAMPLES),
    "auroc": Metric(OUTCOME, lambda t: outcome.auroc(t, outcome.mean_deltas(t)), _BOTH, ("student",)),
    "auroc_within": Metric(
        OUTCOME,
        lambda t: outcome.auroc_within(t, outcome.mean_deltas(t)),
        f"{_BOTH} in one problem: raise --n-samples-per-prompt",
        ("student",),
    ),
    "auroc_length": Metric(OUTCOME, lambda t: outcome.auroc(t, outcome.lengths(t)), _BOTH, ("student",)),
    "rank_correlation": Metric(
        OUTCOME,
        lambda t: outcome.rank_correlation(t, outcome.mean_deltas(t)),
        f"{_VARIED}, and whose mean deltas do",
        ranks_rewards=True,
    ),
    "rank_correlation_within": Metric(
        OUTCOME,
        lambda t: outcome.rank_correlation_within(t, outcome.mean_deltas(t)),
        f"{_VARIED} in one problem: raise --n-samples-per-prompt",
        ranks_rewards=True,
    ),
    "rank_correlation_length": Metric(
        OUTCOME,
        lambda t: outcome.rank_correlation(t, outcome.lengths(t)),
        f"{_VARIED}, and whose lengths do",
        ranks_rewards=True,
    ),
    "first_token_delta": Metric(WHERE, _mean("first token"), "no first token is scored"),
    "mean_delta_after_first": Metric(WHERE, _mean_outside("first token"), _SCORED),
    "first_token_signal": Metric(WHERE, _signal("first token"), _NO_SIGNAL),
    "first_token_share": Metric(WHERE, _per("first token.n", "all.n"), _SCORED),
    "think_delta": Metric(WHERE, _mean("segment think"), "no rollout thinks"),
    "answer_delta": Metric(WHERE, _mean("final answer"), "no rollout marks its answer"),
    "stop_signal": Metric(WHERE, _signal("stop"), _NO_SIGNAL),
    "top_percent_signal": Metric(WHERE, _top_percent, _NO_SIGNAL),
    "fork_signal": Metric(WHERE, _signal("forks"), _TOP),
    "fork_delta": Metric(WHERE, _mean("forks"), _TOP),
    "stop_delta": Metric(WHAT, _mean("stop"), "no rollout has a scored EOS"),
    "stop_excess": Metric(WHAT, _excess("stop"), "no rollout has a scored EOS"),
    "think_end_delta": Metric(WHAT, _mean("end of thinking"), "no rollout ends a think block"),
    "hesitation_excess": Metric(
        WHAT, _hesitation, "no hesitation word was found beside others of like probability"
    ),
    "leak_excess": Metric(
        WHAT, _excess("leaked"), "no rollout repeats words that only the teacher's prompt holds"
    ),
    "repeat_share": Metric(WHAT, _per("repeated.n", "identified.n"), _TEXTS),
    "repeat_excess": Metric(WHAT, _excess("repeated"), "no repeat was found"),
    "entropy_gap": Metric(WHAT, _mean("entropy_gap"), _TOP),
    "clipped_share": Metric(STABLE, _per("beyond clip.n", "all.n"), _SCORED),
    "clipped_signal": Metric(STABLE, _signal("beyond clip"), _NO_SIGNAL),
    "ess_fraction": Metric(STABLE, _ess, _SCORED),
    "top_overlap": Metric(STABLE, _per("top.overlap", "top.n"), _TOP),
    "top_student_mass": Metric(STABLE, _per("top.student_mass", "top.n"), _TOP),
    "top_teacher_mass": Metric(STABLE, _per("top.teacher_mass", "top.n"), _TOP),
    "top1_agreement": Metric(STABLE, _per("top.agree", "top.n"), _TOP),
    **{name: Metric(STABLE, _mean(name), _GIVEN_IDS) for name in ("reverse_kl", "forward_kl", "jsd")},
}
METRICS = OF_ROLLOUTS | OF_PAIRS


def against(control: str) -> dict[str, Metric]:
    """The metrics that set a context against a control, on the tokens that both have scored."""
    group, without = f"against {control}", "the two share no scored token"
    return {
        "contrast": Metric(HINT, _mean(group), without),
        "abs_contrast": Metric(HINT, _per(f"{group}.abs", f"{group}.n"), without),
        "control_ratio": Metric(
            HINT, _per(f"{group}.theirs", f"{group}.own"), "the hint moves no shared token"
        ),
    }


def metrics(run: Run, tie: float = DEFAULT_TIE, *, include_misaligned: bool = False) -> pd.DataFrame:
    """A row per metric and (teacher, context), with its 95% interval.

    `note` says why a figure or its interval is absent, or else what biases it.
    `control` names the context that a contrast is against. Rows with no teacher describe the rollouts.
    """
    return metrics_table(RunSums(Run(run.contents.trusting_misaligned(include_misaligned)), tie))


def _caveats(sums: RunSums, pair: Pair) -> dict[str, str]:
    """For the metrics that have a value, but not quite the one that their name promises."""
    if pair == STUDENT_PAIR:
        return {}
    caveats: dict[str, str] = {}
    settings = sums.run.provenance.get("settings") or {}
    truncated = (sums.run.provenance.get("imported") or {}).get("top_p_truncated")
    if truncated or any(settings.get(name) not in (None, 1) for name in ("temperature", "top_p")):
        caveats |= dict.fromkeys(("k1", "k2", "k3"), "biased: not sampled at temperature 1 and top-p 1")
    elif sums.tables[pair]["n_zero"].any():
        caveats |= dict.fromkeys(("k1", "k2", "k3"), "biased: leaves out tokens of probability zero")
    for scorer, names in (
        (STUDENT_PAIR, ("fork_signal", "fork_delta", "entropy_gap")),
        (pair, ("entropy_gap",)),
    ):
        scores = (record.score(scorer) for record in sums.run._records)
        if any(score and score.entropy_exact is False for score in scores):
            caveats |= dict.fromkeys(names, "entropy is estimated from the top tokens")
    return caveats


def metrics_table(sums: RunSums) -> pd.DataFrame:
    rows: list[list[Any]] = []

    def add(pair: Pair, control: str | None, totals: Totals, chosen: dict[str, Metric]) -> None:
        caveats = _caveats(sums, pair)
        for name, metric in chosen.items():
            e = metric.estimate(totals).within(BOUNDS.get(name))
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
