"""Check a training loop's batch, and copy out of it what a run needs of each response."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from tokenwin.errors import InputError, gist
from tokenwin.inputs.arrays import shapes
from tokenwin.inputs.arrays.logits import Gathered, Logits, Reduced
from tokenwin.inputs.rows.outcome import ENDINGS
from tokenwin.run.numbers import finite_or_none, integers
from tokenwin.run.records import CONTEXT_ALIASES, STUDENT_PAIR, Pair, json_text
from tokenwin.text.arrays import Floats, Ints, Mask

_ROUNDING = 1e-3  # how far above 0 a log-prob may be
_UNKNOWN = "unknown"  # a teacher's context, unless it is named


@dataclass(frozen=True)
class GivenPrompt:
    """A prompt as the caller gave it: text, chat messages or token ids."""

    text: str | None = None
    chat: str | None = None  # as JSON, which is a copy
    ids: Ints | None = None

    @classmethod
    def of(cls, given: Any, pad_id: int | None) -> "GivenPrompt":
        if isinstance(given, str):
            return cls(text=given)
        if isinstance(given, list | tuple | np.ndarray) and any(isinstance(m, Mapping) for m in given[:1]):
            return cls(chat=json_text(list(given)))
        ids = np.asarray(given)
        if ids.ndim != 1 or (len(ids) and ids.dtype.kind not in "iu"):
            raise InputError(
                f"Each item of prompts must be text, chat messages or token ids, not {given!r:.60}."
            )
        real = np.flatnonzero((ids != pad_id) & (ids >= 0))
        return cls(ids=ids[real[0] : real[-1] + 1].astype(np.int32) if len(real) else np.zeros(0, np.int32))

    @property
    def digest(self) -> str:
        data = (self.text or self.chat or "").encode(errors="replace") if self.ids is None else self.ids.data
        return hashlib.sha256(data).hexdigest()[:16]


@dataclass(frozen=True)
class GivenProblem:
    """Which problem a response is of. The prompt counts too, as the next batch may reuse the same names."""

    name: Any
    prompt_hash: str | None

    @property
    def key(self) -> str | None:
        """Equal for the samples of one problem. None for a response that stands alone."""
        return self.prompt_hash if self.name is None else json_text(self.name) + (self.prompt_hash or "")


@dataclass(frozen=True)
class Response:
    """One response's values. They are copies, so the caller is free to change or release its tensors."""

    ids: Ints
    written: Mask
    models: dict[Pair, Gathered]  # the student first
    sampler_logprob: Floats | None
    values: dict[str, Floats]
    reward: float | None
    finish: str | None
    problem: GivenProblem
    prompt: GivenPrompt | None

    @property
    def n_bytes(self) -> int:
        """Roughly how much memory it takes."""
        per_token = 16 + 4 * len(self.values)
        return 4096 + per_token * len(self.ids) + sum(model.n_bytes for model in self.models.values())


class Batch:
    """`from_arrays`' arguments about the responses. Logits stay where they are until a response is taken."""

    def __init__(
        self,
        token_ids: Any,
        student_logprobs: Any,
        teacher_logprobs: Any,
        pad_id: int | None,
        *,
        rewards: Any = None,
        mask: Any = None,
        problems: Any = None,
        prompts: Any = None,
        finish: Any = None,
        sampler_logprobs: Any = None,
        values: Mapping[str, Any] | None = None,
        **unknown: Any,
    ) -> None:
        if unknown:
            raise InputError(
                f"There is no argument {next(iter(unknown))}. The logger's add takes the arguments of "
                "tw.from_arrays."
            )
        self._ids = ids = shapes.token_rows(token_ids, "token_ids")
        if not ids:
            raise InputError("token_ids holds no responses. Give at least one list of token ids.")
        models = {STUDENT_PAIR: student_logprobs, **_teachers(teacher_logprobs)}
        self._models = {pair: shapes.model_rows(its, _argument(pair), ids) for pair, its in models.items()}
        if mask is None:
            shapes.refuse_padding(ids, self._models[STUDENT_PAIR])
            mask = [np.ones(len(row)) for row in ids]
        self._masks = self._per_token(mask, "mask")
        self._sampler = None
        if sampler_logprobs is not None:
            self._sampler = self._per_token(sampler_logprobs, "sampler_logprobs")
        if not isinstance(values, Mapping | None):
            raise InputError(
                "values must be a dict from names to per-token values, as in "
                'values={"advantage": advantages}.'
            )
        self._values = {
            str(name): shapes.value_rows(its, f"values[{name!r}]", ids)
            for name, its in (values or {}).items()
        }
        self._rewards = shapes.one_each(rewards, "rewards", len(ids))
        self._finishes = shapes.one_each([finish] if isinstance(finish, str) else finish, "finish", len(ids))
        self._prompts = _prompts(prompts, len(ids), pad_id)
        self.problems = _problems(shapes.one_each(problems, "problems", len(ids)), self._prompts, pad_id)

    def __len__(self) -> int:
        return len(self._ids)

    def response(self, i: int, top_logprobs: int) -> Response:
        try:
            kept, written = shapes.unpadded(self._masks[i])
            ids = integers("token_ids", self._ids[i][kept], np.int32).copy()
            given = {pair: rows[i][kept] for pair, rows in self._models.items()}
            sampler = _checked("sampler_logprobs", self._sampler[i][kept], written) if self._sampler else None
            return Response(
                ids,
                written,
                _gathered(given, ids, written, top_logprobs),
                sampler_logprob=sampler,
                values={name: np.where(written, its[i][kept], np.nan) for name, its in self._values.items()},
                reward=None if self._rewards[i] is None else finite_or_none(float(self._rewards[i])),
                finish=_finish(self._finishes[i]),
                problem=self.problems[i],
                prompt=self._prompts[i],
            )
        except (ValueError, TypeError) as error:
            raise InputError(f"In response {i}, {gist(error)}.") from error

    def _per_token(self, values: Any, name: str) -> list[Any]:
        return shapes.fitting(shapes.token_rows(values, name), name, self._ids)


