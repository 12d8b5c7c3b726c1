"""Sentences that explain why a metric is missing, or why it is biased or approximate."""

from collections.abc import Iterator

import numpy as np

from tokenwin.analysis.bootstrap import Estimate, ratio
from tokenwin.analysis.sums import CLIP, RunSums
from tokenwin.run.loss import follows_delta, has_clip
from tokenwin.run.records import STUDENT_PAIR, Pair
from tokenwin.run.top_tokens import has_both_lists

REWARDS = "rewards, which score gets from the data set's answers or --reward, and the logger from the trainer"
ENOUGH_PROBLEMS = 50  # with fewer, the slope's interval covers less often than it says
_MUCH_OUTSIDE = 0.1  # of the student's probability
_SURE = 0.01  # nats. A student this sure of its tokens may never be seen to take another
_KL_ESTIMATES = ("k1", "k2", "k3")
_AGAINST_THE_STUDENT = (
    *("reverse_kl", "forward_kl", "jsd", "entropy_gap", "accuracy_gain"),
    *("top_overlap", "top_student_mass", "top_teacher_mass", "top1_agreement"),
)


def of_metrics(sums: RunSums, pair: Pair) -> dict[str, str]:
    if pair.is_student:
        return {}
    contents, signal, notes = sums.run.contents, sums.signal, dict[str, str]()
    if contents.provenance.imported.top_p_truncated or not sums.directions.sampling.is_plain:
        why = "the rollouts were not sampled at temperature 1 and top-p 1"
        notes |= dict.fromkeys(_KL_ESTIMATES, f"This estimate is biased, because {why}.")
    elif sums.tables[pair]["n_zero"].any():
        why = "it leaves out tokens of probability zero"
        notes |= dict.fromkeys(_KL_ESTIMATES, f"This estimate is biased, because {why}.")
    if signal.control:
        note = f"This compares the teacher with the student, and not with the control {signal.control}."
        notes |= dict.fromkeys(_AGAINST_THE_STUDENT, note)
    for scorer, names in (
        (STUDENT_PAIR, ("fork_signal", signal.named("fork_delta"), "entropy_gap")),
        (pair, ("entropy_gap",)),
    ):
        if any((score := entry.score(scorer)) and score.entropy_exact is False for entry in contents.index):
            notes |= dict.fromkeys(names, "The entropy is estimated from the stored top tokens.")
    clips = ("clipped_share", "clipped_signal")
    if not signal.loss:
        note = f"This counts deltas beyond {CLIP:g} nats. To use your trainer's own clip, give --loss."
        notes |= dict.fromkeys(clips, note)
    elif not has_clip(signal.loss):
        notes |= dict.fromkeys(clips, "This loss has no clip.")
    return notes


def why_no_signal(sums: RunSums, pair: Pair) -> str | None:
    table = sums.tables[pair]
    is_noise = table["all.n"].any() and not table["beyond noise.n"].any()
    return "Every token is a tie, so a ranking would reflect only rounding errors." if is_noise else None


def why_no_slope(sums: RunSums, pair: Pair) -> str | None:
    """None if the pair has a reward slope. For the student, it is the slope of lowering the temperature."""
    lacking = _slope_needs(sums, pair)
    return lacking and f"The reward slope needs {lacking}."


