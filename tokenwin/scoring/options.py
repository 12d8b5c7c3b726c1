"""Every option of `score`, with its default and its check, declared once for Python and the shell."""

import difflib
import json
import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from tokenwin.backends.protocol import Limits
from tokenwin.errors import InputError
from tokenwin.files import PathLike
from tokenwin.inputs.load import Rollouts
from tokenwin.inputs.problem_sets.sources import Dataset, Name
from tokenwin.inputs.rows.columns import Keys
from tokenwin.run.problem import Problem
from tokenwin.run.run import Run
from tokenwin.scoring.config import read_config

# A score, None, a score with feedback, or a dict with `score` or `reward`, and any of `feedback` and `acc`.
Reward = str | Callable[[str, Problem], float | tuple[float | None, str | None] | Mapping[str, Any] | None]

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
    "top_logprobs": 0,
    "teacher_samples": 0,
}
_RANGES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "temperature": ("0 or more", lambda x: 0 <= x < math.inf),
    "top_p": ("above 0 and at most 1", lambda x: 0 < x <= 1),
    "mask_ratio": ("from 0 to 1", lambda x: 0 <= x <= 1),
    "timeout": ("above 0 seconds", lambda x: 0 < x < math.inf),
    "grade_timeout": ("above 0 seconds", lambda x: 0 < x < math.inf),
    "right_above": ("a number", math.isfinite),
}
MAX_TOP_LOGPROBS = 128
_PATH = (str, os.PathLike)
# A config file or a Python caller can give anything.
_TYPES: dict[tuple[str, ...], tuple[Any, str]] = {
    ("student", "output", "tokenizer", "teacher_tokenizer", "prompt_template"): (_PATH, "text"),
    ("input_key", "answer_key", "solution_key", "response_key"): (str, "text"),
    ("overwrite", "shuffle", "trust_remote_code", "dry_run"): (bool, "true or false"),
    ("teachers", "contexts", "dataset"): ((*_PATH, Iterable, Callable), "a name or a list"),
    ("rollouts",): ((*_PATH, Run, Iterable), "a file or a table"),
    ("reward",): ((str, Callable), "module:function"),
    ("templates",): (Mapping, "a table of names and templates"),
    ("combinations",): ((list, tuple), "a list"),
}
# What a flag displaces in the config file, besides the option of its own name.
_RIVALS = {
    "teachers": ("combinations",),
    "contexts": ("combinations",),
    "combinations": ("teachers", "contexts"),
}


