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
    "Give a run's file, a folder of shards or training steps, a mongodb:// address, or another tool's "
    "rollouts: slime, verl, TRL, lm-eval, Qwen2.5-Math, eval JSONL, chats, or rows of prompt and response."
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
        _MODELS,
        "The model that writes the responses: an SGLang or vLLM server's URL, or a Hugging Face name or a "
        "folder to run in this process. Write NAME=MODEL to label it.", "MODEL"))
    teachers: Sequence[PathLike] = _option((), rules.MODELS, Flag(
        _MODELS,
        "A model that scores the student's tokens, given like --student. Write 'self' for the student "
        "itself. Repeat the flag for several teachers.", "MODEL", name="teacher"))
    contexts: Sequence[Any] | Mapping[str, Any] = _option((), rules.SEVERAL, Flag(
        _MODELS,
        "What the teachers see that the student did not. The built-in contexts are same_as_student, "
        "answer_only, full, masked_reasoning, hidden_think, hidden_think_full, pi, conciseness, "
        "wrong_answer, other_solution, feedback, sibling_solution, privileged_image (or "
        "privileged_image=COLUMN), blank_image and other_image. Give your own as NAME=TEXT, NAME=FILE.j2 "
        "or NAME=module:function. Repeat the flag for several contexts.",
        "NAME", default="answer_only for self, else same_as_student", name="context"))
    templates: Mapping[str, Any] = _option(dict, rules.instance(Mapping, "a table of names and templates"))
    combinations: Sequence[Any] = _option((), rules.instance((list, tuple), "a list"))
    dataset: Dataset | None = _option(None, rules.DATASET, Flag(
        _PROBLEMS,
        "The problems to sample from: a JSONL, JSON, Parquet or CSV file, a folder, or a Hugging Face data "
        "set as NAME:CONFIG@SPLIT. Repeat the flag for several. With --rollouts, those rollouts take their "
        "prompts and answers from it.", "PATH", default="the bundled problems"))
    rollouts: Rollouts | Run | None = _option(None, rules.ROLLOUTS, Flag(
        _PROBLEMS,
        "Score existing rollouts instead of sampling new ones. The scores that they have are kept. "
        f"{READABLE}", "PATH"))
    output: PathLike | None = _option(None, rules.OUTPUT, Flag(
        _OUTPUT,
        "Save the run in this .parquet or .jsonl file. If it is unfinished or lacks scores, the same "
        "command resumes it.", default=str(DEFAULT_RUN), after="config"))
    overwrite: bool = _option(False, rules.SWITCH, Flag(
        _OUTPUT, "Replace the output if it exists.", after="output"))
    max_problems: int | None = _option(None, whole(1), Flag(
        _PROBLEMS, "Use only the first N problems, shared evenly among the data sets.", "N"))
    shuffle: bool = _option(False, rules.SWITCH, Flag(
        _PROBLEMS, "Pick the --max-problems at random, by --seed, instead of taking the first."))
    n_samples_per_prompt: int = _option(1, whole(1), Flag(
        _SAMPLING, "Sample this many rollouts of each problem."))
    max_new_tokens: int = _option(8192, whole(1), Flag(
        _SAMPLING, "Cut a response after this many tokens, or sooner if the model's context is full."))
    temperature: float = _option(1.0, real("0 or more", lambda x: 0 <= x < math.inf), Flag(
        _SAMPLING, "Sample at this temperature. The stored log-probs are never scaled by it."))
    top_p: float = _option(1.0, real("above 0 and at most 1", lambda x: 0 < x <= 1), Flag(
        _SAMPLING, "Sample with this top-p. It does not change the stored log-probs."))
    seed: int = _option(0, whole(0), Flag(
        _SAMPLING, "Seed the sampling, --shuffle, and the random parts of hints."))
    student_thinking: str = _option("auto", rules.THINKING_MODE, Flag(
        _PROMPTS, "Turn the student's thinking on or off. With auto, its chat template decides.", "MODE"))
    teacher_thinking: str | None = _option(None, rules.THINKING_MODE, Flag(
        _PROMPTS, "Set the teachers' thinking: on, off or auto.", "MODE", default="the same as the student"))
    chat_template_kwargs: Mapping[str, Any] = _option(dict, rules.TEMPLATE_KWARGS, Flag(
        _PROMPTS, "Pass these variables to the chat templates, as a JSON object.", "JSON"))
    answer_format: str = _option("auto", rules.one_of("boxed", "answer", "auto"), Flag(
        _PROMPTS,
        "Ask for the final answer in a box (boxed) or on a line 'Answer: ...' (answer), and grade only "
        "that. With auto, a box is asked for and any usual format is graded.", "FORMAT"))
    tokenizer: str | None = _option(None, rules.TOKENIZER, Flag(
        _MODELS,
        "Load the student's tokenizer from this Hugging Face name or folder. Give it if the model's path "
        "exists only on its server.", "NAME"))
    teacher_tokenizer: str | None = _option(None, rules.TOKENIZER, Flag(
        _MODELS, "Load the teachers' tokenizer from this Hugging Face name or folder.", "NAME"))
    top_logprobs: int = _option(0, whole(0, 128), Flag(
        _OUTPUT,
        "Also store each model's K likeliest tokens at every position, which give the entropy, KL and JSD, "
        "and which most losses need.", "K", default=""))
    teacher_samples: int = _option(0, whole(0), Flag(
        _OUTPUT,
        "Have each teacher also answer each problem N times, to measure its own accuracy.", "N", default=""))
    mask_ratio: float = _option(0.5, real("from 0 to 1", lambda x: 0 <= x <= 1), Flag(
        _PROMPTS, "Hide this share of the solution's tokens in the context masked_reasoning."))
    reward: Reward | None = _option(None, rules.FUNCTION, Flag(
        _PROMPTS,
        "Grade with your own function(response, problem), named as file.py:function or module:function. It "
        "returns a score, or (score, feedback).", "MODULE:F"))
    shard: str | None = _option(None, rules.SHARD, Flag(
        _PROBLEMS,
        "Split the problems into N parts and do only part I, counting from 0. --output is then a folder "
        "that all parts share.", "I/N", after="rollouts"))
    concurrency: int = _option(256, whole(1), Flag(
        _SERVERS, "Send at most this many sampling requests to a server at once."))
    score_concurrency: int | None = _option(None, whole(1), Flag(
        _SERVERS, "Send at most this many scoring requests to a server at once.", default="--concurrency"))
    score_chunk_tokens: int | None = _option(None, whole(1), Flag(
        _SERVERS,
        "Score at most this many tokens in one request. Lower it if an SGLang server runs out of memory.",
        default="all"))
    retries: int = _option(5, whole(0), Flag(
        _SERVERS, "Retry a failed request this many times."))
    timeout: float = _option(3600.0, _SECONDS, Flag(
        _SERVERS, "Wait this many seconds for a server's reply."))
    input_key: str | None = _option(None, rules.TEXT, Flag(
        _PROBLEMS,
        "Read the prompt from this column. If you list several, as in problem,question, the first that has "
        "a value is used.", "KEY", default="found by its name"))
    answer_key: str | None = _option(None, rules.TEXT, Flag(
        _PROBLEMS,
        "Read the correct answer from this column, which may be nested, as in reward_model.ground_truth.",
        "KEY", default="found by its name"))
    solution_key: str | None = _option(None, rules.TEXT, Flag(
        _PROBLEMS, "Read the reference solution from this column.", "KEY", default="found by its name"))
    trust_remote_code: bool = _option(False, rules.SWITCH, Flag(
        _MODELS, "Run the Python code that comes with a model or its tokenizer."))
    config: PathLike | None = _option(None, rules.FILE, Flag(
        _OUTPUT, "Read any of these options from a TOML file. Flags override it."))
    dry_run: bool = _option(False, rules.SWITCH, Flag(
        _OUTPUT, "Check the settings, print the first problem's prompts and the estimated cost, and stop."))
    prompt_template: PathLike | None = _option(None, rules.TEXT_OR_PATH, Flag(
        _PROBLEMS,
        "Build the question from a row's columns with a Jinja template, given as a file or as text such as "
        "'{{ context }} {{ question }}'.", "TEMPLATE", after="response_key"))
    response_key: str | None = _option(None, rules.TEXT, Flag(
        _PROBLEMS, "Read the responses of --rollouts from this column.", "KEY", default="found by its name"))
    grade_timeout: float = _option(10.0, _SECONDS, Flag(
        _PROMPTS, "Give up grading a response after this many seconds."))
    right_above: float | None = _option(None, real("a number", math.isfinite), Flag(
        _PROMPTS, "Count a reward above X as right. Give it if the rewards are not pass or fail.", "X"))
    min_pixels: int | None = _option(None, whole(1), Flag(
        _PROBLEMS, "Enlarge smaller images to this many pixels.", "N"))
    max_pixels: int | None = _option(None, whole(1), Flag(
        _PROBLEMS, "Shrink larger images to this many pixels.", "N"))
    image_folder: PathLike | None = _option(None, rules.FILE, Flag(
        _PROBLEMS,
        "Also read images from this folder. Otherwise, they must be under the data set's own.", "FOLDER"))
    fetch_images: bool = _option(False, rules.SWITCH, Flag(
        _PROBLEMS, "Download the images that rows give as URLs."))
    environment: Environment | None = _option(None, rules.ENVIRONMENT, Flag(
        _AGENTS,
        "Let the model call tools while it is sampled. Give python for the built-in Python tool, FILE.py "
        "to use its functions as tools, or FILE.py:NAME for your own environment.", "NAME"))
    max_turns: int = _option(16, whole(1), Flag(
        _AGENTS, "End a rollout after this many turns of the model."))
    max_observation_tokens: int = _option(4096, whole(1), Flag(
        _AGENTS, "End a rollout if a tool's output has more tokens than this."))
    environment_timeout: float = _option(600.0, _SECONDS, Flag(
        _AGENTS, "End a rollout once its tools have taken this many seconds in all."))
    max_open_episodes: int = _option(1024, whole(1), Flag(
        _AGENTS, "Keep at most this many environments open at once."))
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
        """Checks that there is something to score. `connect` does not need that yet, but each call does."""
        if self.student is None and self.rollouts is None:
            raise InputError(
                "Name the model to sample from with --student: a server's URL, a Hugging Face name or a "
                "folder."
            )

    def overridden(self, given: Mapping[str, Any]) -> Options:
        """These options with those of one call of a session. There, None brings an option's default back."""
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
