"""Log verl's PPOTrainer (`trainer.use_v1`), from its queue, after each step and before that is cleared."""

# ruff: noqa: SLF001

from typing import Any

import numpy as np

from tokenwin.errors import InputError, count
from tokenwin.inputs.arrays.shapes import untensored
from tokenwin.text.arrays import Floats, Ints
from tokenwin.training.logger import Logger, warn_of_temperature


def owns(trainer: Any) -> bool:
    return any(kind.__module__.startswith("verl.") for kind in type(trainer).__mro__)


def attach(logger: Logger, trainer: Any) -> None:
    if not any(kind.__module__.startswith("verl.trainer.ppo.v1.") for kind in type(trainer).__mro__):
        raise InputError("Only verl's v1 PPOTrainer can be logged. Set trainer.use_v1=True.")
    compute_metrics, fit = trainer._compute_metrics, trainer.fit
    sampling = trainer.config.actor_rollout_ref.rollout
    logger.defaults(tokenizer=trainer.tokenizer, temperature=sampling.temperature, top_p=sampling.top_p)
    warn_of_temperature("verl", sampling.temperature)

    def logged_metrics(batch: Any, metrics: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if logger.wants(trainer.global_steps):
            with logger.guarded(f"Step {trainer.global_steps} is not logged."):
                metrics.update(_add(logger, trainer, batch))
        return compute_metrics(batch, metrics, *args, **kwargs)

    def logged_fit(*args: Any, **kwargs: Any) -> Any:
        with logger:
            return fit(*args, **kwargs)

    trainer._compute_metrics, trainer.fit = logged_metrics, logged_fit


def _add(logger: Logger, trainer: Any, batch: Any) -> dict[str, float]:
    import transfer_queue

    # The queue raises for a field that it lacks.
    fields = ["prompts", "responses", "response_mask", "old_log_probs", "rm_scores", "advantages"]
    fields += ["teacher_ids", "teacher_logprobs"] if trainer.use_teacher_policy else []
    fields += ["rollout_log_probs"] if trainer.config.actor_rollout_ref.rollout.calculate_log_probs else []
    keys = [key for key, tag in zip(batch.keys, batch.tags, strict=True) if not tag.get("is_padding")]
    found = transfer_queue.kv_batch_get(keys=keys, partition_id=batch.partition_id, select_fields=fields)
    rows = {name: [untensored(row) for row in found[name].unbind()] for name in fields}
    teacher = None
    if trainer.use_teacher_policy:
        columns = (rows[name] for name in ("prompts", "responses", "teacher_ids", "teacher_logprobs"))
        teacher = [_teachers_logprobs(*row) for row in zip(*columns, strict=True)]
    return logger.add(
        trainer.global_steps,
        rows["responses"],
        rows["old_log_probs"],
        teacher,
        mask=rows["response_mask"],
        prompts=rows["prompts"],
        rewards=[scores.sum() for scores in rows["rm_scores"]],
        sampler_logprobs=rows.get("rollout_log_probs"),
        values={"advantages": rows["advantages"]},
    )


def _teachers_logprobs(prompt: Ints, response: Ints, ids: Ints, logprobs: Floats) -> Floats:
    """Row i is for token i + 1 of prompt and response, and the last is a dummy.

    A row holds that token, or the teacher's top k. A token outside them is unknown.
    """
    if len(ids) != len(prompt) + len(response):
        raise InputError(
            f"verl's teacher returned {count(len(ids), 'row')} for "
            f"{count(len(prompt) + len(response), 'token')}."
        )
    rows = slice(len(prompt) - 1, -1)
    ids, logprobs = ids.reshape(len(ids), -1)[rows], logprobs.reshape(len(ids), -1)[rows]
    is_sampled = ids == response[:, None]
    if ids.shape[1] == 1 and 2 * is_sampled.sum() < len(response):
        raise InputError("verl's teacher has scored token ids that are not those of the response.")
    return np.where(is_sampled.any(1), logprobs[np.arange(len(ids)), is_sampled.argmax(1)], np.nan)
