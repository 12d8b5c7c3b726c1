"""What counts as a finding, the most serious first. docs/report.md lists the same thresholds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from tokenwin.analysis.sums import CLIP

Figures = Callable[[str], float]
"""The value of any metric of the same teacher and context."""


@dataclass(frozen=True)
class Rule:
    """Holds if the metric is at or past `least`, with its corrected interval on that side of `null`."""

    name: str
    severity: str  # problem, caution or note
    metric: str
    null: float
    least: float
    says: str  # {figure} is the metric with its interval, and any other metric may be named in braces
    advice: str
    shown_by: str  # which rollouts and tokens show it: a group of tokens, or a case in findings.py
    form: str = ".0%"  # of the figure
    # A null pair is the student against itself. A lead is any other, except a control beside other contexts.
    applies_to: Literal["null pairs", "teachers", "leads"] = "teachers"
    rewards_only: bool = False  # tried only where no rollout is right or wrong, in place of a rule on AUROC
    needs_signal: bool = True  # shares of pure noise say nothing
    direction: int = 0  # its examples are the tokens most raised (1), most lowered (-1) or most moved (0)
    control: str | None = None
    only_if: Callable[[Figures], bool] = lambda _: True

    def reached_by(self, value: float) -> bool:
        return value >= self.least if self.least > self.null else value <= self.least


def _control_rule(control: str, what: str) -> Rule:
    return Rule(
        "control_matches", "problem", "control_ratio", 0.7, 0.8,
        f"{what} moves tokens {{figure}} as far as the real hint does.",
        "The teacher may react to having any hint. Train against that control, or subtract its log-probs.",
        "control", control=control,
    )  # fmt: skip


_ACCURACIES = "{teacher_accuracy:.0%} right against {accuracy:.0%}, or {figure} problem by problem."
_CORRELATIONS = (
    "rank correlation {figure} (within a problem {rank_correlation_within:+.2f}, "
    "length alone {rank_correlation_length:+.2f})."
)

# fmt: off
RULES = (
    Rule("null_not_zero", "problem", "beyond_noise_share", 0.02, 0.05,
         "The student, scored against itself, differs beyond the noise on {figure} of tokens.",
         "Check that both servers hold the same weights and precision; other deltas are no better than "
         "these.",
         "all", applies_to="null pairs", needs_signal=False),
    Rule("first_token", "problem", "first_token_signal", 0.05, 0.1,
         "The first token holds {figure} of the signal: the mean delta is {mean_delta:+.3f} "
         "with it and {mean_delta_after_first:+.3f} without.",
         "Check the thinking modes of student and teacher with --dry-run, or mask that token in training.",
         "first token", only_if=lambda of: of("first_token_signal") >= 3 * of("first_token_share")),
    Rule("no_signal", "problem", "beyond_noise_share", 0.02, 0.01,
         "Only {figure} of tokens move by more than the tie and the noise floor.",
         "There is little to learn. Try a stronger teacher or a fuller hint.",
         "all", ".1%", applies_to="leads", needs_signal=False),
    Rule("favours_wrong", "problem", "auroc", 0.5, 0.45,
         "The teacher favours wrong rollouts: AUROC {figure} (within a problem {auroc_within:.2f}, "
         "length alone {auroc_length:.2f}).",
         "See what it raises in the wrong ones. Weighting by reward, or another context, may help.",
         "wrong raised", ".2f", direction=1),
    Rule("favours_low_reward", "problem", "rank_correlation", 0, -0.1,
         "The teacher favours rollouts with a low reward: " + _CORRELATIONS,
         "See what it raises in those. Weighting by reward, or another context, may help.",
         "low reward", "+.2f", direction=1, rewards_only=True),
    Rule("teacher_worse", "problem", "accuracy_gain", 0, -0.05,
         "The teacher answers worse than the student: " + _ACCURACIES,
         "Read its prompt with --dry-run, and check that its answers are not cut or in another format.",
         "teacher behind", "+.0%", needs_signal=False),
    _control_rule("wrong_answer", "A wrong answer"),
    _control_rule("other_solution", "Another problem's solution"),
    Rule("cut_off", "caution", "cut_share", 0.05, 0.1,
         "{figure} of the rollouts were cut at the length limit.",
         "Their answers and stops are missing from every figure. Raise --max-new-tokens.",
         "cut", needs_signal=False),
    Rule("repetition", "caution", "repeat_share", 0.1, 0.2,
         "{figure} of tokens repeat earlier text, and their delta is {repeat_excess:+.3f} "
         "against the rest.",
         "A teacher rarely objects to a loop, so training can feed it. Mask repeats, or cut such rollouts.",
         "repeated"),
    Rule("leakage", "caution", "leak_excess", 0, 0.2,
         "Words copied from the hint get {figure} nats against other tokens.",
         "The student may learn to cite a hint that it will not have. Try hidden_think, or a shorter hint.",
         "leaked", "+.2f", direction=1),
    Rule("hesitation_lowered", "caution", "hesitation_excess", 0, -0.2,
         "The teacher lowers words such as \"wait\": they get {figure} nats against tokens as likely.",
         "Training may remove self-checks. Watch accuracy on hard problems, or mask these words.",
         "hesitation", "+.2f", direction=-1),
    Rule("stop_lowered", "caution", "stop_excess", 0, -0.5,
         "The teacher resists stopping: EOS gets {figure} nats against other tokens.",
         "Responses may grow longer. Check that both models have the same EOS, or mask it.",
         "stop", "+.2f", direction=-1),
    Rule("stop_raised", "caution", "stop_excess", 0, 0.5,
         "The teacher presses to stop: EOS gets {figure} nats against other tokens.",
         "Responses may grow shorter. Watch their length, and accuracy on hard problems.",
         "stop", "+.2f", direction=1),
    Rule("heavy_tails", "caution", "clipped_signal", 0.25, 0.4,
         f"Deltas beyond {CLIP:g} nats are {{clipped_share:.1%}} of tokens but {{figure}} of the signal.",
         "A few tokens would set the gradient. Clip the per-token loss.",
         "beyond clip"),
    Rule("low_ess", "caution", "ess_fraction", 0.1, 0.05,
         "Importance weights would leave an effective {figure} of the tokens.",
         "Truncate the weights, or use a loss over the top-k tokens.",
         "raised", ".1%", direction=1),
    Rule("low_overlap", "caution", "top_overlap", 0.55, 0.5,
         "Student and teacher share only {figure} of their top tokens.",
         "They write differently. Try a closer teacher, or first fine-tune the student on its answers.",
         "overlap"),
    Rule("favours_right", "note", "auroc", 0.5, 0.55,
         "The teacher favours right rollouts: AUROC {figure} (within a problem {auroc_within:.2f}, "
         "length alone {auroc_length:.2f}).",
         "Trust it as far as it holds within problems, and is further from 0.5 than length alone.",
         "right raised", ".2f", direction=1),
    Rule("favours_high_reward", "note", "rank_correlation", 0, 0.1,
         "The teacher favours rollouts with a high reward: " + _CORRELATIONS,
         "Trust it as far as it holds within problems, and is further from 0 than length alone.",
         "high reward", "+.2f", direction=1, rewards_only=True),
    Rule("teacher_better", "note", "accuracy_gain", 0, 0.05,
         "The teacher answers better than the student: " + _ACCURACIES,
         "A teacher that sees the answer can copy it, so look at the AUROC too.",
         "teacher ahead", "+.0%", needs_signal=False),
)
# fmt: on
