"""Every option of `score`, declared once for Python, the config file and the shell.

`--help` imports this, so whatever needs numpy is imported late.
"""

# ruff: noqa: RUF009
# `_option` gives a dataclass field, which is no shared default.

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokenwin.errors import InputError
from tokenwin.run.problem import Problem
from tokenwin.scoring import option_rules as rules
from tokenwin.scoring.option_rules import Flag, Panel, Rule, real, whole

if TYPE_CHECKING:
    from tokenwin.backends.protocol import Limits
    from tokenwin.files import PathLike
    from tokenwin.inputs.images import ImageLimits
    from tokenwin.inputs.load import Rollouts
    from tokenwin.inputs.problem_sets.sources import Dataset
    from tokenwin.inputs.rows.columns import Keys
    from tokenwin.run.run import Run

# A score, None, a score with feedback, or a dict with `score` or `reward`, and any of `feedback` and `acc`.
Reward = str | Callable[[str, Problem], float | tuple[float | None, str | None] | Mapping[str, Any] | None]
# A built-in's name, a factory, or functions to use as tools: a list, or their file.
Environment = str | Path | Callable[[Problem], Any] | Sequence[str | Callable[..., Any]]

DEFAULT_RUN = Path("run.parquet")
READABLE = (
    "A run, a folder of shards or steps, or another tool's rollouts: slime, verl, TRL, Qwen2.5-Math, "
    "eval JSONL, chats, or rows of prompt and response. Or a mongodb:// address."
)

_MODELS, _PROBLEMS, _SAMPLING, _AGENTS, _PROMPTS, _OUTPUT, _SERVERS = Panel
_SECONDS = real("above 0 seconds", lambda x: 0 < x < math.inf)


def _option(default: Any, rule: Rule, flag: Flag | None = None) -> Any:
    """Without a flag, it is for Python and the config file only. `dict` stands for an empty one."""
    declared = {"rule": rule, "flag": flag}
    if default is dict:
        return field(default_factory=dict, metadata=declared)
    return field(default=default, metadata=declared)


