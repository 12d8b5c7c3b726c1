"""`Logger`: save a sample of a training run's rollouts as it trains, without disturbing the training."""

import os
import re
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

from tokenwin import files
from tokenwin.errors import InputError, TokenwinError, gist, warn
from tokenwin.inputs.arrays.batch import Batch
from tokenwin.inputs.arrays.rollouts import Settings, tokenizer_of, whole_number
from tokenwin.run.step_files import SUPERSEDED
from tokenwin.training.folder import Folder, NotSaved, saving_in
from tokenwin.training.scalars import Scalars
from tokenwin.training.subsample import Subsample
from tokenwin.training.writer import Job, LateError, Writer

_MOST_WARNINGS = 10
_SETTINGS = ("tokenizer", "top_logprobs", "temperature", "top_p")


class Logger:
    """Save a sample of rollouts during training, in a folder that `tw.load` and `plot --follow` open.

    An error in the logger gives one warning, and training continues.

    Args:
        folder: Where to save. Give each experiment its own.
        tokenizer: A Hugging Face name, a path or a transformers tokenizer, which gives tokens their text.
        every: Log the steps that are multiples of this.
        rollouts: About how many rollouts to keep of each step on each rank, or None for all. The samples
            of one problem are kept together.
        top_logprobs: How many of each model's likeliest tokens to keep, if you give logits.
        temperature, top_p: How the responses were sampled, if these were not 1.
        seed: Picks the problems that are kept.
        rank: This process's rank. By default, it is found from torch.distributed or the environment.
        max_gb: Stop saving when the folder holds this many gigabytes.
        strict: Raise errors instead of warning.

    Example:
        >>> with tw.Logger("runs/a", every=10) as log:
        ...     for step in range(30):
        ...         scalars = log.add(step, [[5, 9]], [[-1.0, -0.5]], [[-0.5, -0.5]], rewards=[1])
        >>> tw.load("runs/a").rollouts().step.tolist()
        [0, 10, 20]
    """

    def __init__(
        self,
        folder: files.PathLike,
        *,
        tokenizer: Any = None,
        every: int = 10,
        rollouts: int | None = 32,
        top_logprobs: int = 20,
        temperature: float | None = None,
        top_p: float | None = None,
        seed: int = 0,
        rank: int | None = None,
        max_gb: float = 10,
        strict: bool = False,
    ) -> None:
        self._strict, self._lock = strict, threading.RLock()
        self._warned: set[str] = set()
        self._late_errors: deque[LateError] = deque(maxlen=_MOST_WARNINGS)  # the background thread's
        self._writer: Writer | None = None
        self._step: int | None = None  # the latest that was seen, whether or not it was logged
        self._sample: Subsample | None = None
        self._micro_batches = 1
        self._scalars, self._given_tokenizer = Scalars(), None
        self._is_usable, self._settings = False, Settings(None, 0, None, None)
        self._path, self._max_bytes = Path(), 0.0
        with self.guarded("Nothing will be logged."):
            self._every, self._seed = whole_number("every", every, 1), whole_number("seed", seed)
            self._rollouts = None if rollouts is None else whole_number("rollouts", rollouts, 1)
            self._rank = None if rank is None else whole_number("rank", rank)
            if not (isinstance(max_gb, Real) and max_gb > 0):
                raise InputError(f"max_gb must be a number above 0, not {max_gb!r}.")
            self._path, self._max_bytes = files.expanded(folder).absolute(), float(max_gb) * 1e9
            self._settings = Settings(None, top_logprobs, temperature, top_p)
            self._is_usable = True
            self._use(tokenizer=tokenizer)
            with self.guarded(), saving_in(self._path):  # said at once; a later step still tries
                self._path.mkdir(parents=True, exist_ok=True)

    def __enter__(self) -> "Logger":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wants(self, step: int) -> bool:
        """Tell whether `add` would log this step, so that you can skip work that only the log needs.

        Args:
            step: The current training step. A lower one than before counts as a restart.

        Example:
            >>> with tw.Logger("runs/a", every=10) as log:
            ...     log.wants(10), log.wants(11)
            (True, False)
        """
        with self.guarded(), self._lock:
            return self._is_usable and self._arrive_at(step) % self._every == 0
        return False

    def add(
        self, step: int, token_ids: Any, student_logprobs: Any, teacher_logprobs: Any = None, **more: Any
    ) -> dict[str, float]:
        """Log a step's batch. If the step has several micro-batches, call it for each.

        Args:
            step: The global training step.
            token_ids: The ids that the student sampled, without the prompts'.
            student_logprobs, teacher_logprobs: Each model's log-probs of those tokens, or its whole logits.
            **more: Any other argument of `tw.from_arrays`, such as `rewards`, `mask` and `prompts`.

        Returns:
            Figures for a dashboard, as in `wandb.log(log.add(...))`. They are means over the rollouts that
            this rank has kept of the step. The dict is empty if the step is not logged.

        Example:
            >>> with tw.Logger("runs/a") as log:
            ...     scalars = log.add(0, [[5, 9]], [[-1.0, -0.5]], [[-0.5, -0.5]])
            >>> scalars["tokenwin/teacher/mean_abs_delta"]
            0.25
        """
        if not self.wants(step):
            return {}
        with self.guarded(f"A batch of step {step} is not logged."), self._lock:
            assert self._writer and self._step is not None
            self._use(**{name: more.pop(name) for name in _SETTINGS if name in more})
            if self._writer.is_full and self._strict:
                self._writer.wait()
            elif self._writer.is_full:
                raise TokenwinError(
                    "Steps arrive faster than they are saved. Raise `every`, or lower `rollouts`."
                )
            batch = Batch(token_ids, student_logprobs, teacher_logprobs, self._settings.pad_id, **more)
            if self._sample is None or self._sample.step != self._step:
                n_batches = max(self._sample.n_batches, 1) if self._sample else self._micro_batches
                self._sample = Subsample(self._rollouts, self._seed, self._step, n_batches)
                self._scalars = Scalars()
            kept = self._sample.take([problem.key for problem in batch.problems])
            responses = [batch.response(i, self._settings.top_logprobs) for i in kept]
            for response in responses:
                self._scalars.add(response)
            if responses:
                self._writer.put(Job(self._step, self._settings, responses))
            return self._scalars.as_dict()
        return {}

    def attach(self, trainer: Any) -> "Logger":
        """Log a trainer's batches, with no other change to your script.

        Args:
            trainer: One of TRL's distillation trainers, or verl's PPOTrainer, before training starts.

        Returns:
            This logger.

        Example:
            >>> tw.Logger("runs/a").attach(trainer)  # doctest: +SKIP
            >>> trainer.train()  # doctest: +SKIP
        """
        with self.guarded("Nothing will be logged."):
            from tokenwin.training import trl, verl

            (verl if verl.owns(trainer) else trl).attach(self, trainer)
        return self

    def defaults(self, micro_batches: int = 1, **settings: Any) -> None:
        """Fill in the settings that the user left out. The trainers' hooks call this.

        Args:
            micro_batches: How many micro-batches the first step's sample is spread over. Each later step
                expects as many as the step before it had.
            **settings: The trainer's `tokenizer`, `temperature` and `top_p`.
        """
        self._micro_batches = micro_batches
        with self.guarded():
            if self._is_usable:
                self._use(**{k: v for k, v in settings.items() if getattr(self._settings, k) is None})

    def close(self) -> None:
        """Wait until everything that was added is saved. Python also waits for that before it exits."""
        self.flush()

    def flush(self) -> None:
        """Wait until everything that was added so far is saved, as before you open the folder."""
        if self._writer:
            self._writer.wait()
        self._tell_late_errors()

    def _arrive_at(self, given: Any) -> int:
        """Training may start, or start again, at any step. What the folder holds from there on is moved."""
        step = whole_number("step", given)
        self._tell_late_errors()
        if self._writer is None:  # only now, as the process group may be newer than the logger
            folder = Folder(self._path, _own_rank() if self._rank is None else self._rank, self._max_bytes)
            self._writer = Writer(folder, self._late_errors.append)
        before, self._step = self._step, step
        if before is None or step < before:
            self._sample = None
            self._writer.put(Job(step, self._settings, starts_attempt=True))
            if before is not None:  # more often a slip than a restart
                self._warn_once(
                    "went back",
                    f"The step went back from {before} to {step}, which is taken as a restart: steps from "
                    f"{step} on move to {self._path / SUPERSEDED}. Give the global step, not the step "
                    "within the epoch.",
                )
        elif step > before:
            self._writer.end_step()
        return step

    def _use(self, tokenizer: Any = None, **settings: Any) -> None:
        self._settings = replace(self._settings, **{k: v for k, v in settings.items() if v is not None})
        if tokenizer is not None and tokenizer != self._given_tokenizer:
            self._given_tokenizer = tokenizer
            with self.guarded("Tokens are logged without their text."):
                self._settings = replace(self._settings, tokenizer=tokenizer_of(tokenizer))

    @contextmanager
    def guarded(self, consequence: str = "") -> Iterator[None]:
        """Turn an error inside the block into one warning, unless `strict`. The trainers' hooks use this.

        Args:
            consequence: A sentence for the warning, which says what is lost.
        """
        try:
            yield
        except Exception as error:
            self._tell(error, consequence)

    def _tell_late_errors(self) -> None:
        while self._late_errors:
            error, step = self._late_errors.popleft()
            self._tell(error, "" if isinstance(error, NotSaved) else f"Rollouts of step {step} are lost.")

    def _tell(self, error: Exception, consequence: str) -> None:
        if self._strict:
            raise error
        what = described(error)
        # The same fault comes again with other steps and sizes.
        kind = "not saved" if isinstance(error, NotSaved) else re.sub(r"-?\d[\d,.e+-]*", "", what)
        self._warn_once(kind, f"{what} {consequence}".rstrip())

    def _warn_once(self, kind: str, message: str) -> None:
        if kind not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(kind)
            warn(f"tokenwin's logger: {message} Training goes on.")


def warn_of_temperature(trainer: str, temperature: float) -> None:
    if temperature != 1:
        warn(
            f"{trainer} divides the student's logits by its temperature, {temperature}. The logged log-probs "
            "are those that its loss uses, and not the raw ones that `tokenwin score` gives."
        )


def described(error: Exception) -> str:
    return str(error) if isinstance(error, TokenwinError) else f"{type(error).__name__}: {gist(error)}."


def _own_rank() -> int:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    return int(os.environ.get("RANK") or os.environ.get("SLURM_PROCID") or 0)
