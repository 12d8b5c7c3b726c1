"""The plan of a run: who scores what, under which prompt, and the provenance that records it."""

import hashlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import datetime, timezone
from typing import Any

import numpy as np

from tokenwin.errors import InputError
from tokenwin.run.problem import Problem
from tokenwin.run.records import STUDENT_PAIR, Pair, Prompt, json_text
from tokenwin.scoring.answer_format import instruction
from tokenwin.scoring.contexts import Context, with_last_user_message
from tokenwin.scoring.models import Model
from tokenwin.scoring.options import Options
from tokenwin.version import __version__

# Options that change the result. The rest only change how fast it comes, or are recorded by their effect.
_SETTINGS = (
    "max_problems",
    "shuffle",
    "n_samples_per_prompt",
    "max_new_tokens",
    "temperature",
    "top_p",
    "seed",
    "answer_format",
)


@dataclass(frozen=True)
class Scorer:
    """A model under a context: the student as it was asked, or a (teacher, context) pair."""

    pair: Pair
    model: Model
    context: Context
    template_kwargs: dict[str, Any]

    def prompt(self, problem: Problem, answer_format: str) -> Prompt:
        text = self.prompt_text(problem, answer_format)
        return Prompt(ids=self.model.tokenizer.encode(text), text=text)

    def prompt_text(self, problem: Problem, answer_format: str) -> str:
        tokenizer = self.model.tokenizer
        message = self.context.message(problem, instruction(problem, answer_format))
        text = tokenizer.render(with_last_user_message(problem, message), self.template_kwargs)
        if message.strip() not in text:
            raise InputError(
                f"the chat template of {tokenizer.name} drops or rewrites the message of {self.context.name}"
            )
        return text

    def settings(self) -> dict[str, Any]:
        return {
            "model": self.model.info.name,
            "weight_version": self.model.info.weight_version,
            "tokenizer_fingerprint": self.model.tokenizer.vocabulary.fingerprint(),
            "chat_template_digest": digest(self.model.tokenizer.template),
            "chat_template_kwargs": self.template_kwargs,
            "context_template": self.context.template,
        }


@dataclass(frozen=True)
class Job:
    rollout: int
    problem: int
    sample: int
    seed: int


@dataclass(frozen=True)
class Plan:
    options: Options
    problems: dict[int, Problem]  # by row in the data set
    source: str | None
    scorers: list[Scorer]  # the student first

    @property
    def student(self) -> Scorer:
        return self.scorers[0]

    @property
    def n_rollouts(self) -> int:
        return len(self.problems) * self.options.n_samples_per_prompt

    def jobs(self) -> Iterator[Job]:
        samples = self.options.n_samples_per_prompt
        for problem in self.problems:
            for sample in range(samples):
                state = np.random.SeedSequence([self.options.seed, problem, sample]).generate_state(1)
                yield Job(problem * samples + sample, problem, sample, int(state[0]) >> 1)

    def provenance(self) -> dict[str, Any]:
        """Work goes on in an existing output only if its `settings` are equal to these."""
        teachers: dict[str | None, dict[str | None, Any]] = {}
        for scorer in self.scorers[1:]:
            teachers.setdefault(scorer.pair[0], {})[scorer.pair[1]] = scorer.settings()
        served = {s.model.label: asdict(s.model.info) for s in self.scorers if s.pair != STUDENT_PAIR}
        return {
            "tokenwin": __version__,
            "created": datetime.now(timezone.utc).isoformat(timespec="seconds"),
            "dataset": self.source,
            "student": {"label": self.student.model.label, **asdict(self.student.model.info)},
            "teachers": served,
            "settings": {
                **{name: getattr(self.options, name) for name in _SETTINGS},
                "problems_digest": digest([[row, problem] for row, problem in self.problems.items()]),
                "student": self.student.settings(),
                "teachers": teachers,
            },
        }


def digest(value: Any) -> str:
    return hashlib.sha256(json_text(value).encode()).hexdigest()[:16]
