"""`Session.probe`: try hints on one response, reusing what an earlier probe sampled and scored."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from tokenwin.errors import InputError
from tokenwin.inputs.images import prepared
from tokenwin.inputs.problem_sets.problems import load_problems
from tokenwin.run.fields import problem_fields
from tokenwin.run.problem import Problem
from tokenwin.run.records import Detail, Rollout, json_text
from tokenwin.run.run import Run
from tokenwin.scoring.environments.source import Source
from tokenwin.scoring.options import Options
from tokenwin.scoring.planning.plan import EPISODE_LIMITS
from tokenwin.scoring.planning.rescoring import OtherModel
from tokenwin.scoring.planning.teachers import SELF, Combination, combinations
from tokenwin.scoring.prompts.album import Album
from tokenwin.scoring.prompts.attempts import attempts_of
from tokenwin.scoring.prompts.contexts import SAME_AS_STUDENT, Lacking
from tokenwin.scoring.prompts.hints import Hints, Pool
from tokenwin.scoring.runner import Runner

ProbePrompt = str | Sequence[Mapping[str, Any]] | Problem

_KEPT = 64  # probes, the latest ones
# A session's options that are about a whole run, and so not about a probe.
_OF_A_RUN = (
    *("dataset", "rollouts", "output", "shard", "max_problems", "n_samples_per_prompt", "teacher_samples"),
    *("input_key", "answer_key", "solution_key", "response_key", "prompt_template", "dry_run"),
)
# Those that decide the response, or what any score of it holds.
_OF_THE_RESPONSE = (
    *("student", "tokenizer", "student_thinking", "chat_template_kwargs", "answer_format"),
    *("seed", "temperature", "top_p", "max_new_tokens", "top_logprobs", "reward"),
    *("environment", *EPISODE_LIMITS),
)


class Probes:
    """The latest probe of each response, and what each of its hints asked of the teachers."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._earlier: dict[str, tuple[Run, dict[str, list[object]]]] = {}
        self._lock = threading.Lock()

    def probe(
        self, usual: Options, prompt: ProbePrompt, response: str | None, hints: Any, given: Mapping[str, Any]
    ) -> Run:
        if unused := [name for name in _OF_A_RUN if given.get(name) is not None]:
            raise InputError(
                f"probe scores a single prompt, so it takes no {unused[0]}=. Use session.score for that."
            )
        if not (response is None or (isinstance(response, str) and response)):
            raise InputError(
                f"response= must be text, or None for the student to write it, not {response!r}."
            )
        problem = _problem(prompt)
        options = usual.overridden({**given, **dict.fromkeys(_OF_A_RUN)})
        if problem.images or problem.image_columns:  # a picture is known by its hash, and so is this probe
            problem = prepared(problem, options.image_limits)
        if options.student is None:
            raise InputError("A probe needs the student. Name that model with --student.")
        teaching = _teaching(options, hints)
        options = replace(options, teachers=(), contexts=(), templates={}, combinations=teaching)
        edited = response is None and options.environment and Source.of(options.environment).digest
        key = repr([problem, response, edited, *(getattr(options, name) for name in _OF_THE_RESPONSE)])
        run = self._again(key, options) or self._runner.score(_anew(options, problem, response))
        run, asked = _in_order(run, teaching), _asked(run, options)
        with self._lock:
            self._earlier.pop(key, None)
            self._earlier[key] = run, asked
            if len(self._earlier) > _KEPT:
                del self._earlier[next(iter(self._earlier))]
        return run

    def _again(self, key: str, options: Options) -> Run | None:
        """Rescores only the hints that changed. None if there is no earlier probe, or the weights changed."""
        if earlier := self._earlier.get(key):
            run, before = earlier
            now = _asked(run, options)
            stale = [p for p in run.contents.pairs if now.get(p.context or "") != before[p.context or ""]]
            with suppress(OtherModel):
                return self._runner.score(replace(options, rollouts=Run(run.contents.without(stale))))
        return None


def _problem(prompt: ProbePrompt) -> Problem:
    if isinstance(prompt, str) and prompt.strip():
        return Problem([{"role": "user", "content": prompt}])
    if not isinstance(prompt, Problem):
        if not (isinstance(prompt, list | tuple) and prompt and all(isinstance(m, Mapping) for m in prompt)):
            raise InputError(f"prompt= must be text, a list of messages or a tw.Problem, not {prompt!r:.80}.")
        prompt = Problem([dict(message) for message in prompt])
    if prompt.messages and prompt.messages[-1].get("role") == "assistant":
        raise InputError("prompt= ends with the assistant's reply. Give that as response=.")
    return load_problems([prompt])[0]


def _teaching(options: Options, hints: Any) -> list[Combination]:
    """Each of the session's teachers, or else the student, under each hint."""
    if not (options.teachers or options.combinations):
        options = replace(options, teachers=[SELF])
    if not hints:
        has_contexts = options.contexts or options.templates or options.combinations
        return combinations(options if has_contexts else replace(options, contexts=[SAME_AS_STUDENT.name]))
    if not options.combinations:
        return combinations(replace(options, contexts=hints))
    hinted = combinations(replace(options, teachers=[SELF], contexts=hints, combinations=()))
    teachers = dict.fromkeys((c.teacher, c.thinking) for c in combinations(options))
    return [Combination(teacher, c.context, thinking) for teacher, thinking in teachers for c in hinted]


def _anew(options: Options, problem: Problem, response: str | None) -> Options:
    if response is None:
        return replace(options, dataset=[problem])
    fields = problem_fields(problem)
    text = Rollout(
        rollout=0, problem=0, **fields, origin="text", response=response, segment=np.zeros(0, np.int8)
    )
    return replace(options, rollouts=Run([text]))


def _asked(run: Run, options: Options) -> dict[str, list[object]]:
    """For each context, all that decides its scores. A function counts by the prompt that it builds."""
    contents = run.contents
    record = contents.index[0].read(Detail.LOGPROBS)
    problem = record.as_problem()
    (attempt,) = attempts_of([record.rollout], lambda _: record, contents.verdicts)
    pool, answer_format = Pool({0: problem}, [problem]), contents.provenance.settings.answer_format
    album = Album(options.image_limits)
    hints = Hints(pool, answer_format, options.seed, options.mask_ratio, attempt=attempt, album=album)
    asked: dict[str, list[object]] = {}
    for c in options.combinations:
        request: object = object()  # equal to nothing, so it is scored again
        if not (c.context.sees_grade and options.reward):  # else the grade is made anew, and may differ
            with suppress(Lacking, InputError):  # preflight says what is wrong
                request = json_text(c.context.request(hints, 0, None))
        how = c.teacher, c.thinking or options.teacher_thinking, options.teacher_tokenizer, options.mask_ratio
        digest = getattr(c.context, "digest", None)
        asked.setdefault(c.context.name, []).append((how, c.context.source, digest, request))
    return asked


def _in_order(run: Run, teaching: list[Combination]) -> Run:
    """The run with its scores in the order of the hints, however recently each was scored."""
    places = {name: place for place, name in enumerate([None, *(c.context.name for c in teaching)])}
    record = run.contents.index[0].read(Detail.TOP_TOKENS)
    scores = sorted(record.scores, key=lambda score: places[score.context])
    return Run([msgspec.structs.replace(record, scores=scores)])
