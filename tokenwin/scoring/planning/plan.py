"""The plan of a run: who scores which rollouts, and the provenance that records it."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from datetime import datetime, timezone
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tokenwin.run.problem import Problem
from tokenwin.run.provenance import Provenance, ScorerSettings
from tokenwin.run.records import Detail, Entry, Pair, json_text
from tokenwin.scoring.environments.places import Places
from tokenwin.scoring.environments.source import Source
from tokenwin.scoring.function_digests import reward_digest
from tokenwin.scoring.functions import function_name
from tokenwin.scoring.options import Options
from tokenwin.scoring.planning.models import Trials
from tokenwin.scoring.prompts.contexts import FunctionContext
from tokenwin.scoring.prompts.scorer import Scorer
from tokenwin.text.pictures import Picture
from tokenwin.version import __version__

# Options that change the result. The rest only change how fast it comes, or are recorded by their effect.
_SAMPLING = (
    "max_problems",
    "shuffle",
    "n_samples_per_prompt",
    "max_new_tokens",
    "temperature",
    "top_p",
    "seed",
)
_TEACHER_SAMPLING = ("max_new_tokens", "temperature", "top_p", "seed")
EPISODE_LIMITS = ("max_turns", "max_observation_tokens", "environment_timeout")
_SCORING = ("top_logprobs", "teacher_samples", "shard")


class PromptSize(NamedTuple):
    tokens: int
    bytes: int
    images: tuple[Picture, ...] = ()  # `tokens` count one for each


@dataclass(frozen=True)
class Job:
    """One rollout to sample and score."""

    rollout: int
    problem: int
    sample: int
    given: Entry | None = None  # with --rollouts, there is nothing to sample


@dataclass
class Plan:
    """Everything that is decided before the work starts: the problems, the models and their prompts."""

    options: Options
    problems: dict[int, Problem]  # by row in the data set; those of every shard
    source: str | None
    answer_format: str | None
    student: Scorer | None  # only --rollouts can do without
    teachers: list[Scorer]
    given: list[Entry] | None = None  # their tokens stay in the file until they are read
    earlier: Provenance = field(default_factory=Provenance)  # of the given rollouts
    sources: Mapping[int, str | None] = field(default_factory=dict)  # each problem's data set
    prompt_digests: dict[Pair, str] = field(default_factory=dict)
    prompt_sizes: dict[tuple[Pair, int], PromptSize] = field(default_factory=dict)  # a problem's longest
    trials: Trials = field(default_factory=Trials)
    environment: Source | None = None  # only where something is to be sampled in it
    left_out: Counter[str] = field(default_factory=Counter)  # rollouts of problems that failed, by reason

    @cached_property
    def has_images(self) -> bool:
        return any(each.images for each in (*self.problems.values(), *(self.given or ())))

    @property
    def samplers(self) -> int:
        """Twice the requests in flight always have the next one ready. Episodes also wait for `places`."""
        return self.options.max_open_episodes if self.environment else 2 * self.options.concurrency

    @cached_property
    def places(self) -> Places:
        return Places(2 * self.options.concurrency, self.options.max_open_episodes)

    @property
    def scorers(self) -> list[Scorer]:
        return [self.student, *self.teachers] if self.student else self.teachers

    @property
    def rows(self) -> list[int]:
        """The problems of this shard."""
        index, shards = self.options.shard_of
        return list(self.problems)[index::shards]

    @property
    def n_rollouts(self) -> int:
        return sum(1 for _ in self.jobs())

    def jobs(self) -> Iterator[Job]:
        if self.given is None:
            samples = self.options.n_samples_per_prompt
            yield from (Job(row * samples + i, row, i) for row in self.rows for i in range(samples))
            return
        rows = set(self.rows)
        for record in self.given:
            if record.problem in rows:
                yield Job(record.rollout, record.problem, record.sample, record)

    @cached_property
    def given_digest(self) -> str:
        records = (entry.read(Detail.LOGPROBS) for entry in self.given or ())
        return digest([digest([record.rollout, record.response]) for record in records])

    def seed(self, *identity: int) -> int:
        """A request's seed, which servers want below 2**31."""
        return int(np.random.SeedSequence([self.options.seed, *identity]).generate_state(1)[0]) >> 1

    def provenance(self) -> dict[str, Any]:
        """What the run records of how it was made. An output is resumed only if `settings` are equal."""
        options, earlier = self.options, self.earlier.as_dict()
        settings = dict(earlier.get("settings") or {})
        if self.given is None:
            settings |= {name: getattr(options, name) for name in _SAMPLING} | self.episode_settings
            settings |= {
                "answer_format": self.answer_format,
                "problems_digest": digest([(row, _as_digested(p)) for row, p in self.problems.items()]),
            }
        else:
            settings["rollouts_digest"] = self.given_digest
            if options.teacher_samples:
                sampling = {name: getattr(options, name) for name in _TEACHER_SAMPLING}
                settings["teacher_sampling"] = sampling | self.episode_settings
        chosen = {name: getattr(options, name) for name in _SCORING} | {
            "reward": options.reward and function_name(options.reward)
        }
        settings |= {name: value or settings.get(name) for name, value in chosen.items()}
        if self.reward_digest:
            settings["reward_digest"] = self.reward_digest
        if self.student:
            settings.setdefault("student", _as_stored(self.settings_of(self.student)))
        teachers = {label: dict(contexts) for label, contexts in settings.get("teachers", {}).items()}
        for scorer in self.teachers:
            contexts = teachers.setdefault(scorer.pair.teacher, {})
            contexts[scorer.pair.context] = _as_stored(self.settings_of(scorer))
        student = self.student and {"label": self.student.model.label, **asdict(self.student.model.info)}
        return earlier | {
            "tokenwin": __version__,
            "created": earlier.get("created") or datetime.now(timezone.utc).isoformat(timespec="seconds"),
            "dataset": earlier.get("dataset") or self.source,
            "student": earlier.get("student") or student,
            "teachers": (earlier.get("teachers") or {})
            | {s.model.label: asdict(s.model.info) for s in self.teachers},
            "settings": settings | {"teachers": teachers},
            # No setting, since it changes how rewards are read and nothing that is stored.
            **({} if options.right_above is None else {"right_above": options.right_above}),
        }

    @property
    def episode_settings(self) -> dict[str, Any]:
        if self.environment is None:
            return {}
        limits = {name: getattr(self.options, name) for name in EPISODE_LIMITS}
        return {"environment": self.environment.name, "environment_digest": self.environment.digest, **limits}

    def settings_of(self, scorer: Scorer) -> ScorerSettings:
        model = scorer.model
        return ScorerSettings(
            model=model.info.name,
            weight_version=model.info.weight_version,
            tokenizer_fingerprint=model.tokenizer.vocabulary.fingerprint(),
            chat_template_digest=digest(model.tokenizer.template),
            chat_template_kwargs=scorer.template_kwargs,
            context_template=scorer.context.source,
            mask_ratio=self.options.mask_ratio if "masked_solution" in scorer.context.source else None,
            prompts_digest=self.prompt_digests.get(scorer.pair),  # notices an edited function of the problem
            function_digest=scorer.context.digest if isinstance(scorer.context, FunctionContext) else None,
            blind=(self.has_images and not model.sees_images) or None,
        )

    @cached_property
    def reward_digest(self) -> str | None:
        return reward_digest(self.options.reward) if self.options.reward else None

    @cached_property
    def has_other_reward(self) -> bool:
        """Whether its reward function is not the one that graded the earlier rollouts, or was edited."""
        reward, earlier = self.options.reward, self.earlier.settings
        if not reward:
            return False
        return function_name(reward) != earlier.reward or earlier.reward_digest not in (
            None,
            self.reward_digest,
        )


def _as_digested(problem: Problem) -> dict[str, Any]:
    """Without the fields for images where it has none, so that an older output still resumes."""
    return {name: value for name, value in vars(problem).items() if value or not name.startswith("image")}


def _as_stored(settings: ScorerSettings) -> dict[str, Any]:
    """Without the fields that only some contexts have."""
    fields = msgspec.structs.asdict(settings)
    optional = ("mask_ratio", "function_digest", "blind")
    return {k: v for k, v in fields.items() if v is not None or k not in optional}


def digest(value: Any) -> str:
    return hashlib.sha256(json_text(value).encode()).hexdigest()[:16]
