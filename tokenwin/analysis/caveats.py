"""Why a metric has no value, or not quite the one that its name promises."""

from collections.abc import Iterator

import numpy as np

from tokenwin.analysis.bootstrap import Estimate, ratio
from tokenwin.analysis.sums import CLIP, RunSums
from tokenwin.run.loss import follows_delta, has_clip
from tokenwin.run.records import STUDENT_PAIR, Pair
from tokenwin.run.top_tokens import has_both_lists

NO_REWARDS = "needs rewards: score problems that have answers, or give --reward"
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
        notes |= dict.fromkeys(_KL_ESTIMATES, "biased: not sampled at temperature 1 and top-p 1")
    elif sums.tables[pair]["n_zero"].any():
        notes |= dict.fromkeys(_KL_ESTIMATES, "biased: leaves out tokens of probability zero")
    if signal.control:
        notes |= dict.fromkeys(_AGAINST_THE_STUDENT, f"against the student, not against {signal.control}")
    for scorer, names in (
        (STUDENT_PAIR, ("fork_signal", signal.named("fork_delta"), "entropy_gap")),
        (pair, ("entropy_gap",)),
    ):
        if any((score := entry.score(scorer)) and score.entropy_exact is False for entry in contents.index):
            notes |= dict.fromkeys(names, "entropy is estimated from the top tokens")
    clips = ("clipped_share", "clipped_signal")
    if not signal.loss:
        notes |= dict.fromkeys(clips, f"of deltas beyond {CLIP:g} nats; --loss gives your trainer's own clip")
    elif not has_clip(signal.loss):
        notes |= dict.fromkeys(clips, "this loss has no clip")
    return notes


def why_no_signal(sums: RunSums, pair: Pair) -> str | None:
    table = sums.tables[pair]
    is_noise = table["all.n"].any() and not table["beyond noise.n"].any()
    return "every token is a tie, so only rounding would rank the rollouts" if is_noise else None


def why_no_slope(sums: RunSums, pair: Pair) -> str | None:
    """None if the pair has a reward slope. The student's is that of sharpening."""
    contents, loss = sums.run.contents, sums.signal.loss
    pairs = contents.pairs if pair.is_student else [pair]
    if (
        known := np.isfinite(sums.directions.sharpening if pair.is_student else sums.tables[pair]["step"])
    ).any():
        rewards = set(zip(sums.rollouts["group"][known], sums.rollouts["reward"][known], strict=True))
        are_varied = len(rewards) > len({group for group, _ in rewards})
        return None if are_varied else "needs scores for rollouts of one problem that differ in reward"
    if contents.index and all(entry.misaligned for entry in contents.index):
        return "needs rollouts that are not misaligned"
    if loss and loss.discount:
        return "needs a loss without a discount"
    if not sums.directions.sampling.temperature:
        return "needs sampled rollouts, and these are greedy"
    if pairs and all(sums.tables[p]["spanned"].any() for p in pairs):
        return "needs a teacher with the student's tokenizer"
    needs = []
    if not sums.rollouts["rewarded"].any():
        needs.append("rewards, from answers in the data set or --reward")
    elif not sums.directions.has_varied_rewards:
        needs.append("rollouts of one problem that differ in reward (raise --n-samples-per-prompt)")
    if not any(has_both_lists(entry, p) for p in pairs for entry in contents.index):
        how = "give from_arrays logits" if contents.is_from_arrays else "score with --top-logprobs 20"
        needs.append(f"both models' top tokens ({how})")
    return "needs " + (", and ".join(needs) or "rollouts that have both a reward and top tokens")


def of_slope(sums: RunSums, pair: Pair) -> Iterator[str]:
    steps, loss, provenance = sums.directions, sums.signal.loss, sums.run.contents.provenance
    sampling = f"temperature {steps.sampling.temperature:g} and top-p {steps.sampling.top_p:g}"
    if provenance.imported.top_p_truncated and steps.sampling.top_p == 1:
        yield "biased: sampled with a top-p below 1 that the run does not record"
    elif not steps.sampling.is_plain:
        yield (
            f"{'approximate' if _looks_sampled(sums) else 'biased'}: centred for sampling at {sampling} from "
            f"the stored top tokens, which miss about {steps.unlisted_share:.1%} of the probability"
        )
    elif not _looks_sampled(sums):
        yield f"biased: the rollouts do not look sampled from the student's log-probs at {sampling}"
    if (outside := _outside_top_tokens(sums, pair)) > _MUCH_OUTSIDE:
        yield (
            f"coarse: up to {outside:.0%} of the student's probability is outside the stored top tokens and "
            "moves as one, which can even change the sign. Store more of them"
        )
    if sums.run.contents.windows:
        yield "partial: it counts only the tokens that first or last has kept"
    if (n_steps := len({entry.step for entry in sums.run.contents.index} - {None})) > 1:
        yield f"a mean over {n_steps:,} steps of training: `tokenwin compare` gives each its own"
    if sums.signal.control and not pair.is_student:
        yield f"net of {sums.signal.control}: a teacher can gain over its control and still lower the reward"
    if loss and not follows_delta(loss) and (loss.kind == "k3" or loss.beta == 0) and not pair.is_student:
        yield "the interval can be too narrow, as this loss raises tokens that the student seldom samples"


def _outside_top_tokens(sums: RunSums, pair: Pair) -> float:
    """An upper bound that reads no list: what lies outside the tokens that both models have stored."""
    if pair.is_student or "top.n" not in (table := sums.tables[pair]):
        return 0
    return 1 - float(ratio(table["top.student_mass"].sum(), table["top.n"].sum()))


def _looks_sampled(sums: RunSums) -> bool:
    """Centred under the right distribution, any step has a mean of 0. Sharpening is the most telling."""
    totals, steps = sums.totals(None), sums.rollouts["sharpening"]
    known = np.isfinite(steps)
    means = ratio(totals.per_problem(np.where(known, steps, 0)), totals.per_problem(known))
    mean = Estimate.of_mean(means[~np.isnan(means)])
    return not (mean.differs_from(0, tests=50) and abs(mean.value) > max(0.2 * steps[known].std(), _SURE))