def _slope_needs(sums: RunSums, pair: Pair) -> str | None:
    contents, loss = sums.run.contents, sums.signal.loss
    pairs = contents.pairs if pair.is_student else [pair]
    if (
        known := np.isfinite(sums.directions.sharpening if pair.is_student else sums.tables[pair]["step"])
    ).any():
        rewards = set(zip(sums.rollouts["group"][known], sums.rollouts["reward"][known], strict=True))
        are_varied = len(rewards) > len({group for group, _ in rewards})
        return None if are_varied else "scores for rollouts of one problem that differ in reward"
    if contents.index and all(entry.misaligned for entry in contents.index):
        return "rollouts that are not misaligned"
    if loss and loss.discount:
        return "a loss without a discount"
    if not sums.directions.sampling.temperature:
        return "sampled rollouts, and these were decoded greedily"
    if pairs and all(sums.tables[p]["spanned"].any() for p in pairs):
        return "a teacher with the student's tokenizer"
    needs = []
    if not sums.rollouts["rewarded"].any():
        needs.append(REWARDS)
    elif not sums.directions.has_varied_rewards:
        needs.append("rollouts of one problem that differ in reward (raise --n-samples-per-prompt)")
    if not any(has_both_lists(entry, p) for p in pairs for entry in contents.index):
        how = "give from_arrays logits" if contents.is_from_arrays else "score with --top-logprobs 20"
        needs.append(f"both models' top tokens ({how})")
    return ". It also needs ".join(needs) or "rollouts that have both a reward and top tokens"


def of_slope(sums: RunSums, pair: Pair) -> Iterator[str]:
    """A sentence or two for each reason to doubt this pair's reward slope."""
    steps, loss, provenance = sums.directions, sums.signal.loss, sums.run.contents.provenance
    sampling = f"temperature {steps.sampling.temperature:g} and top-p {steps.sampling.top_p:g}"
    if provenance.imported.top_p_truncated and steps.sampling.top_p == 1:
        yield (
            "The slope is biased, because the rollouts were sampled with a top-p below 1 whose value the run "
            "does not record."
        )
    elif not steps.sampling.is_plain:
        yield (
            f"The slope is {'approximate' if _looks_sampled(sums) else 'biased'}. It is corrected for "
            f"sampling at {sampling} by using the stored top tokens, which miss about "
            f"{steps.unlisted_share:.1%} of the probability."
        )
    elif not _looks_sampled(sums):
        yield (
            "The slope is biased, because the rollouts do not look as if they were sampled from the "
            f"student's log-probs at {sampling}."
        )
    if (outside := _outside_top_tokens(sums, pair)) > _MUCH_OUTSIDE:
        yield (
            f"The slope is coarse, because up to {outside:.0%} of the student's probability lies outside the "
            "stored top tokens and is treated as one token. That can even change its sign, so store more "
            "top tokens."
        )
    if sums.run.contents.windows:
        yield "The slope is partial, because it counts only the first or last tokens that you selected."
    if (n_steps := len({entry.step for entry in sums.run.contents.index} - {None})) > 1:
        yield (
            f"The slope is a mean over {n_steps:,} steps of training. To see the steps separately, use "
            "`tokenwin compare`."
        )
    if sums.signal.control and not pair.is_student:
        yield (
            f"The slope is measured against the control {sums.signal.control}. A teacher can do better than "
            "its control and still lower the reward."
        )
    if loss and not follows_delta(loss) and (loss.kind == "k3" or loss.beta == 0) and not pair.is_student:
        yield (
            "The slope's interval can be too narrow, because this loss raises tokens that the student seldom "
            "samples."
        )


def _outside_top_tokens(sums: RunSums, pair: Pair) -> float:
    """An upper bound that reads no list: what lies outside the tokens that both models have stored."""
    if pair.is_student or "top.n" not in (table := sums.tables[pair]):
        return 0
    return 1 - float(ratio(table["top.student_mass"].sum(), table["top.n"].sum()))


def _looks_sampled(sums: RunSums) -> bool:
    """Under the distribution that was really sampled, any centred step has a mean of 0.

    The step of lowering the temperature shows a mismatch best.
    """
    totals, steps = sums.totals(None), sums.rollouts["sharpening"]
    known = np.isfinite(steps)
    means = ratio(totals.per_problem(np.where(known, steps, 0)), totals.per_problem(known))
    mean = Estimate.of_mean(means[~np.isnan(means)])
    return not (mean.differs_from(0, tests=50) and abs(mean.value) > max(0.2 * steps[known].std(), _SURE))
