"""What each term on a report's page means, for its hover. docs/metrics.md has the full definitions."""

import re

from tokenwin.analysis.sums import CLIP
from tokenwin.analysis.turns import JUST_AFTER

# These are also explained where they stand in a sentence.
IN_PROSE = {
    "10% step": "The student's next-token log-probs move a tenth of the way to the teacher's, at every "
    "position. Under a loss, they move a tenth of the way that the loss asks for.",
    "expected reward": "The mean reward of the student's samples. For pass or fail, 0.01 is one point of "
    "accuracy.",
    "reward slope": "The change in expected reward per unit of step towards the teacher. It is estimated "
    "from how the reward varies with the teacher's preference among the rollouts of one problem.",
    "alignment": "The correlation, within a problem, between a rollout's reward and how much the step raises "
    "that rollout. It is 1 for the direction that is best for the reward, whatever the size of the step.",
    "AUROC": "How often a right rollout has a higher mean delta or push than a wrong one. Chance gives 0.5.",
    "rank correlation": "Spearman's correlation of a rollout's mean delta or push with its reward.",
    "delta": "The teacher's log-prob of the sampled token, minus the student's (or the control's).",
    "push": "Minus the loss's gradient on the sampled token's logit. Training raises the token if positive.",
    "signal": "The sum of the absolute deltas or, under a loss, of the absolute pushes.",
    "nats": "The unit of log-probs. One nat is a factor of 2.7 in probability.",
    "rollouts": "Responses sampled from the student.",
    "context": "What the teacher is told beside the question, such as the answer.",
    "turning point": "A token that significantly changes the student's chance of success.",
    "turning points": "Tokens that significantly change the student's chance of success.",
    "by chance": "The number to expect if the teacher treated these like other tokens of equal probability.",
    "hint": "What the teacher is told and the student is not.",
    "control": "The same teacher with no hint, or with a false one. It is there to check the real hint.",
    "tie": "A token whose delta is within this many nats of 0 is neither raised nor lowered.",
    "noise floor": "How much the log-probs differ, in nats, when one model scores the same tokens twice.",
    "log-prob": "The natural logarithm of the probability that a model gives a token.",
    "EOS": "The token that ends a response.",
    "KL": "The Kullback-Leibler divergence between the two models' next-token distributions.",
    "top tokens": "Each model's likeliest tokens at a position, as stored by --top-logprobs.",
    "misaligned": "A rollout whose log-probs seem shifted against its tokens.",
}
_NET = "The gain from a 10% step, minus the gain when the same teacher is given "
_HEADINGS = {
    "teacher / context": "The model that scores the student's tokens, and what else it is told.",
    "verdict": "What a small step towards this teacher does to the reward, allowing for chance.",
    "promising": "A small step raises the expected reward, and not mainly by copying the answer from a hint. "
    "Training may still fail, so this only means that the teacher is worth trying.",
    "harmful": "A small step lowers the expected reward.",
    "answers worse": "A small step raises the reward, but the teacher's own answers are worse than the "
    "student's, so training towards it may well do harm.",
    "on the answer": "The only clear gain is on the final answer, which a teacher can copy from its hint.",
    "little effect": "Any change in reward is small, even at the ends of the interval.",
    "cannot tell": "The change in reward is not statistically significant. More rollouts would tell.",
    "no signal": "The teacher agrees with the student on every token, to within the tie threshold.",
    "reward gain, 10% step": f"The change in expected reward, with its 95% margin. {IN_PROSE['10% step']}",
    "of that, on the answer": "The part of the gain that comes from the tokens of the final answer.",
    "minus no hint": f"{_NET}no hint.",
    "minus wrong answer": f"{_NET}a wrong answer.",
    "minus other solution": f"{_NET}another problem's solution.",
    "tokens": "How many tokens both models have scored.",
    "coverage": "The share of tokens that could be matched across the two tokenizers.",
    "tokens left out": "Tokens that have no score or probability zero, or that are in misaligned rollouts.",
    "shared": "The mean over only those rollouts that every teacher and context has scored.",
    "run": "Each run's figures, and under them its change from the first run.",
}
# Under a loss, read push for delta.
_METRICS = {
    "accuracy": "The share of the student's graded rollouts that are right.",
    "mean_reward": "The mean reward of the student's rollouts.",
    "length": "The mean number of tokens in a rollout.",
    "cut_share": "The share of rollouts that were cut at the length limit.",
    "pass@k": "The chance that at least one of that many rollouts of a problem is right.",
    "sharpening_slope": "The reward slope of lowering the student's temperature, which needs no teacher.",
    "sharpening_alignment": "The alignment with reward of lowering the student's temperature.",
    "reward_slope": IN_PROSE["reward slope"],
    "reward_alignment": IN_PROSE["alignment"],
    "reward_slope_reasoning": "The part of the reward slope from all but the final answer and the EOS.",
    "reward_slope_think": "The part of the reward slope from inside the think block.",
    "reward_slope_response": "The part of the reward slope from the visible text, except the answer.",
    "reward_slope_answer": "The part of the reward slope from the final answer.",
    "reward_slope_stop": "The part of the reward slope from the EOS.",
    "reward_slope_difference": "This reward slope minus that of the other pair, problem by problem.",
    "net_reward_slope": "The reward slope, minus that of the same teacher under the control.",
    "net_reward_slope_reasoning": "The part of the net reward slope from before the final answer.",
    "net_auroc": "The AUROC of the hint's log-probs minus the control's. Chance gives 0.5.",
    "mean_delta": "The mean delta per token.",
    "mean_abs_delta": "The mean size of the delta, whatever its sign.",
    "mean_loss": "The loss, averaged as its trainer would report it.",
    "approximate_share": "The share of tokens whose loss needs more than the stored top tokens to be exact.",
    "left_out": "At those tokens, the mean probability outside the stored top tokens.",
    "k1": "An estimate of the reverse KL per token: the mean of minus delta.",
    "k2": "An estimate of the KL for close models: the mean of half the squared delta.",
    "k3": "An estimate of the reverse KL that is never negative: the mean of exp(delta) - 1 - delta.",
    "probability_gap": "The teacher's probability of the sampled token minus the student's, on average.",
    "teacher_share": "The share of tokens that the teacher raises by more than a tie.",
    "student_share": "The share of tokens that the teacher lowers by more than a tie.",
    "tie_share": "The share of tokens that are neither raised nor lowered.",
    "beyond_noise_share": "The share of tokens that move by more than both a tie and the noise floor.",
    "noise_floor": IN_PROSE["noise floor"],
    "teacher_accuracy": "The share of the teacher's own answers that are right. It may copy a hint.",
    "accuracy_gain": "The teacher's accuracy minus the student's, problem by problem.",
    "teacher_reward": "The mean reward of the teacher's own answers.",
    "teacher_length": "The mean number of tokens in the teacher's own answers.",
    "auroc": IN_PROSE["AUROC"],
    "auroc_within": "The AUROC among the rollouts of one problem, so that difficulty cannot produce it.",
    "auroc_length": "The AUROC of length alone. It is below 0.5 if right answers are shorter.",
    "auroc_student": "The AUROC of the student's own mean log-prob, which needs no teacher.",
    "auroc_gain": "The AUROC, minus the better of those of length and of the student's own log-prob.",
    "auroc_finished": "The AUROC without the rollouts that were cut at the length limit.",
    "rank_correlation": IN_PROSE["rank correlation"],
    "rank_correlation_within": "The rank correlation with reward among the rollouts of one problem.",
    "rank_correlation_length": "The rank correlation of length alone with reward.",
    "rank_correlation_student": "The rank correlation of the student's own mean log-prob with reward.",
    "rank_correlation_gain": "The rank correlation, minus the better of those that need no teacher.",
    "contrast": "The mean log-prob under the hint, minus that under the control.",
    "abs_contrast": "The mean size of the difference between the hint and the control.",
    "control_ratio": "How much the control changes the log-probs, in either direction, as a share of how "
    "much the hint changes them.",
    "control_gap": "How much the log-probs under the hint and the control differ, as a share of how much the "
    "hint changes them.",
    "first_token_delta": "The mean delta on the first token of a response.",
    "mean_delta_after_first": "The mean delta on every token but the first.",
    "first_token_signal": "The first token's share of the sum of the absolute deltas.",
    "first_token_share": "The share of tokens that are the first of a response.",
    "think_delta": "The mean delta inside the think block.",
    "answer_delta": "The mean delta on the final answer.",
    "stop_signal": "The EOS token's share of the sum of the absolute deltas.",
    "top_percent_signal": "The share of the sum of the absolute deltas that comes from the largest 1%.",
    "fork_signal": "The share of the sum of the absolute deltas that comes from the 20% of positions where "
    "the student is least sure.",
    "fork_delta": "The mean delta at the 20% of positions where the student is least sure.",
    "first_turn_delta": "The mean delta in the model's first turn.",
    "later_turns_delta": "The mean delta in every turn but the first.",
    "later_turns_excess": "The mean delta in later turns, minus that in the same rollout's first.",
    "call_delta": "The mean delta inside tool calls.",
    "prose_delta": "The mean delta outside tool calls, with the thinking and without the EOS.",
    "call_excess": "The mean delta inside tool calls, minus that on the same rollout's prose.",
    "call_signal": "The tool calls' share of the sum of the absolute deltas.",
    "after_error_delta": f"The mean delta on the first {JUST_AFTER} tokens after a tool's error.",
    "after_success_delta": f"The mean delta on the first {JUST_AFTER} tokens after a tool's other outputs.",
    "after_error_excess": "The mean delta just after an error, minus that after a success, within a rollout.",
    "stop_delta": "The mean delta on the EOS.",
    "stop_excess": "The mean delta on the EOS, minus that on other tokens.",
    "think_end_delta": "The mean delta on the token that ends the think block.",
    "hesitation_excess": "The mean delta on words such as wait, minus that on equally likely tokens.",
    "leak_excess": "How much more the hint raises words that appear in it than it raises other tokens.",
    "repeat_share": "The share of tokens that repeat earlier text of the same rollout.",
    "repeat_excess": "The mean delta on repeated text, minus that on other tokens.",
    "entropy_gap": "The teacher's entropy minus the student's. It is negative if the teacher is surer.",
    "clipped_share": f"The share of tokens that the loss clips or, with no loss, beyond {CLIP:g} nats.",
    "clipped_signal": "The clipped tokens' share of the unclipped loss or, with no loss, of the signal.",
    "ess_fraction": "The effective sample size under importance weights, as a share of all tokens.",
    "top_overlap": "The share of their top tokens that student and teacher have in common.",
    "top_student_mass": "The student's probability on the top tokens that both have.",
    "top_teacher_mass": "The teacher's probability on the top tokens that both have.",
    "top1_agreement": "The share of positions where both have the same likeliest token.",
    "reverse_kl": "KL(student, teacher) per token over the stored top tokens, which is a lower bound.",
    "forward_kl": "KL(teacher, student) per token over the stored top tokens, which is a lower bound.",
    "jsd": "The Jensen-Shannon divergence per token over the stored top tokens, which is a lower bound.",
    "delta_p": "That percentile of the deltas.",
}
_SHORT_FOR = {
    "tokens raised": "teacher_share",
    "tokens lowered": "student_share",
    "teacher's accuracy": "teacher_accuracy",
    "teacher's reward": "teacher_reward",
    "within a problem": "auroc_within",
    "reward rank correlation": "rank_correlation",
}
# Labels that hold a number or a context.
_PATTERNS = {r"pass@\d+": "pass@k", r"delta_p[\d.]+": "delta_p", r"AUROC minus .*": "net_auroc"}


def meaning(label: str) -> str | None:
    """Of a table's heading, a verdict or a metric's name."""
    label = " ".join(label.split()).partition(" against ")[0]
    label = "shared" if re.fullmatch(r"on \d+ shared", label) else label
    if known := _HEADINGS.get(label) or IN_PROSE.get(label):
        return known
    name = label.replace("push", "delta")
    name = next((key for pattern, key in _PATTERNS.items() if re.fullmatch(pattern, name)), name)
    text = _METRICS.get(_SHORT_FOR.get(name, name.replace(" ", "_")))
    return text.replace("deltas", "pushes").replace("delta", "push") if text and "push" in label else text
