"""What counts as a finding, the most serious first. docs/report.md lists the same thresholds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

from tokenwin.analysis.bootstrap import Estimate
from tokenwin.analysis.sums import CLIP, NO_HINT
from tokenwin.run.records import Pair
from tokenwin.run.signal import Signal

_ANY = 1e-9  # a slope needs no minimum, as rewards come on any scale
_LEAST_HINT_EFFECT = 0.05  # on the size of deltas, as a share of that with the hint


class Figures(Protocol):
    """Any metric of the same teacher and context, by the name that it has without a loss."""

    pair: Pair
    signal: Signal
    is_narrowed: bool  # to the first or last tokens, which may leave the reasoning out

    def __call__(self, name: str, control: str | None = None) -> Estimate: ...

    def is_clear(self, name: str, null: float, control: str | None = None) -> bool:
        """Does it differ from `null`, after the correction for all that is tried?"""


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
    shown_by: str  # which rollouts and tokens show it: a group of tokens, or a case in examples.py
    form: str = ".0%"  # of the figure
    # A null pair is the student against itself. A lead is any other, except no hint beside a hint.
    applies_to: Literal["null pairs", "teachers", "leads"] = "teachers"
    rewards_only: bool = False  # tried only where no rollout is right or wrong, in place of a rule on AUROC
    needs_signal: bool = True  # shares of pure noise say nothing
    direction: int = 0  # its examples are the tokens most raised (1), most lowered (-1) or most moved (0)
    control: str | None = None
    only_if: Callable[[Figures], bool] = lambda _: True
    if_another_model: str = ""  # more advice, where the teacher is not the student's own model

    def reached_by(self, value: float) -> bool:
        return value >= self.least if self.least > self.null else value <= self.least


def _gains_only_on_the_answer(of: Figures) -> bool:
    """With no hint there is nothing to copy, so a teacher that raises right answers knows them."""
    answer = of("reward_slope_answer").value
    from_hint = of("net_reward_slope", NO_HINT).value - of("net_reward_slope_reasoning", NO_HINT).value
    return (
        of.pair.context != NO_HINT
        and not of.is_narrowed
        and not from_hint < answer / 2  # NaN where the teacher was not also asked without the hint
        and answer > max(abs(of("reward_slope").value) / 2, 0)
        and of.is_clear("reward_slope_answer", 0)
        and not of("reward_slope_reasoning").low > 0
    )


def _against_reward(measure: str, chance: float) -> Callable[[Figures], bool]:
    """Hard problems alone can put the pooled figure below chance."""
    return lambda of: not (of(f"{measure}_within").value > chance or of("reward_slope").low > 0)


def _control_rules(control: str, what: str) -> tuple[Rule, Rule]:
    def does_the_same(of: Figures) -> bool:
        """A teacher that believes what it is told moves tokens as far for any answer, but other ways."""
        no_hint = of("control_ratio", NO_HINT).value
        if abs(no_hint - 1) <= _LEAST_HINT_EFFECT or (
            no_hint == no_hint and not of.is_clear("control_ratio", 1, NO_HINT)
        ):
            return False  # the hint itself does nothing
        informs = of("net_reward_slope", control).low > 0 or of("net_auroc", control).low > 0.5
        return of("control_gap", control).value <= 0.5 and not informs

    return Rule(
        "control_matches", "problem", "control_ratio", 0.7, 0.8,
        f"{what.capitalize()} changes the teacher's log-probs {{figure}} as much as the real hint does, and "
        "in the same direction. The two differ by only {control_gap:.0%} of the real hint's effect.",
        f"The teacher reacts to having any hint. To see what the real one adds, use --minus {control}.",
        "control", control=control, only_if=does_the_same,
    ), Rule(
        "hint_informs", "note", "net_auroc", 0.5, 0.55,
        f"The teacher's log-probs with the hint, minus those with {what}, separate right rollouts from wrong "
        "ones with AUROC {figure}. The student's own log-prob gives {auroc_student:.2f}.",
        f"The teacher uses what the hint says. To see that effect alone, use --minus {control}.",
        "right raised", ".2f", direction=1, control=control,
    )  # fmt: skip


_WRONG_MATCHES, _BEATS_WRONG = _control_rules("wrong_answer", "a wrong answer")
_OTHER_MATCHES, _BEATS_OTHER = _control_rules("other_solution", "another problem's solution")
_ACCURACIES = (
    "It gets {teacher_accuracy:.0%} right and the student {accuracy:.0%}. Paired by problem, the difference "
    "is {figure}."
)
_AUROCS = (
    "with AUROC {figure}. Within a problem the AUROC is {auroc_within:.2f}. For the student's own log-prob "
    "it is {auroc_student:.2f}, and for length alone it is {auroc_length:.2f}."
)
_CORRELATIONS = (
    "with a rank correlation of {figure}. Within a problem it is {rank_correlation_within:+.2f}. For the "
    "student's own log-prob it is {rank_correlation_student:+.2f}, and for length alone it is "
    "{rank_correlation_length:+.2f}."
)
_WITHIN_PROBLEMS = "Trust this only if it also holds within problems, where difficulty cannot explain it."

# fmt: off
RULES = (
    Rule("null_not_zero", "problem", "beyond_noise_share", 0.02, 0.05,
         "Scored against itself, the student should show no difference, but {figure} of tokens differ by "
         "more than the noise.",
         "Check that both servers have the same weights and precision. The other teachers' figures are no "
         "more precise than this.",
         "all", applies_to="null pairs", needs_signal=False),
    Rule("reward_falls", "problem", "reward_slope", 0, -_ANY,
         "{step} changes expected reward by {figure}.",
         "Look at what it raises in the worse rollouts of each problem, or try another teacher.",
         "step down", direction=1),
    Rule("hint_hurts", "problem", "net_reward_slope", 0, -_ANY,
         "The hint makes the teacher worse. It changes the gain from a 10% step by {figure}.",
         "Read the teacher's prompt with --dry-run, or train without the hint.",
         "step down", direction=1, control=NO_HINT),
    Rule("first_token", "problem", "first_token_signal", 0.05, 0.1,
         "The first token holds {figure} of the signal. The mean {delta} is {mean_delta:+.3f} "
         "with that token and {mean_delta_after_first:+.3f} without it.",
         "Check both models' thinking modes with --dry-run, or mask that token in training.",
         "first token",
         only_if=lambda of: of("first_token_signal").value >= 3 * of("first_token_share").value),
    Rule("no_signal", "problem", "beyond_noise_share", 0.02, 0.01,
         "Only {figure} of tokens differ by more than both the tie threshold and the noise.",
         "There is little to learn. Try a stronger teacher or a fuller hint.",
         "all", ".1%", applies_to="leads", needs_signal=False),
    Rule("favours_wrong", "problem", "auroc", 0.5, 0.45,
         "The teacher favours wrong rollouts, " + _AUROCS,
         "Look at what it raises in the wrong ones. Weighting by reward, or another context, may help.",
         "wrong raised", ".2f", direction=1, only_if=_against_reward("auroc", 0.5)),
    Rule("favours_low_reward", "problem", "rank_correlation", 0, -0.1,
         "The teacher favours rollouts with a low reward, " + _CORRELATIONS,
         "Look at what it raises in those rollouts. Weighting by reward, or another context, may help.",
         "low reward", "+.2f", direction=1, rewards_only=True,
         only_if=_against_reward("rank_correlation", 0)),
    Rule("teacher_worse", "problem", "accuracy_gain", 0, -0.05,
         "The teacher answers worse than the student. " + _ACCURACIES,
         "Read its prompt with --dry-run, and check that its answers are not cut off or in another format.",
         "teacher behind", "+.0%", needs_signal=False),
    _WRONG_MATCHES,
    _OTHER_MATCHES,
    Rule("copies_answer", "caution", "reward_slope_answer", 0, _ANY,
         "Its clear gain is on the final answer: {step_} changes expected reward by {figure} through the "
         "answer's tokens, and by {reward_slope_reasoning} through the reasoning.",
         "A teacher that is told the answer can get this gain by copying it, which the student cannot learn "
         "to do.",
         "answer step", direction=1, only_if=_gains_only_on_the_answer),
    Rule("cut_off", "caution", "cut_share", 0.05, 0.1,
         "{figure} of the rollouts were cut off at the length limit.",
         "They are graded unfinished, so most count as wrong. Every figure except auroc_finished includes "
         "them. Raise --max-new-tokens or, for an agent, the limit that its rollouts reached.",
         "cut", needs_signal=False),
    Rule("repetition", "caution", "repeat_share", 0.1, 0.2,
         "{figure} of tokens repeat earlier text. Their mean {delta}, minus that of other tokens, is "
         "{repeat_excess:+.3f}.",
         "A teacher rarely objects to a loop, so training can reinforce it. Mask the repeats, or truncate "
         "such rollouts.",
         "repeated"),
    Rule("leakage", "caution", "leak_excess", 0, 0.2,
         "The teacher favours words copied from its hint. Their {delta} differs from that of other "
         "tokens by {figure}{nats}.",
         "The student may learn to cite a hint that it will not have. Try --context hidden_think, or a "
         "shorter hint.",
         "leaked", "+.2f", direction=1),
    Rule("hesitation_lowered", "caution", "hesitation_excess", 0, -0.2,
         "The teacher lowers words such as \"wait\". Their {delta} differs from that of equally likely "
         "tokens by {figure}{nats}.",
         "Training may remove self-checks. Watch accuracy on hard problems, or mask these words.",
         "hesitation", "+.2f", direction=-1),
    Rule("stop_lowered", "caution", "stop_excess", 0, -0.5,
         "The teacher discourages stopping. The {delta} on EOS differs from that of other tokens by "
         "{figure}{nats}.",
         "Responses may grow longer. Watch their length, or mask EOS.",
         "stop", "+.2f", direction=-1, if_another_model=" Check that both models have the same EOS."),
    Rule("stop_raised", "caution", "stop_excess", 0, 0.5,
         "The teacher encourages stopping. The {delta} on EOS differs from that of other tokens by "
         "{figure}{nats}.",
         "Responses may grow shorter. Watch their length, and accuracy on hard problems.",
         "stop", "+.2f", direction=1),
    Rule("calls_lowered", "caution", "call_excess", 0, -0.2,
         "The teacher lowers tool calls. Their {delta} differs from that of the same rollout's prose by "
         "{figure}{nats}.",
         "Training would change how the student calls tools. Check that the teacher knows their syntax.",
         "tool call", "+.2f", direction=-1, only_if=lambda of: of("call_delta").high < 0),
    Rule("later_turns_lowered", "caution", "later_turns_excess", 0, -0.2,
         "The teacher lowers later turns. Their {delta} differs from that of the same rollout's first turn "
         "by {figure}{nats}.",
         "Check whether it objects to the student's actions, or only to how the conversation is formatted.",
         "later turns", "+.2f", direction=-1, only_if=lambda of: of("later_turns_delta").high < 0),
    Rule("recovery_lowered", "caution", "after_error_excess", 0, -0.2,
         "The teacher lowers what the student writes just after a tool's error. The {delta} there differs "
         "from that after a successful call by {figure}{nats}.",
         "Training would change how the student recovers. Read what the teacher would write there.",
         "after error", "+.2f", direction=-1, only_if=lambda of: of("after_error_delta").high < 0),
    Rule("heavy_tails", "caution", "clipped_signal", 0.25, 0.4,
         f"Deltas beyond {CLIP:g} nats occur on {{clipped_share:.1%}} of tokens, but hold {{figure}} of the "
         "signal.",
         "A few tokens would dominate the gradient. Clip the per-token loss.",
         "clip", only_if=lambda of: not of.signal.loss),
    Rule("clip_binds", "caution", "clipped_signal", 0.25, 0.4,
         "The loss is clipped on {clipped_share:.1%} of tokens, which hold {figure} of the unclipped loss.",
         "The clip decides what is taught where the teacher disagrees most. Compare with an unclipped loss.",
         "clip", only_if=lambda of: bool(of.signal.loss)),
    Rule("low_ess", "caution", "ess_fraction", 0.1, 0.05,
         "With importance weights, the effective sample size would be only {figure} of the tokens.",
         "Truncate the weights, or use a loss over the top-k tokens.",
         "raised", ".1%", direction=1),
    Rule("low_overlap", "caution", "top_overlap", 0.55, 0.5,
         "Student and teacher share only {figure} of their top tokens.",
         "They write differently. Try a closer teacher, or first fine-tune the student on the teacher's "
         "answers.",
         "overlap"),
    Rule("reward_rises", "note", "reward_slope", 0, _ANY,
         "{step} changes expected reward by {figure}.",
         "This describes the student as it is now, and is no forecast of training.",
         "step up", direction=1, only_if=lambda of: not _gains_only_on_the_answer(of)),
    Rule("hint_helps", "note", "net_reward_slope", 0, _ANY,
         "The hint adds {figure} to the gain in expected reward from a 10% step.",
         f"To see on which tokens, use --minus {NO_HINT}. If they are the final answer, the teacher may only "
         "be copying it.",
         "step up", direction=1, control=NO_HINT),
    _BEATS_WRONG,
    _BEATS_OTHER,
    Rule("favours_right", "note", "auroc", 0.5, 0.55,
         "The teacher favours right rollouts, " + _AUROCS,
         _WITHIN_PROBLEMS,
         "right raised", ".2f", direction=1, only_if=lambda of: of("auroc_gain").low > 0),
    Rule("favours_high_reward", "note", "rank_correlation", 0, 0.1,
         "The teacher favours rollouts with a high reward, " + _CORRELATIONS,
         _WITHIN_PROBLEMS,
         "high reward", "+.2f", direction=1, rewards_only=True,
         only_if=lambda of: of("rank_correlation_gain").low > 0),
    Rule("teacher_better", "note", "accuracy_gain", 0, 0.05,
         "The teacher answers better than the student. " + _ACCURACIES,
         "Without a hint, this is the best sign of a good teacher. A teacher that sees the answer can simply "
         "copy it.",
         "teacher ahead", "+.0%", needs_signal=False),
)
# fmt: on
