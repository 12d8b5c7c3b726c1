"""slime's training data: what its hook is given, and what `--save-debug-train-data` writes."""

from collections.abc import Mapping
from typing import Any

from tokenwin.errors import count

VALUES = ("advantages", "returns", "values", "ref_log_probs", "entropy", "opd_reverse_kl")  # per token
LOGPROBS = ("log_probs", "rollout_log_probs", "teacher_log_probs")
COLUMNS = (
    *("tokens", "response_lengths", "loss_masks", "truncated", "sample_indices", "source_names"),
    *("local_raw_reward", "teacher_logprob_mask", "opd_topk_token_ids", "opd_topk_student_log_probs"),
    *LOGPROBS,
    *VALUES,
)
# Rewards come for the whole batch. The others say which of them are this rank's.
OF_BATCH = ("raw_reward", "rollout_positions", "batch_sample_indices")

_AS_IN_ROLLOUTS = {
    "response_lengths": "response_length",
    "loss_masks": "loss_mask",
    "local_raw_reward": "reward",
    "sample_indices": "index",
    "sample_index": "index",
}


def samples_of(data: Mapping[str, Any]) -> list[dict[str, Any]]:
    """One rank's lists as a dict for each sample, which is how newer dumps store them."""
    n = len(data["tokens"])
    columns = {name: data[name] for name in COLUMNS if data.get(name) is not None}
    if "local_raw_reward" not in columns and (rewards := _own_rewards(data, n)) is not None:
        columns["local_raw_reward"] = rewards
    for name, column in columns.items():
        if len(column) != n:
            raise ValueError(f"its {name} has {count(len(column), 'value')} for {count(n, 'sample')}")
    return [{name: column[i] for name, column in columns.items()} for i in range(n)]


def _own_rewards(data: Mapping[str, Any], n: int) -> list[Any] | None:
    """`rewards` is of no use: it is normalised within each group."""
    if (rewards := data.get("raw_reward")) is None:
        return None
    if places := data.get("rollout_positions") or data.get("batch_sample_indices"):
        return [rewards[place] for place in places]
    return list(rewards) if len(rewards) == n else None


def as_in_rollouts(sample: Mapping[str, Any]) -> dict[str, Any]:
    """Under the names that a dump of rollouts has."""
    renamed = {_AS_IN_ROLLOUTS.get(name, name): value for name, value in sample.items()}
    if sample.get("truncated") is not None:
        renamed["status"] = "truncated" if sample["truncated"] else "completed"
    source = sample.get("source_names")
    renamed["metadata"] = {"data_source": source} if isinstance(source, str) and source != "unknown" else {}
    return renamed