# The order is that of `score`'s signature, so a new option goes last.
# fmt: off
@dataclass(kw_only=True)
class Options:
    student: PathLike | None = _option(None, rules.TEXT_OR_PATH, Flag(
        _MODELS, "A server's URL, a Hugging Face name or a folder. NAME= in front labels it.", "MODEL"))
    teachers: Sequence[PathLike] = _option((), rules.MODELS, Flag(
        _MODELS, "Like --student, or 'self'. Repeat it for several.", "MODEL", name="teacher"))
    contexts: Sequence[Any] | Mapping[str, Any] = _option((), rules.SEVERAL, Flag(
        _MODELS,
        "What the teachers see: same_as_student, answer_only, full, masked_reasoning, hidden_think, "
        "hidden_think_full, pi, conciseness, wrong_answer, other_solution, feedback, sibling_solution, "
        "privileged_image (or privileged_image=COLUMN), blank_image, other_image, "
        "or your own as NAME=TEXT, NAME=FILE.j2 or NAME=module:function. Repeat it for several.",
        "NAME", default="same_as_student, and answer_only for self", name="context"))
    templates: Mapping[str, Any] = _option(dict, rules.instance(Mapping, "a table of names and templates"))
    combinations: Sequence[Any] = _option((), rules.instance((list, tuple), "a list"))
    dataset: Dataset | None = _option(None, rules.DATASET, Flag(
        _PROBLEMS,
        "A JSONL, JSON, Parquet or CSV file, a folder, or a Hugging Face data set as NAME:CONFIG@SPLIT. "
        "Repeat it for several. With --rollouts, it supplies their prompts.",
        "PATH", default="the bundled problems"))
    rollouts: Rollouts | Run | None = _option(None, rules.ROLLOUTS, Flag(
        _PROBLEMS, f"Score these rollouts, keeping their scores, and sample none. {READABLE}", "PATH"))
    output: PathLike | None = _option(None, rules.OUTPUT, Flag(
        _OUTPUT, "A .parquet or .jsonl file. The same settings fill its gaps.",
        default=str(DEFAULT_RUN), after="config"))
    overwrite: bool = _option(False, rules.SWITCH, Flag(
        _OUTPUT, "Replace an existing output.", after="output"))
    max_problems: int | None = _option(None, whole(1), Flag(
        _PROBLEMS, "Take the first N, shared evenly among the data sets.", "N"))
    shuffle: bool = _option(False, rules.SWITCH, Flag(
        _PROBLEMS, "Make --max-problems a seeded draw."))
    n_samples_per_prompt: int = _option(1, whole(1), Flag(
        _SAMPLING, "Rollouts per problem."))
    max_new_tokens: int = _option(8192, whole(1), Flag(
        _SAMPLING, "Lowered to what the model can hold."))
    temperature: float = _option(1.0, real("0 or more", lambda x: 0 <= x < math.inf), Flag(
        _SAMPLING, "For sampling only; scores are always raw."))
    top_p: float = _option(1.0, real("above 0 and at most 1", lambda x: 0 < x <= 1), Flag(
        _SAMPLING, "For sampling only."))
    seed: int = _option(0, whole(0), Flag(
        _SAMPLING, "Seeds the sampling and the draw."))
    student_thinking: str = _option("auto", rules.THINKING_MODE, Flag(
        _PROMPTS, "on, off or auto, which leaves it to the chat template.", "MODE"))
    teacher_thinking: str | None = _option(None, rules.THINKING_MODE, Flag(
        _PROMPTS, "on, off or auto.", "MODE", default="as the student"))
    chat_template_kwargs: Mapping[str, Any] = _option(dict, rules.TEMPLATE_KWARGS, Flag(
        _PROMPTS, "More variables for the chat template.", "JSON"))
    answer_format: str = _option("auto", rules.one_of("boxed", "answer", "auto"), Flag(
        _PROMPTS, "boxed, answer or auto: what is asked for and graded.", "FORMAT"))
    tokenizer: str | None = _option(None, rules.TOKENIZER, Flag(
        _MODELS, "The student's tokenizer, if its path exists only on the server.", "NAME"))
    teacher_tokenizer: str | None = _option(None, rules.TOKENIZER, Flag(
        _MODELS, "The same for the teachers.", "NAME"))
    top_logprobs: int = _option(0, whole(0, 128), Flag(
        _OUTPUT, "Keep each model's top K tokens, entropy, KL and JSD.", "K", default=""))
    teacher_samples: int = _option(0, whole(0), Flag(
        _OUTPUT, "Have each teacher answer each problem N times.", "N", default=""))
    mask_ratio: float = _option(0.5, real("from 0 to 1", lambda x: 0 <= x <= 1), Flag(
        _PROMPTS, "The share of tokens that masked_reasoning hides."))
    reward: Reward | None = _option(None, rules.FUNCTION, Flag(
        _PROMPTS, "Grade with your own f(response, problem), which may add feedback to its score.",
        "MODULE:F"))
    shard: str | None = _option(None, rules.SHARD, Flag(
        _PROBLEMS, "Do part I of N, from 0, into the folder --output.", "I/N", after="rollouts"))
    concurrency: int = _option(256, whole(1), Flag(
        _SERVERS, "Sampling requests in flight."))
    score_concurrency: int | None = _option(None, whole(1), Flag(
        _SERVERS, "Scoring requests in flight, per server.", default="--concurrency"))
    score_chunk_tokens: int | None = _option(None, whole(1), Flag(
        _SERVERS, "Score this many tokens per request.", default="all"))
    retries: int = _option(5, whole(0), Flag(
        _SERVERS, "More tries for a failed request."))
    timeout: float = _option(3600.0, _SECONDS, Flag(
        _SERVERS, "Seconds to wait for one reply."))
    input_key: str | None = _option(None, rules.TEXT, Flag(
        _PROBLEMS, "The prompt's column, or fall-backs: problem,question.", "KEY", default="detected"))
    answer_key: str | None = _option(None, rules.TEXT, Flag(
        _PROBLEMS, "The answer's column, such as reward_model.ground_truth.", "KEY", default="detected"))
    solution_key: str | None = _option(None, rules.TEXT, Flag(
        _PROBLEMS, "The solution's column.", "KEY", default="detected"))
    trust_remote_code: bool = _option(False, rules.SWITCH, Flag(
        _MODELS, "Let a model run code of its own."))
    config: PathLike | None = _option(None, rules.FILE, Flag(
        _OUTPUT, "A TOML file with any of these options. Flags win."))
    dry_run: bool = _option(False, rules.SWITCH, Flag(
        _OUTPUT, "Check everything, print the first problem's prompts and the job's cost, and stop."))
    prompt_template: PathLike | None = _option(None, rules.TEXT_OR_PATH, Flag(
        _PROBLEMS,
        "Build the question from a row's columns with Jinja, given as text or as a file: "
        "'{{ context }} {{ question }}'.",
        "TEMPLATE", after="response_key"))
    response_key: str | None = _option(None, rules.TEXT, Flag(
        _PROBLEMS, "The response's column in --rollouts.", "KEY", default="detected"))
    grade_timeout: float = _option(10.0, _SECONDS, Flag(
        _PROMPTS, "Seconds to grade one response."))
    right_above: float | None = _option(None, real("a number", math.isfinite), Flag(
        _PROMPTS, "Where rewards are not pass or fail, count those above X as right.", "X"))
    min_pixels: int | None = _option(None, whole(1), Flag(
        _PROBLEMS, "Enlarge smaller images to this many pixels.", "N"))
    max_pixels: int | None = _option(None, whole(1), Flag(
        _PROBLEMS, "Shrink larger images to this many pixels.", "N"))
    image_folder: PathLike | None = _option(None, rules.FILE, Flag(
        _PROBLEMS, "Where images' paths may lead, besides the data set's own folder.", "FOLDER"))
    fetch_images: bool = _option(False, rules.SWITCH, Flag(
        _PROBLEMS, "Download the images that rows give as URLs."))
    environment: Environment | None = _option(None, rules.ENVIRONMENT, Flag(
        _AGENTS, "Sample with tools: python, a FILE.py of functions, or your own FILE.py:FACTORY.", "NAME"))
    max_turns: int = _option(16, whole(1), Flag(
        _AGENTS, "The model's turns in one rollout."))
    max_observation_tokens: int = _option(4096, whole(1), Flag(
        _AGENTS, "A longer output of a tool ends its rollout."))
    environment_timeout: float = _option(600.0, _SECONDS, Flag(
        _AGENTS, "Seconds that the environment may take over one rollout."))
    max_open_episodes: int = _option(1024, whole(1), Flag(
        _AGENTS, "The most environments that may exist at once."))
    # fmt: on

    def __post_init__(self) -> None:
        for option in fields(self):
            if (value := getattr(self, option.name)) is not None:
                flag = f"--{option.name.replace('_', '-')}"
                setattr(self, option.name, option.metadata["rule"].check(flag, value))
        if self.min_pixels and self.max_pixels and self.min_pixels > self.max_pixels:
            raise InputError(f"--min-pixels {self.min_pixels} is above --max-pixels {self.max_pixels}.")

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Options:
        """None stands for an option's default. What is given wins over what its `config` file says."""
        from tokenwin.scoring.config import with_config

        return cls(**with_config(given, [option.name for option in fields(cls)]))

    def check_complete(self) -> None:
        """A session may leave this open until its call."""
        if self.student is None and self.rollouts is None:
            raise InputError(
                "Name the model to sample from with --student: a server's URL, a name or a folder."
            )

    def overridden(self, given: Mapping[str, Any]) -> Options:
        """With what one call of a session gives. There, None brings an option's default back."""
        from tokenwin.scoring.config import laid_over, plural, with_config

        own = {option.name: getattr(self, option.name) for option in fields(self)}
        values = with_config(given, list(own))
        for name in (name for name, value in given.items() if value is None):
            own.pop(plural(name), None)
        return Options(**laid_over(own, values))

    @property
    def shard_of(self) -> tuple[int, int]:
        index, shards = (self.shard or "0/1").split("/")
        return int(index), int(shards)

    @property
    def keys(self) -> Keys:
        from tokenwin.inputs.rows.columns import Keys

        keys = self.input_key, self.answer_key, self.solution_key, self.response_key
        return Keys(*keys, self.prompt_template, self.image_limits)

    @property
    def image_limits(self) -> ImageLimits:
        from tokenwin.inputs.images import ImageLimits

        return ImageLimits(self.min_pixels, self.max_pixels, self.image_folder, self.fetch_images)

    @property
    def limits(self) -> Limits:
        from tokenwin.backends.protocol import Limits

        scoring = self.score_concurrency or self.concurrency
        return Limits(self.concurrency, scoring, self.score_chunk_tokens, self.retries, self.timeout)
