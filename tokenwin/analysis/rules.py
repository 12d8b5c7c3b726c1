"""What counts as a finding, the most serious first. docs/report.md lists the same thresholds."""

from collections.abc import Callable
from dataclasses import dataclass

from tokenwin.analysis.ledger import CLIP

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
    says: str  # may name any metric in braces
    advice: str
    shown_by: str  # which rollouts and tokens show it: a group of tokens, or a case in findings.py
    form: str = ".0%"
    control: str | None = None
    only_if: Callable[[Figures], bool] = lambda _: True


def _control_rules(control: str, what: str) -> Rule:
    return Rule(
        "control_matches", "problem", "control_ratio", 0.7, 0.8,
        f"{what} moves tokens as much as the real hint does ({{control_ratio:.0%}} as far).",
        "The teacher may react to having any hint. Train against that control, or subtract its log-probs.",
        "control", control=control,
    )  # fmt: skip


# fmt: off
RULES = (
    Rule("null_not_zero", "problem", "beyond_noise_share", 0.02, 0.05,
         "The student, scored against itself, differs beyond the noise on {beyond_noise_share:.0%} of "
         "tokens.",
         "Check that both servers hold the same weights and precision; other deltas are no better than "
         "these.",
         "all"),
    Rule("no_signal", "problem", "beyond_noise_share", 0.02, 0.01,
         "Only {beyond_noise_share:.1%} of tokens move by more than the tie and the noise floor.",
         "There is little to learn. Try a stronger teacher or a fuller hint.",
         "all", ".1%"),
    Rule("first_token", "problem", "first_token_signal", 0.05, 0.1,
         "The first token holds {first_token_signal:.0%} of the signal: the mean delta is {mean_delta:+.3f} "
         "with it and {mean_delta_after_first:+.3f} without.",
         "Check the thinking modes of student and teacher with --dry-run, or mask that token in training.",
         "first token", only_if=lambda of: of("first_token_signal") >= 3 * of("first_token_share")),
    Rule("favours_wrong", "problem", "auroc", 0.5, 0.45,
         "The teacher favours wrong rollouts: AUROC {auroc:.2f} (within a problem {auroc_within:.2f}, "
         "length alone {auroc_length:.2f}).",
         "See what it raises in the wrong ones. Weighting by reward, or another context, may help.",
         "wrong raised", ".2f"),
    Rule("teacher_worse", "problem", "accuracy_gain", 0, -0.05,
         "The teacher answers worse than the student: {teacher_accuracy:.0%} right against {accuracy:.0%}.",
         "Read its prompt with --dry-run, and check that its answers are not cut or in another format.",
         "teacher behind", "+.0%"),
    _control_rules("wrong_answer", "A wrong answer"),
    _control_rules("other_solution", "Another problem's solution"),
    Rule("cut_off", "caution", "cut_share", 0.05, 0.1,
         "{cut_share:.0%} of the rollouts were cut at the length limit.",
         "Their answers and stops are missing from every figure. Raise --max-new-tokens.",
         "cut"),
    Rule("repetition", "caution", "repeat_share", 0.1, 0.2,
         "{repeat_share:.0%} of tokens repeat earlier text, and their delta is {repeat_excess:+.3f} "
         "against the rest.",
         "A teacher rarely objects to a loop, so training can feed it. Mask repeats, or cut such rollouts.",
         "repeated"),
    Rule("leakage", "caution", "leak_excess", 0, 0.2,
         "Words copied from the hint get {leak_excess:+.2f} nats more than others.",
         "The student may learn to cite a hint that it will not have. Try hidden_think, or a shorter hint.",
         "leaked", "+.2f"),
    Rule("hesitation_lowered", "caution", "hesitation_excess", 0, -0.2,
         "The teacher lowers words such as \"wait\" by {hesitation_excess:+.2f} nats against tokens as "
         "likely.",
         "Training may remove self-checks. Watch accuracy on hard problems, or mask these words.",
         "hesitation", "+.2f"),
    Rule("stop_lowered", "caution", "stop_excess", 0, -0.5,
         "The teacher resists stopping: EOS gets {stop_excess:+.2f} nats against other tokens.",
         "Responses may grow longer. Check that both models have the same EOS, or mask it.",
         "stop", "+.2f"),
    Rule("stop_raised", "caution", "stop_excess", 0, 0.5,
         "The teacher presses to stop: EOS gets {stop_excess:+.2f} nats against other tokens.",
         "Responses may grow shorter. Watch their length, and accuracy on hard problems.",
         "stop", "+.2f"),
    Rule("heavy_tails", "caution", "clipped_signal", 0.25, 0.4,
         f"Deltas beyond {CLIP:g} nats are {{clipped_share:.1%}} of tokens but {{clipped_signal:.0%}} of the "
         "signal.",
         "A few tokens would set the gradient. Clip the per-token loss.",
         "beyond clip"),
    Rule("low_ess", "caution", "ess_fraction", 0.1, 0.05,
         "Importance weights would leave an effective {ess_fraction:.1%} of the tokens.",
         "Truncate the weights, or use a loss over the top-k tokens.",
         "raised", ".1%"),
    Rule("low_overlap", "caution", "top_overlap", 0.55, 0.5,
         "Student and teacher share only {top_overlap:.0%} of their top tokens.",
         "They write differently. Try a closer teacher, or first fine-tune the student on its answers.",
         "overlap"),
    Rule("favours_right", "note", "auroc", 0.5, 0.55,
         "The teacher favours right rollouts: AUROC {auroc:.2f} (within a problem {auroc_within:.2f}, "
         "length alone {auroc_length:.2f}).",
         "Trust it as far as it holds within problems, and is further from 0.5 than length alone.",
         "right raised", ".2f"),
    Rule("teacher_better", "note", "accuracy_gain", 0, 0.05,
         "The teacher answers better than the student: {teacher_accuracy:.0%} right against {accuracy:.0%}.",
         "A teacher that sees the answer can copy it, so look at the AUROC too.",
         "teacher ahead", "+.0%"),
)
# fmt: on
