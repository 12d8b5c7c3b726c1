"""Log slime: `--rollout-data-postprocess-path tokenwin.training.slime.log`."""

import os
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tokenwin.errors import InputError, warn
from tokenwin.inputs.arrays.shapes import untensored
from tokenwin.inputs.foreign.slime_training import LOGPROBS, VALUES, samples_of
from tokenwin.training.logger import Logger, described, warn_of_temperature


class _Settings(NamedTuple):
    folder: str
    every: int
    rollouts: int


def log(args: Any, rollout_id: int | None = None, rollout_data: dict[str, Any] | None = None) -> None:
    """slime calls this on every training rank. Its settings come from the environment."""
    try:
        if rollout_id is None or rollout_data is None:
            raise InputError(
                "This version of slime gives its hook no data. Use --save-debug-train-data instead."
            )
        _log(args, rollout_id, rollout_data)
    except Exception as error:  # most ranks have no logger to guard them
        _warn_once(f"tokenwin's logger: {described(error)} Training goes on.")


def _log(args: Any, step: int, data: dict[str, Any]) -> None:
    from megatron.core import mpu

    # Only the last stage has log-probs, and tensor-parallel ranks all have the same.
    if not mpu.is_pipeline_last_stage(ignore_virtual=True) or mpu.get_tensor_model_parallel_rank() != 0:
        return
    settings = _settings()
    # Every context-parallel rank must take part, so this depends on nothing that only the writer knows.
    if step % settings.every == 0 and mpu.get_context_parallel_world_size() > 1:
        data = _gathered(args, data)
    if mpu.get_context_parallel_rank() != 0:
        return
    rank = mpu.get_data_parallel_rank(with_context_parallel=False)
    logger = _logger(settings, rank, args.hf_checkpoint, args.rollout_temperature, args.rollout_top_p)
    if logger.wants(step):
        with logger.guarded(f"Step {step} is not logged."):
            _add(logger, step, samples_of(data))
    if step + 1 == getattr(args, "num_rollout", None):  # Ray kills its actors without waiting for threads
        logger.close()


def _gathered(args: Any, data: dict[str, Any]) -> dict[str, Any]:
    """A copy with whole responses. Each context-parallel rank holds two slices of them."""
    import torch
    from slime.backends.megatron_utils.cp_utils import all_gather_with_cp

    if getattr(args, "qkv_format", "thd") != "thd":
        raise InputError(
            "With context parallelism, only --qkv-format thd can be logged. Start slime with that."
        )
    whole = dict(data)
    with torch.no_grad():
        for name in (*LOGPROBS, *VALUES):
            if data.get(name) is not None:
                parts = zip(data[name], data["total_lengths"], data["response_lengths"], strict=True)
                whole[name] = [all_gather_with_cp(part, int(total), int(n)) for part, total, n in parts]
    return whole


def _add(logger: Logger, step: int, samples: list[dict[str, Any]]) -> None:
    prompts, ids, masks, kept = [], [], [], []
    for sample in samples:
        tokens, mask = (np.asarray(untensored(sample[name])) for name in ("tokens", "loss_masks"))
        if mask.any():  # slime zeroes the mask of a sample that it removes
            start = len(tokens) - sample["response_lengths"]
            prompts.append(tokens[:start])
            ids.append(tokens[start:])
            masks.append(mask)
            kept.append(sample)
    if not kept:
        return

    def column(name: str) -> list[Any] | None:
        return [sample[name] for sample in kept] if name in kept[0] else None

    student = column("log_probs") or column("rollout_log_probs")
    if student is None:
        raise InputError(
            "slime's data holds neither log_probs nor rollout_log_probs, so the student's log-probs are "
            "unknown."
        )
    truncated = column("truncated")
    logger.add(
        step,
        ids,
        student,
        column("teacher_log_probs"),
        mask=masks,
        prompts=prompts,
        rewards=column("local_raw_reward"),
        finish=truncated and ["length" if is_cut else "stop" for is_cut in truncated],
        sampler_logprobs=column("rollout_log_probs") if column("log_probs") else None,
        values={name: values for name in VALUES if (values := column(name))},
    )


def _settings() -> _Settings:
    if not (folder := os.environ.get("TOKENWIN_FOLDER")):
        raise InputError("Set TOKENWIN_FOLDER, in Ray's runtime environment, to the folder for the log.")
    return _Settings(folder, _number("TOKENWIN_EVERY", 10), _number("TOKENWIN_ROLLOUTS", 32))


def _number(name: str, default: int) -> int:
    text = os.environ.get(name) or str(default)
    if not text.isdecimal() or int(text) < 1:
        raise InputError(f"{name} must be a whole number, 1 or more, not {text!r}.")
    return int(text)


@cache
def _logger(settings: _Settings, rank: int, tokenizer: str, temperature: float, top_p: float) -> Logger:
    warn_of_temperature("slime", temperature)
    return Logger(
        settings.folder,
        every=settings.every,
        rollouts=settings.rollouts,
        rank=rank,
        tokenizer=tokenizer,
        temperature=temperature,
        top_p=top_p,
    )


@cache
def _warn_once(message: str) -> None:
    warn(message)
