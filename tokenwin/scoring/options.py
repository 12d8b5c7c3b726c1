"""Every option of `score`, with its default and its check, declared once for Python and the shell."""

import difflib
import json
import math
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from tokenwin.backends.protocol import Limits
from tokenwin.errors import InputError
from tokenwin.files import PathLike
from tokenwin.inputs.problems import Dataset

THINKING = ("on", "off", "auto")
ANSWER_FORMATS = ("boxed", "answer", "auto")

_LEAST_WHOLE = {
    "max_problems": 1,
    "n_samples_per_prompt": 1,
    "max_new_tokens": 1,
    "seed": 0,
    "concurrency": 1,
    "score_concurrency": 1,
    "score_chunk_tokens": 1,
    "retries": 0,
}
_RANGES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "temperature": ("0 or more", lambda x: 0 <= x < math.inf),
    "top_p": ("above 0 and at most 1", lambda x: 0 < x <= 1),
    "timeout": ("above 0 seconds", lambda x: 0 < x < math.inf),
}
_CHOICES = {"student_thinking": THINKING, "teacher_thinking": THINKING, "answer_format": ANSWER_FORMATS}


@dataclass(kw_only=True)
class Options:
    student: PathLike | None = None
    teachers: Sequence[PathLike] = ()
    contexts: Sequence[str] = ()
    dataset: Dataset | None = None
    output: PathLike | None = None
    overwrite: bool = False
    max_problems: int | None = None
    shuffle: bool = False
    n_samples_per_prompt: int = 1
    max_new_tokens: int = 8192
    temperature: float = 1.0
    top_p: float = 1.0
    seed: int = 0
    student_thinking: str = "auto"
    teacher_thinking: str | None = None
    chat_template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    answer_format: str = "auto"
    tokenizer: str | None = None
    teacher_tokenizer: str | None = None
    concurrency: int = 256
    score_concurrency: int | None = None
    score_chunk_tokens: int | None = None
    retries: int = 5
    timeout: float = 3600.0
    input_key: str | None = None
    answer_key: str | None = None
    solution_key: str | None = None
    trust_remote_code: bool = False
    dry_run: bool = False

    def __post_init__(self) -> None:
        if self.student is None:
            raise InputError(
                "Name the model to sample from with --student: a server's URL, a name or a folder."
            )
        self.teachers, self.contexts = _several(self.teachers), _several(self.contexts)
        self.chat_template_kwargs = _template_kwargs(self.chat_template_kwargs)
        for name in ("tokenizer", "teacher_tokenizer"):
            setattr(self, name, getattr(self, name) and os.fspath(getattr(self, name)))
        if self.output:
            self.output = os.path.expanduser(self.output)
            if self.output.startswith("~") and os.sep in self.output:
                raise InputError(f"The output {self.output} is in the home of no known user. Check its path.")
        for name, least in _LEAST_WHOLE.items():
            if (value := getattr(self, name)) is not None:
                self._require(
                    name,
                    isinstance(value, numbers.Integral) and int(value) >= least,
                    f"a whole number, {least} or more",
                )
                setattr(self, name, int(value))
        for name, (rule, holds) in _RANGES.items():
            self._require(name, isinstance(value := getattr(self, name), numbers.Real) and holds(value), rule)
            setattr(self, name, float(value))
        for name, choices in _CHOICES.items():
            self._require(name, getattr(self, name) in (*choices, None), f"one of {', '.join(choices)}")

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        """None stands for an option's default. The flags' own names, `teacher` and `context`, work too."""
        plural = {"teacher": "teachers", "context": "contexts"}
        values = {plural.get(name, name): value for name, value in given.items() if value is not None}
        known = [option.name for option in fields(cls)]
        for name in values.keys() - set(known):
            close = difflib.get_close_matches(name, known, 1)
            raise InputError(
                f"There is no option {name!r}. "
                + (f"Is it {close[0]}?" if close else f"Known: {', '.join(known)}.")
            )
        return cls(**values)

    @property
    def limits(self) -> Limits:
        scoring = self.score_concurrency or self.concurrency
        return Limits(self.concurrency, scoring, self.score_chunk_tokens, self.retries, self.timeout)

    def _require(self, name: str, holds: bool, rule: str) -> None:
        if not holds:
            raise InputError(f"--{name.replace('_', '-')} must be {rule}, not {getattr(self, name)!r}.")


def _several(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | os.PathLike) else list(value)


def _template_kwargs(value: Any) -> dict[str, Any]:
    try:
        parsed = json.loads(value if isinstance(value, str) else json.dumps(value))
    except (ValueError, TypeError):
        parsed = None
    if not isinstance(parsed, dict):
        raise InputError(
            "--chat-template-kwargs must be a JSON object, such as '{\"enable_thinking\": false}'."
        )
    if reserved := parsed.keys() & {"tokenize", "add_generation_prompt", "continue_final_message"}:
        raise InputError(
            f"--chat-template-kwargs cannot set {min(reserved)}: tokenwin sets it. Leave it out."
        )
    return parsed