@dataclass(kw_only=True)
class Options:
    student: PathLike | None = None
    teachers: Sequence[PathLike] = ()
    contexts: Sequence[Any] | Mapping[str, Any] = ()
    templates: Mapping[str, Any] = field(default_factory=dict)
    combinations: Sequence[Any] = ()
    dataset: Dataset | None = None
    rollouts: Rollouts | Run | None = None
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
    top_logprobs: int = 0
    teacher_samples: int = 0
    mask_ratio: float = 0.5
    reward: Reward | None = None
    shard: str | None = None
    concurrency: int = 256
    score_concurrency: int | None = None
    score_chunk_tokens: int | None = None
    retries: int = 5
    timeout: float = 3600.0
    input_key: str | None = None
    answer_key: str | None = None
    solution_key: str | None = None
    trust_remote_code: bool = False
    config: PathLike | None = None
    dry_run: bool = False
    prompt_template: PathLike | None = None
    response_key: str | None = None
    grade_timeout: float = 10.0
    right_above: float | None = None

    def __post_init__(self) -> None:
        for names, (kinds, rule) in _TYPES.items():
            for name in names:
                self._require(
                    name, getattr(self, name) is None or isinstance(getattr(self, name), kinds), rule
                )
        if self.student is None and self.rollouts is None:
            raise InputError(
                "Name the model to sample from with --student: a server's URL, a name or a folder."
            )
        if isinstance(self.dataset, Iterator):  # it is looked at more than once
            self.dataset = list(self.dataset)
        if isinstance(self.rollouts, Iterator):
            self.rollouts = list(self.rollouts)
        self.teachers, self.contexts = _several(self.teachers), _several(self.contexts)
        self._require(
            "teachers", all(isinstance(teacher, _PATH) for teacher in self.teachers), "a list of models"
        )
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
                    isinstance(value, numbers.Integral)
                    and not isinstance(value, bool)
                    and int(value) >= least,
                    f"a whole number, {least} or more",
                )
                setattr(self, name, int(value))
        for name, (rule, holds) in _RANGES.items():
            if (value := getattr(self, name)) is not None:
                self._require(name, isinstance(value, numbers.Real) and holds(value), rule)
                setattr(self, name, float(value))
        self._require("top_logprobs", self.top_logprobs <= MAX_TOP_LOGPROBS, f"at most {MAX_TOP_LOGPROBS}")
        self._require(
            "answer_format", self.answer_format in ANSWER_FORMATS, f"one of {', '.join(ANSWER_FORMATS)}"
        )
        self.student_thinking = thinking_mode("--student-thinking", self.student_thinking) or "auto"
        self.teacher_thinking = thinking_mode("--teacher-thinking", self.teacher_thinking)
        if self.shard is not None:
            parts = re.fullmatch(r"(\d{1,6})/(\d{1,6})", str(self.shard).strip())
            self._require(
                "shard", parts is not None and int(parts[1]) < int(parts[2]), "i/n, with i from 0 to n - 1"
            )
            self.shard = "{}/{}".format(*self.shard_of)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        """None stands for an option's default. What is given wins over what its `config` file says."""
        values = _known(given, "")
        if config := values.get("config"):
            from_file = _known(read_config(config), f" (in {config})")
            if isinstance(listed := from_file.get("dataset"), list):
                from_file["dataset"] = [Name(item) if isinstance(item, str) else item for item in listed]
            for name in values:
                for rival in _RIVALS.get(name, ()):
                    from_file.pop(rival, None)
            values = from_file | values
        return cls(**values)

    @property
    def shard_of(self) -> tuple[int, int]:
        index, shards = (self.shard or "0/1").split("/")
        return int(index), int(shards)

    @property
    def keys(self) -> Keys:
        return Keys(
            self.input_key, self.answer_key, self.solution_key, self.response_key, self.prompt_template
        )

    @property
    def limits(self) -> Limits:
        scoring = self.score_concurrency or self.concurrency
        return Limits(self.concurrency, scoring, self.score_chunk_tokens, self.retries, self.timeout)

    def _require(self, name: str, holds: bool, rule: str) -> None:
        if not holds:
            raise InputError(f"--{name.replace('_', '-')} must be {rule}, not {getattr(self, name)!r}.")


def thinking_mode(name: str, value: Any) -> str | None:
    mode = ("on" if value else "off") if isinstance(value, bool) else value
    if mode not in (*THINKING, None):
        raise InputError(f"{name} must be one of {', '.join(THINKING)}, not {value!r}.")
    return None if mode is None else str(mode)


def _known(given: Mapping[str, Any], where: str) -> dict[str, Any]:
    """The flags' own names, `teacher` and `context`, work too."""
    plural = {"teacher": "teachers", "context": "contexts"}
    for one, many in plural.items():
        if given.get(one) is not None and given.get(many) is not None:
            raise InputError(f"Both {one} and {many} are given{where}. List them all under {many}.")
    values = {plural.get(name, name): value for name, value in given.items() if value is not None}
    known = [option.name for option in fields(Options)]
    for name in values.keys() - set(known):
        close = difflib.get_close_matches(name, known, 1)
        advice = f"Is it {close[0]}?" if close else f"Known: {', '.join(known)}."
        raise InputError(f"There is no option {name!r}{where}. {advice}")
    return values


def _several(value: Any) -> list[Any]:
    """A mapping, alone or in a list, gives (name, definition) pairs."""
    items = [value] if isinstance(value, (*_PATH, Mapping)) or callable(value) else value
    return [part for item in items for part in (item.items() if isinstance(item, Mapping) else [item])]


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
