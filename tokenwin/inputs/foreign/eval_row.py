"""One line of an eval JSONL, in its older and newer layouts. Lists become arrays as it is parsed."""

from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from tokenwin.errors import InputError
from tokenwin.inputs.rows.labels import label, split_working
from tokenwin.inputs.rows.messages import chat_in
from tokenwin.inputs.rows.row import Notes, Row
from tokenwin.run.numbers import integers, logprobs
from tokenwin.run.problem import Problem
from tokenwin.text.arrays import Floats, Ints
from tokenwin.text.messages import Message

QUESTION_KEYS = ("question", "problem", "raw_problem", "student_user_content", "raw_content")
_TEXT_KEYS = ("student_tokens", "student_token_texts", "token_texts", "tokens")
_ID_KEYS = ("student_token_ids", "student_response_token_ids", "token_ids", "response_token_ids", "tokens")

if TYPE_CHECKING:
    _Values = Any
else:
    _Values = list[float | None] | None  # as parsed; an array once the struct is made
_ABSENT = msgspec.Raw()
_values_decoder = msgspec.json.Decoder(_Values, strict=False)


class _MayHoldTokens(msgspec.Struct, kw_only=True):
    student_tokens: Any = None
    student_token_texts: Any = None
    token_texts: Any = None
    tokens: Any = None
    student_token_ids: Any = None
    student_response_token_ids: Any = None
    token_ids: Any = None
    response_token_ids: Any = None


class Teacher(msgspec.Struct):
    mode: str | None = None
    model: str | None = None
    logprobs: _Values = None
    reason: str | None = None  # only tokenwin writes it

    def __post_init__(self) -> None:
        self.logprobs = _array(self.logprobs)


class TokenStats(_MayHoldTokens):
    student_logprobs: _Values = None
    student_entropies: _Values = None
    teachers: list[Teacher] | None = None
    teacher_logprobs: msgspec.Raw = _ABSENT  # parsed only in older files, as newer ones hold it twice
    answer_token_start: int | None = None  # these three count from 1
    thinking_token_start: int | None = None
    thinking_token_end: int | None = None

    def __post_init__(self) -> None:
        self.student_logprobs = _array(self.student_logprobs)
        self.student_entropies = _array(self.student_entropies)
        if not self.teachers and self.teacher_logprobs:
            self.teachers = [Teacher(logprobs=_values_decoder.decode(self.teacher_logprobs))]
        self.teacher_logprobs = _ABSENT  # it would keep the whole line in memory


class Extras(msgspec.Struct, omit_defaults=True):
    """What `convert --to eval-jsonl` adds, since the format has no place for it."""

    messages: list[dict[str, Any]] | None = None
    solution: str | None = None
    finish: str | None = None
    origin: str | None = None
    student_source: str | None = None
    misaligned: bool = False
    misaligned_reason: str | None = None


class EvalRow(_MayHoldTokens):
    student_response: str | None
    index: Any = None
    label: Any = None
    prompt: Any = None
    student_reward: float | bool | None = None
    reward: float | bool | None = None
    metadata: dict[str, Any] | None = None
    token_stats: TokenStats | None = None
    tokenwin: Extras | None = None

    def __post_init__(self) -> None:
        self.stored_ids()  # fails now, while the line is known

    @property
    def text(self) -> str:
        return self.student_response or ""

    @property
    def stats(self) -> TokenStats:
        return self.token_stats or TokenStats()

    @property
    def n_values(self) -> int:
        lists = [self.stats.student_logprobs, *(teacher.logprobs for teacher in self.stats.teachers or ())]
        return next((len(values) for values in lists if values is not None), 0)

    def stored_texts(self) -> list[str] | None:
        return self._stored(_TEXT_KEYS, str)

    def stored_ids(self) -> Ints | None:
        ids = self._stored(_ID_KEYS, int)
        return None if ids is None else integers("The token ids", ids, np.int32)

    def problem(self) -> Problem:
        where = f"The rollout with the index {self.index}"
        metadata = dict(self.metadata or {})
        if self.index is not None:
            if metadata.get("index", self.index) != self.index:
                metadata["dataset_index"] = metadata["index"]
            metadata["index"] = self.index
        extras = self.tokenwin or Extras()
        given = (extras.messages, *map(metadata.get, QUESTION_KEYS), self.prompt)
        messages = next(filter(None, (_messages(prompt, where) for prompt in given)), [])
        answer = label(self.label, Row(where, {}, Notes()))
        return Problem(messages, *split_working(answer, extras.solution), metadata)

    def _stored(self, keys: tuple[str, ...], kind: type) -> list[Any] | None:
        for values in (getattr(holder, key) for holder in (self.stats, self) for key in keys):
            if isinstance(values, list) and set(map(type, values)) == {kind}:
                return values
        return None


def _array(values: _Values) -> Floats | None:
    return logprobs(np.fromiter(values, np.float64, len(values))) if values else None


def _messages(prompt: Any, where: str) -> list[dict[str, Any]]:
    is_text = isinstance(prompt, str) and prompt.strip()
    messages = [Message.saying("user", prompt)] if is_text else chat_in(prompt, where)
    if any(message.has_images for message in messages or ()):
        raise InputError(f"{where} has an image, which an eval JSONL cannot hold. Remove such rows.")
    return [message.as_dict() for message in messages or ()]
