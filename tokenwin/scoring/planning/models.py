"""A model ready for use: its backend, its description and its tokenizer."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tokenwin.backends.address import Address
from tokenwin.backends.protocol import Backend, ModelInfo, RequestFailed
from tokenwin.errors import InputError, warn
from tokenwin.run.records import Detail, Entry
from tokenwin.scoring.options import Options
from tokenwin.text.arrays import Ints
from tokenwin.text.chat import ChatTokenizer
from tokenwin.text.hub import model_json

_TEST_TEXT = "Is 12345 + 6.5 = x\u00b2? na\u00efve \u4f60\u597d\n\n  def f(): return \\boxed{42}"


@dataclass(frozen=True)
class Model:
    label: str
    backend: Backend
    info: ModelInfo
    tokenizer: ChatTokenizer
    id_limit: int

    @property
    def sees_images(self) -> bool:
        return self.info.sees_images is not False and self.tokenizer.is_for_images

    def check_sendable(self, prompt: Ints, response: Ints) -> None:
        """Nothing is cut to fit, and an unknown id, which kills an SGLang server, is never sent."""
        highest = max(prompt.max(initial=0), response.max(initial=0))
        if highest >= self.id_limit:
            raise RequestFailed("unknown token", f"id {highest} is beyond the vocabulary of {self.label}")
        length, limit = len(prompt) + len(response), self.info.max_tokens
        if limit is not None and length > limit:
            raise RequestFailed(
                "too long", f"{length} tokens with the prompt, and {self.label} takes at most {limit}"
            )

    def check_weights(self, version: str | None) -> None:
        if None not in (version, self.info.weight_version) and version != self.info.weight_version:
            raise RequestFailed(
                "weights changed", f"{self.label} went from version {self.info.weight_version} to {version}"
            )


@dataclass
class Trials:
    """What a session's trial passes have found, so that none is sent twice."""

    floors: dict[tuple[Backend, int], float] = field(default_factory=dict)  # by --top-logprobs too
    first_tokens: set[tuple[object, ...]] = field(default_factory=set)  # how student and teacher were asked


def label_of(address: Address, info: ModelInfo) -> str:
    return address.label or (info.alias or info.name).rstrip("/").rpartition("/")[2] or "model"


class Tokenizers:
    """Finds each model's tokenizer, and loads every one once."""

    def __init__(self) -> None:
        self._loaded: dict[str, dict[bool, ChatTokenizer]] = {}  # by name, then by --trust-remote-code

    def forget(self, names: Iterable[str]) -> None:
        for name in names:
            self._loaded.pop(name, None)

    async def attach(
        self, label: str, backend: Backend, info: ModelInfo, options: Options, *, is_student: bool
    ) -> Model:
        """The student's --tokenizer also serves a teacher whose own cannot be found."""
        flag = "--tokenizer" if is_student else "--teacher-tokenizer"
        spare = options.tokenizer
        chosen = spare if is_student else options.teacher_tokenizer
        try:
            tokenizer = self._load(chosen or info.tokenizer, options.trust_remote_code)
        except InputError as error:
            if chosen or not spare:
                raise InputError(
                    f"Cannot load the tokenizer of {label}: {error}. Name it with {flag}, "
                    "as a Hugging Face name or a folder on this machine."
                ) from error
            tokenizer = self._load(spare, options.trust_remote_code)
            warn(
                f"The tokenizer of {label} is not on this machine, so {spare} and its chat template are "
                "used instead. To name the right one, give --teacher-tokenizer."
            )
        id_limit = tokenizer.id_limit
        if not is_student and tokenizer.name != info.name:  # another model's padding may be longer
            id_limit = min(id_limit, tokenizer.vocabulary.size)
        if os.path.isdir(info.name):  # the model's own config knows best
            id_limit = model_json(info.name, "config.json").get("vocab_size") or id_limit
        if tokenizer.name != info.tokenizer:
            await _check_against_server(tokenizer, backend, label, flag)
        if not tokenizer.template:
            warn(f"{tokenizer.name} has no chat template, so {label} gets its messages as plain text.")
        return Model(label, backend, info, tokenizer, id_limit)

    def _load(self, name: str, trusted: bool) -> ChatTokenizer:
        loaded = self._loaded.setdefault(name, {})
        if trusted not in loaded:
            loaded[trusted] = ChatTokenizer(name, trust_remote_code=trusted)
        return loaded[trusted]


def shares_ids(student: Model | None, teacher: Model, given: Sequence[Entry]) -> bool:
    """Whether the student's ids mean the same to this teacher. With no student here, its rollouts tell."""
    theirs = teacher.tokenizer
    if student is None:
        differing = next((record for record in given if decodes_differently(record, theirs)), None)
        if differing:
            _warn_of_alignment(
                teacher, f"the ids of rollout {differing.rollout} decode to a different text with it"
            )
        return differing is None
    mine = student.tokenizer
    if mine is theirs:
        return True
    if (i := mine.vocabulary.first_difference(theirs.vocabulary)) is not None:
        _warn_of_alignment(
            teacher,
            f"id {i} is {_shown(mine, [i])} in {mine.name} and {_shown(theirs, [i])} in {theirs.name}",
        )
        return False
    if mine.eos_ids != theirs.eos_ids:
        warn(
            f"The student ends a response with {_shown(mine, sorted(mine.eos_ids))} and {teacher.label} "
            f"with {_shown(theirs, sorted(theirs.eos_ids))}. With a different EOS, the delta of the 'stop' "
            "segment says little about when to stop."
        )
    return True


def decodes_differently(entry: Entry, tokenizer: ChatTokenizer) -> bool:
    """Only the ids that the tokenizer has are judged."""
    record = entry.read(Detail.LOGPROBS)
    if record.ids is None or record.byte_len is None:
        return False
    known = record.ids < tokenizer.vocabulary.size
    stored = np.frombuffer(record.data, np.uint8)[np.repeat(known, record.byte_len)]
    return tokenizer.vocabulary.spell(record.ids[known])[0] != stored.tobytes()


def check_student_wrote(student: Model, entries: Iterable[Entry]) -> None:
    if wrong := next((entry for entry in entries if decodes_differently(entry, student.tokenizer)), None):
        raise InputError(
            f"The ids of rollout {wrong.rollout} decode to a different text with the tokenizer of "
            f"{student.label}. Correct --student or --tokenizer."
        )


def _warn_of_alignment(teacher: Model, why: str) -> None:
    warn(
        f"{teacher.label} and the student have different tokenizers: {why}. Their tokens are aligned by "
        "bytes, with one delta for each span of text that both cover with whole tokens. Top tokens, entropy "
        "and KL are left out."
    )


async def _check_against_server(tokenizer: ChatTokenizer, backend: Backend, label: str, flag: str) -> None:
    theirs, mine = await backend.tokenize(_TEST_TEXT), tokenizer.encode(_TEST_TEXT).tolist()
    if theirs is not None and mine not in (theirs, theirs[1:]):  # a server may add BOS
        raise InputError(
            f"{tokenizer.name} is not the tokenizer that the server of {label} uses. Correct {flag}."
        )


def _shown(tokenizer: ChatTokenizer, ids: list[int]) -> str:
    return " or ".join(repr(tokenizer.vocabulary.piece(i).decode(errors="replace")) for i in ids) or "nothing"
