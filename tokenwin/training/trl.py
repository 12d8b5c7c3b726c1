"""Log TRL's distillation trainers, from what their losses have computed. No model is run a second time.

A callback sees no batch, so this wraps private methods, on the one trainer and not on its class.
"""

# ruff: noqa: SLF001

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from tokenwin.errors import InputError
from tokenwin.run.records import Pair
from tokenwin.training.deferred import Projected, unscaled, unscored

if TYPE_CHECKING:
    from tokenwin.training.logger import Logger

_SAME, _PRIVILEGED = "same_as_student", "privileged"
_OWN_SAMPLES = "tokenwin_own_samples"  # a key in GKD's batches
_IGNORED = -100


class _Row(NamedTuple):
    prompt: Any
    ids: Any
    mask: Any
    student: Any
    teacher: Any


def attach(logger: "Logger", trainer: Any) -> None:
    if isinstance(earlier := getattr(trainer, "_tokenwin", None), _Hook):  # a notebook's cell, run again
        earlier.use(logger)
        return
    own = next((kind for kind in type(trainer).__mro__ if kind.__module__.startswith("trl.")), None)
    if own is None or own.__name__ not in _HOOKS:
        raise InputError(
            f"attach takes TRL's {', '.join(_HOOKS)} or verl's PPOTrainer, and not {type(trainer).__name__}. "
            "Call the logger's add from your training loop."
        )
    hook = _HOOKS[own.__name__](trainer)
    if why := hook.unsupported():
        raise InputError(f"This {own.__name__} cannot be logged: {why}.")
    hook.use(logger)
    hook.install()
    hook.around("train", hook.train)
    trainer._tokenwin = hook