def _problems(names: list[Any], prompts: list[GivenPrompt | None], pad_id: int | None) -> list[GivenProblem]:
    """Within a batch, one name is one problem, however many wordings it has."""
    hashes: defaultdict[str, list[str]] = defaultdict(list)
    for name, prompt in zip(names, prompts, strict=True):
        # Ids whose padding is unknown may differ for one prompt.
        if name is not None and prompt and (prompt.ids is None or pad_id is not None):
            hashes[json_text(name)].append(prompt.digest)
    return [
        GivenProblem(None, prompt.digest if prompt else None)
        if name is None
        else GivenProblem(name, min(hashes[json_text(name)], default=None))
        for name, prompt in zip(names, prompts, strict=True)
    ]


def _teachers(given: Any) -> dict[Pair, Any]:
    if not isinstance(given, Mapping):
        return {} if given is None else {Pair("teacher", _UNKNOWN): given}
    named = (key if isinstance(key, tuple) and len(key) == 2 else (key, _UNKNOWN) for key in given)
    pairs = (Pair(str(teacher), CONTEXT_ALIASES.get(context, str(context))) for teacher, context in named)
    return dict(zip(pairs, given.values(), strict=True))


def _argument(pair: Pair) -> str:
    if pair.is_student:
        return "student_logprobs"
    key = pair.teacher if pair.context == _UNKNOWN else tuple(pair)
    return "teacher_logprobs" if key == "teacher" else f"teacher_logprobs[{key!r}]"


def _prompts(given: Any, n: int, pad_id: int | None) -> list[GivenPrompt | None]:
    if given is None:
        return [None] * n
    given = shapes.untensored(given)
    first = given[:1] if isinstance(given, list | tuple | np.ndarray) else ()
    if isinstance(given, str) or any(isinstance(item, Integral | Mapping) for item in first):
        return [GivenPrompt.of(given, pad_id)] * n  # one prompt, which they all answer
    prompts = shapes.one_each(given, "prompts", n, scalars=False)
    return [None if prompt is None else GivenPrompt.of(prompt, pad_id) for prompt in prompts]


def _finish(given: Any) -> str | None:
    """Any other reason, such as a server's abort, leaves it unknown."""
    named = given.get("type") if isinstance(given, Mapping) else getattr(given, "value", given)
    if not isinstance(named, str | None):
        raise ValueError(f'finish must be "stop", "length" or None, not {given!r:.40}')
    return ENDINGS.get(str(named).strip().lower())


def _gathered(given: Mapping[Pair, Any], ids: Ints, written: Mask, k: int) -> dict[Pair, Gathered]:
    models, student = {}, None
    for pair, values in given.items():
        if not len(ids):
            models[pair] = Gathered(np.zeros(0, np.float32))
        elif values.ndim == 1:
            models[pair] = Gathered(_checked(_argument(pair), values, written))
        else:
            reduced = _reduced(_argument(pair), Logits(values, written), ids, k)
            models[pair] = Gathered.of(reduced, student, ids)
            student = reduced if pair.is_student else student
    return models


def _reduced(argument: str, logits: Logits, ids: Ints, k: int) -> Reduced:
    if (highest := ids[logits.written].max()) >= (size := logits.rows.shape[1]):
        raise ValueError(
            f"{argument} has {size:,} values per token, but there is an id {highest}. Give the "
            "logits of the whole vocabulary, not the top k"
        )
    try:
        return Reduced.of(logits, k)
    except ValueError as error:
        raise ValueError(f"{argument} {error}") from error


def _checked(argument: str, values: Any, written: Mask) -> Any:
    values = np.where(written, values, np.nan)
    if len(above := np.flatnonzero(values > _ROUNDING)):
        raise ValueError(
            f"{argument} is {values[above[0]]:.3g} at position {above[0]}, but a log-prob is never "
            "positive. Give the log_softmax of the sampled ids, not logits, losses or probabilities"
        )
    return values
