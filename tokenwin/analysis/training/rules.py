"""What counts as a breakdown of training. docs/training-changes.md lists the same thresholds."""

from dataclasses import dataclass
from math import log

# Added before the logarithm is taken, so that a rise from next to nothing to very little is no large factor.
FLOORS = {"length": 1.0, "entropy": 0.005, "signal": 1e-5, "repetition": 0.1, "sampler_gap": 0.015}
LARGE_GAP = 0.05  # nats a token. Differences in kernels and precision leave less


@dataclass(frozen=True)
class Break:
    """Sizes are logs of factors or, for the reward, its standard deviations between problems."""

    name: str
    curve: str
    sign: int
    least: float  # of a change within a few dozen steps, beyond the trend until then
    healthy: float  # the change must be clear of this much, which ordinary training may bring
    least_slow: float  # of a change since the first steps, however gradual
    says: str
    advice: str


# fmt: off
BREAKS = (
    Break("length_blew_up", "length", 1, log(1.7), log(1.25), log(5), "Length blew up",
          "Check that the teacher raises the stop token. Also check what reward and loss a rollout gets when "
          "it is cut off."),
    Break("length_collapsed", "length", -1, log(1.7), log(1.25), log(5), "Length collapsed",
          "Check whether short answers are still right. A loss that is summed over tokens, or a teacher that "
          "is given the answer, favours stopping early."),
    Break("entropy_collapsed", "entropy", -1, log(1.8), log(1.35), log(6), "Entropy collapsed",
          "Go back to an earlier checkpoint. Try a lower learning rate, or a loss with some forward KL."),
    Break("entropy_blew_up", "entropy", 1, log(2), log(1.5), log(5), "Entropy blew up",
          "Read the rollouts for gibberish. Check the learning rate and the gradient's norm at that step."),
    Break("repetition_rose", "repetition", 1, log(1.7), log(1.25), log(3), "Repetition set in",
          "A teacher tends to predict a loop too, and so does not correct it. Mask or penalise repeats."),
    Break("signal_vanished", "signal", -1, log(3), log(2), log(20), "The signal vanished",
          "Check that the teacher does not share the student's weights by mistake, and that it still gets "
          "its context. If the student has caught up, it has nothing more to learn from this teacher."),
    Break("sampler_gap_opened", "sampler_gap", 1, log(1.8), log(1.35), log(3),
          "A gap opened between the sampler and the trainer",
          "Check that the sampler still gets the new weights, and how many steps old its rollouts are."),
    Break("reward_fell", "reward", -1, 0.75, 0.3, 1.0, "The reward fell",
          "Check the grader and the data at that step. If neither changed, go back to a checkpoint."),
)
GAP_FROM_THE_START = Break(
    "sampler_gap", "sampler_gap", 1, 0, 0, 0, "The sampler and the trainer disagree",
    "Check that both have the same weights, precision and prompt, and that neither's log-probs are shifted "
    "by a token.",
)
# fmt: on
