"""How a run was made. It is stored as JSON text, and these types name the parts that tokenwin reads."""

import json
from collections.abc import Collection
from datetime import date
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct, field

from tokenwin.run.fingerprint import Fingerprint, key_of
from tokenwin.run.records import Pair, Rollout, json_text
from tokenwin.text.prompt_text import printed_day

FUNCTION_DIGESTS = ("reward_digest", "function_digest")  # settings that an older run lacks
AS_ASKED = "{{ question }}{{ instruction }}"  # the `context_template` that gives no hint
HINT_MARK = "\n[hint]\n"  # in a `context_template`, before a hint of plain text
IMAGES_MARK = "\n[images]\n"  # likewise, before the names of the images that it shows


class ModelFacts(Struct, frozen=True):
    """What a model said of itself."""

    label: str | None = None
    name: str | None = None
    weight_version: str | None = None
    dtype: str | None = None


class ScorerSettings(Struct, frozen=True):
    """What decides the scores of the student, or of one teacher under one context."""

    model: str | None = None
    weight_version: str | None = None
    tokenizer_fingerprint: str | None = None
    chat_template_digest: str | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    context_template: str | None = None
    mask_ratio: float | None = None
    prompts_digest: str | None = None
    function_digest: str | None = None  # of a hint about the rollout, whose prompts are not known ahead
    blind: bool | None = None  # the problems have images, and this model was given their text alone

    @property
    def hint(self) -> str | None:
        """The text of a context that was given as plain text."""
        return (self.context_template or "").partition(HINT_MARK)[2] or None

    @property
    def changes_only_images(self) -> bool:
        return (self.context_template or "").startswith(AS_ASKED + IMAGES_MARK)


class Settings(Struct, frozen=True):
    """The options that change a result. An imported run has none until it is scored."""

    temperature: float | int | None = None
    top_p: float | int | None = None
    max_new_tokens: int | None = None
    answer_format: str | None = None
    reward: str | None = None
    reward_digest: str | None = None
    environment: str | None = None  # for messages only: code is never loaded by a name from a file
    environment_digest: str | None = None
    max_turns: int | None = None
    max_observation_tokens: int | None = None
    environment_timeout: float | int | None = None
    top_logprobs: int | None = None
    shard: str | None = None
    student: ScorerSettings | None = None
    teachers: dict[str, dict[str, ScorerSettings]] = {}  # by label, then by context

    def differing(self, other: "Settings") -> list[str]:
        """The names of the settings that differ in a way that makes two runs' figures incomparable."""
        sampling = ("temperature", "top_p", "max_new_tokens", "answer_format", "max_turns")
        names = [name for name in sampling if None not in (getattr(self, name), getattr(other, name))]
        if self != Settings() != other:  # where both were scored, None says that an option was left out
            names += ["reward", "top_logprobs", "environment"]
        return [name for name in names if getattr(self, name) != getattr(other, name)]

    def of_pair(self, pair: Pair) -> ScorerSettings | None:
        if pair.is_student:
            return self.student
        return self.teachers.get(pair.teacher or "", {}).get(pair.context or "")


class Imported(Struct, frozen=True):
    """What is known of another tool's file."""

    format: str | None = None
    prompts: str | None = None  # how well the file gives them: exact, dataset, rebuilt or question
    chat_template_kwargs: Any = None
    top_p_truncated: bool = False
    inline_tools: bool = True


class Provenance(Struct, frozen=True):
    text: str = "{}"  # all of it, with the fields that have no name here
    created: str | None = None
    student: ModelFacts | None = None
    teachers: dict[str, ModelFacts] = {}
    settings: Settings = field(default_factory=Settings)
    imported: Imported = field(default_factory=Imported)
    noise_floor: float | None = None
    fingerprints: dict[str, Fingerprint] = {}  # no setting, as they are equal only within their noise
    unsampled: dict[str, int] = {}  # by reason
    right_above: Any = None
    # Some chat templates print the day. It is no setting, as shards of one run may begin on different days.
    template_date: date | None = None
    template_date_by_problem: dict[str, date | None] = {}  # of joined shards, where it is not the run's

    @staticmethod
    @lru_cache(16)  # every rollout holds the same text
    def of(text: str) -> "Provenance":
        known = {name: value for name, value in json.loads(text).items() if value is not None}
        return msgspec.convert(known | {"text": text}, Provenance)

    def dtypes(self) -> dict[str, str]:
        """The precision of each model that reported one."""
        models = {f"teachers.{label}": facts for label, facts in self.teachers.items()}
        models["student"] = self.student or ModelFacts()
        return {name: facts.dtype for name, facts in models.items() if facts.dtype and facts.dtype != "auto"}

    def as_dict(self) -> dict[str, Any]:
        return dict(json.loads(self.text))

    def updated(self, **fields: Any) -> "Provenance":
        return Provenance.of(json_text(self.as_dict() | fields))

    def without(self, pairs: Collection[Pair], remaining: Collection[Pair]) -> "Provenance":
        """A copy without those pairs. A teacher's label that is left with no pair can be used again."""
        fields = self.as_dict()
        settings = (fields.get("settings") or {}).get("teachers") or {}
        for teacher, context in pairs:
            settings.get(teacher, {}).pop(context, None)
        for teacher in {pair.teacher for pair in pairs} - {pair.teacher for pair in remaining}:
            settings.pop(teacher, None)
            (fields.get("teachers") or {}).pop(teacher, None)
            (fields.get("fingerprints") or {}).pop(key_of(teacher), None)
        return Provenance.of(json_text(fields))


def day_of(record: Rollout) -> date | None:
    """The day that its prompts show, the student's first; else the one that its run recorded."""
    sent = (score.prompts[0].text for score in record.scores if score.prompts)
    if day := next(filter(None, map(printed_day, filter(None, sent))), None):
        return day
    provenance = Provenance.of(record.provenance)
    return provenance.template_date_by_problem.get(str(record.problem)) or provenance.template_date