class _Hook:
    logger: "Logger"

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        self._reported: dict[str, int] = {}  # for each scalar, the latest step that gave it

    def unsupported(self) -> str | None:
        return None

    def install(self) -> None:
        raise NotImplementedError

    def use(self, logger: "Logger") -> None:
        self.logger, args = logger, self.trainer.args
        logger.defaults(
            tokenizer=self.trainer.processing_class,
            temperature=args.temperature,
            top_p=getattr(args, "top_p", 1.0),
            micro_batches=args.gradient_accumulation_steps,
        )

    def around(self, name: str, wrapper: Callable[..., Any]) -> None:
        """`wrapper` gets the method, and then its arguments."""
        if (method := getattr(self.trainer, name, None)) is None:
            raise InputError(f"This version of TRL has no {name} in its trainer. TRL 1.20 is known to work.")
        setattr(self.trainer, name, lambda *args, **kwargs: wrapper(method, *args, **kwargs))

    def train(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        self._reported.clear()
        try:
            return method(*args, **kwargs)
        finally:
            self.logger.close()

    def is_wanted(self) -> bool:
        return bool(self.trainer.model.training) and self.logger.wants(self.trainer.state.global_step)

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Out of the training's graph and its mixed precision, and with faults as warnings."""
        import torch

        with (
            self.logger.guarded("A batch is not logged."),
            torch.no_grad(),
            torch.autocast(self.trainer.accelerator.device.type, enabled=False),
        ):
            yield

    def add(self, rows: Sequence[_Row], pair: Pair, **more: Any) -> None:
        step = self.trainer.state.global_step
        prompts, ids, masks, student, teacher = map(list, zip(*rows, strict=True))
        finish = [self._finish(row) for row in rows]
        scalars = self.logger.add(
            step, ids, student, {pair: teacher}, mask=masks, prompts=prompts, finish=finish, **more
        )
        # TRL reports the mean of each list. A step's latest scalars cover its earlier micro-batches.
        for name, value in scalars.items():
            values = self.trainer._metrics["train"][name]
            if self._reported.get(name) == step:
                del values[-1:]
            values.append(value)
            self._reported[name] = step

    def _finish(self, row: _Row) -> str | None:
        if not len(written := row.mask.nonzero()):
            return None
        last, args = int(written[-1]), self.trainer.args
        stops = getattr(self.trainer, "eos_token_ids", None) or self.trainer.generation_config.eos_token_id
        if int(row.ids[last]) in (stops if isinstance(stops, list | tuple) else [stops]):
            return "stop"
        limit = getattr(args, "max_completion_length", None) or getattr(args, "max_new_tokens", None)
        return "length" if limit and last + 1 >= limit else None


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        delattr(owner, name) if before is None else setattr(owner, name, before)


def _prompt(inputs: Any, i: int) -> Any:
    return inputs["prompt_ids"][i][inputs["prompt_mask"][i] != 0]


class _Distillation(_Hook):
    """Its loss never builds the logits, so they are projected from the hidden states that it is given."""

    _KERNEL = "ChunkedDivergenceFunction"

    def unsupported(self) -> str | None:
        if getattr(self.trainer.args.deepspeed_plugin, "zero_stage", None) == 3:
            return "under DeepSpeed ZeRO-3, no rank holds a model's whole head"
        return None

    def install(self) -> None:
        self._module = sys.modules["trl.trainer.distillation_trainer"]
        if not hasattr(self._module, self._KERNEL):
            raise InputError(f"This version of TRL has no {self._KERNEL}. TRL 1.20 is known to work.")
        self.around("_compute_loss", self._compute_loss)

    def _compute_loss(self, method: Any, student: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if not self.is_wanted():
            return method(student, inputs, *args, **kwargs)
        kernel, turns = getattr(self._module, self._KERNEL), self._teachers(inputs)

        def apply(*given: Any) -> Any:
            divergence, *_ = result = kernel.apply(*given)
            with self.apart():
                self._log(inputs, *next(turns), given, divergence)
            return result

        with _replaced(self._module, self._KERNEL, SimpleNamespace(apply=apply)):
            return method(student, inputs, *args, **kwargs)

    def _teachers(self, inputs: Any) -> Iterator[tuple[str, list[int]]]:
        """Each teacher's name and rows, in the order in which the loss takes them."""
        owners = inputs.get("teacher_id") or [None] * len(inputs["completion_ids"])
        for teacher in self.trainer.teacher_models:
            if rows := [i for i, owner in enumerate(owners) if owner == teacher]:
                yield "teacher" if teacher is None else str(teacher), rows

    def _log(self, inputs: Any, teacher: str, places: list[int], given: Any, divergence: Any) -> None:
        mask = (inputs["completion_mask"] * inputs.get("tool_mask", 1))[places].to(divergence.device) != 0

        def by_row(flat: Any) -> Any:
            if len(flat) == mask.numel():
                return flat.detach().unflatten(0, mask.shape)
            whole = flat.new_zeros(*mask.shape, *flat.shape[1:])  # on a GPU, padding was left out
            whole[mask] = flat
            return whole

        own, own_weight, own_bias, other, other_weight, other_bias, _, _, *shaping = given
        own_scale, own_cap, other_scale, other_cap = shaping
        rows = [
            _Row(
                _prompt(inputs, i),
                inputs["completion_ids"][i],
                written,
                Projected(student, own_weight, own_bias, own_scale, own_cap),
                Projected(theirs, other_weight, other_bias, other_scale, other_cap),
            )
            for i, written, student, theirs in zip(places, mask, by_row(own), by_row(other), strict=True)
        ]
        self.add(rows, Pair(teacher, _SAME), values={"trainer_loss": by_row(divergence)})


class _Gkd(_Hook):
    """Batches of the dataset's or the teacher's text are left out: every figure assumes the student's own."""

    def unsupported(self) -> str | None:
        return None if self.trainer.lmbda > 0 else "with lmbda 0, the student never samples"

    def install(self) -> None:
        self.around("generate_on_policy_outputs", self._generate)
        self.around("compute_loss", self._compute_loss)

    def _generate(self, method: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        with self.logger.guarded():
            unwrap = self.trainer.accelerator.unwrap_model
            inputs[_OWN_SAMPLES] = not self.trainer.seq_kd or unwrap(model) is not unwrap(
                self.trainer.teacher_model
            )
        return method(model, inputs, *args, **kwargs)

    def has_own_samples(self, inputs: Any) -> bool:
        return bool(inputs.pop(_OWN_SAMPLES, False))

    def _compute_loss(self, method: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        is_wanted = False
        with self.logger.guarded():
            is_own = self.has_own_samples(inputs)
            is_wanted, loss = self.is_wanted() and is_own, self.trainer.generalized_jsd_loss
        if not is_wanted:
            return method(model, inputs, *args, **kwargs)

        def logged_loss(student_logits: Any, teacher_logits: Any, *more: Any, **named: Any) -> Any:
            with self.apart():  # first, while the loss's own copies of the logits take no memory
                self._log(inputs, student_logits.detach(), teacher_logits.detach())
            return loss(student_logits, teacher_logits, *more, **named)

        with _replaced(self.trainer, "generalized_jsd_loss", logged_loss):
            return method(model, inputs, *args, **kwargs)

    def _log(self, inputs: Any, student: Any, teacher: Any) -> None:
        """The logits' row i is for token i + 1."""
        in_loss, rows = inputs["labels"][:, 1:] != _IGNORED, []
        for i, mask in enumerate(in_loss):
            if not len(places := mask.nonzero()):
                continue
            start, stop = int(places[0]), int(places[-1]) + 1
            logits = student[i, start:stop], teacher[i, start:stop]
            ids = inputs["input_ids"][i]
            prompt = ids[: start + 1][inputs["attention_mask"][i, : start + 1] != 0]
            rows.append(_Row(prompt, ids[start + 1 : stop + 1], mask[start:stop], *logits))
        if rows:
            self.add(rows, Pair("teacher", _SAME))


class _Gold(_Gkd):
    def unsupported(self) -> str | None:
        trainer = self.trainer
        if trainer.teacher_tokenizer is not None and (trainer.use_uld_loss or trainer.xtoken_loss_fn):
            return "its teacher has another tokenizer. Score a checkpoint with `tokenwin score`"
        return super().unsupported()

    def install(self) -> None:
        self.around("compute_loss", self._compute_loss)

    def has_own_samples(self, inputs: Any) -> bool:
        flags = self.trainer._buffered_on_policy
        return bool(flags and flags[(self.trainer._step - 1) % len(flags)])


class _SelfDistillation(_Hook):
    """SDFT and SDPO."""

    def unsupported(self) -> str | None:
        if self.trainer.use_teacher_server:
            return "its teacher is on a server"
        if getattr(self.trainer, "generate_from_teacher", False):
            return "with generate_from_teacher, the samples are not the student's own"
        if getattr(self.trainer.args, "distillation_weight", 1) == 0:
            return "with distillation_weight 0, it has no teacher"
        return None

    def install(self) -> None:
        self.around("_compute_teacher_student_logits", self._logits)

    def _logits(self, method: Any, model: Any, teacher: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        logits = method(model, teacher, inputs, *args, **kwargs)
        if self.is_wanted():
            with self.apart():
                self._log(inputs, logits)
        return logits

    def _log(self, inputs: Any, logits: Any) -> None:
        import torch

        ids, temperature, rows = inputs["completion_ids"], self.trainer.temperature, []
        # The completion's mask is all 0 for a cut response under SDPO's mask_truncated_completions.
        masks = torch.arange(ids.shape[1], device=ids.device) < inputs["raw_completion_lengths"][:, None]
        was_read = inputs["completion_mask"].any(1).tolist()
        was_taught = logits.loss_mask.any(1).tolist()
        both = zip(logits.student_logits.detach(), logits.teacher_logits.detach(), strict=True)
        for i, (student, teacher) in enumerate(both):
            student = unscaled(student, temperature) if was_read[i] else unscored(student)
            teacher = unscaled(teacher, temperature) if was_taught[i] else unscored(teacher)
            rows.append(_Row(_prompt(inputs, i), ids[i], masks[i], student, teacher))
        values = {"advantages": inputs["advantages"]} if "advantages" in inputs else {}
        if getattr(self.trainer, "num_loss_tokens_to_skip", 0):
            values["loss_mask"] = logits.loss_mask
        self.add(rows, Pair("self", _PRIVILEGED), rewards=inputs.get("rewards"), values=values)


_HOOKS: dict[str, type[_Hook]] = {
    "DistillationTrainer": _Distillation,
    "GKDTrainer": _Gkd,
    "GOLDTrainer": _Gold,
    "SDFTTrainer": _SelfDistillation,
    "SDPOTrainer": _SelfDistillation,
}
