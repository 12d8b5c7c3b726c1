"""Everything that can be known to fail before any sampling, checked cheapest first."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from tokenwin.backends.address import Address, connect, parse_address
from tokenwin.backends.protocol import Backend, ModelInfo
from tokenwin.errors import InputError, count, warn
from tokenwin.inputs.problems import BUNDLED, ProblemSet, read_problem_set
from tokenwin.run.problem import Problem
from tokenwin.run.records import STUDENT_PAIR
from tokenwin.run.run import pair_name
from tokenwin.scoring.contexts import ANSWER_ONLY, SAME_AS_STUDENT, Context, Lacking, find_context
from tokenwin.scoring.models import Tokenizers, check_tokenizers_agree, label_of
from tokenwin.scoring.options import Options
from tokenwin.scoring.plan import Plan, Scorer
from tokenwin.scoring.progress import note

SELF = "self"


async def preflight(options: Options, stack: AsyncExitStack) -> Plan:
    """The backends stay open until `stack` closes."""
    student_address = parse_address(os.fspath(options.student or ""))
    if student_address.target == SELF:
        raise InputError("Only a teacher can be 'self'. Give --student a server's URL, a name or a folder.")
    teaching = _teaching(options)
    problem_set = _read_problems(options)
    problems = _draw(problem_set.problems, options)
    for context in {c.name: c for contexts in teaching.values() for c in contexts}.values():
        _check_needs(context, problems, problem_set)

    served: dict[str, tuple[Backend, ModelInfo]] = {}
    for address in (student_address, *teaching):
        if address.target != SELF and address.target not in served:
            backend = connect(address, options.limits, trust_remote_code=options.trust_remote_code)
            stack.push_async_callback(backend.close)
            served[address.target] = backend, await backend.describe()
    labels = {
        a: (a.label or SELF) if a.target == SELF else label_of(a, served[a.target][1]) for a in teaching
    }
    for label, times in Counter(labels.values()).items():
        if times > 1:
            raise InputError(
                f"{times} teachers would be called {label!r}. Label each one: --teacher NAME=MODEL."
            )

    tokenizers = Tokenizers(options)
    backend, info = served[student_address.target]
    student = await tokenizers.attach(label_of(student_address, info), backend, info, is_student=True)
    scorers = [
        Scorer(STUDENT_PAIR, student, SAME_AS_STUDENT, _template_kwargs(options, options.student_thinking))
    ]
    teacher_kwargs = _template_kwargs(options, options.teacher_thinking or options.student_thinking)
    for address, contexts in teaching.items():
        if address.target == SELF:
            teacher = replace(student, label=labels[address])
        else:
            teacher = await tokenizers.attach(labels[address], *served[address.target], is_student=False)
            check_tokenizers_agree(student, teacher)
        scorers += [Scorer((teacher.label, c.name), teacher, c, teacher_kwargs) for c in contexts]
    plan = Plan(options, problems, problem_set.source, scorers)
    _check_prompts(plan)
    return plan


def first_prompts(plan: Plan) -> Iterator[str]:
    """The first problem as each model would get it."""
    row, problem = next(iter(plan.problems.items()))
    for scorer in plan.scorers:
        who = (
            f"student {scorer.model.label}" if scorer is plan.student else f"teacher {pair_name(scorer.pair)}"
        )
        try:
            prompt = scorer.prompt(problem, plan.options.answer_format)
        except Lacking as reason:
            yield f"--- {who}: problem {row} would not be scored ({reason}) ---"
        else:
            assert prompt.ids is not None
            yield f"--- {who}: problem {row}, {count(len(prompt.ids), 'token')} ---\n{prompt.text}"


def _teaching(options: Options) -> dict[Address, list[Context]]:
    contexts = list({context.name: context for context in map(find_context, options.contexts)}.values())
    addresses = [parse_address(os.fspath(teacher)) for teacher in options.teachers]
    if contexts and not addresses:
        raise InputError("A context needs a teacher to see it. Add --teacher self, or another model.")
    if len(set(addresses)) < len(addresses):
        raise InputError("A teacher is given twice. Give it once, or label each one: --teacher NAME=MODEL.")
    return {a: contexts or [ANSWER_ONLY if a.target == SELF else SAME_AS_STUDENT] for a in addresses}


def _read_problems(options: Options) -> ProblemSet:
    keys = {"input": options.input_key, "answer": options.answer_key, "solution": options.solution_key}
    found = read_problem_set(BUNDLED if options.dataset is None else options.dataset, keys)
    size = count(len(found.problems), "problem")
    if options.dataset is None:
        note(f"No --dataset was given, so the bundled set is used: {size} of easy arithmetic.")
    elif found.source:
        taken = ", ".join(
            f"{role} from {' or '.join(map(repr, names))}" for role, names in found.taken.items()
        )
        note(f"{found.source}: {size}; {taken}.")
    return found


def _draw(problems: list[Problem], options: Options) -> dict[int, Problem]:
    rows = (
        np.random.default_rng(options.seed).permutation(len(problems))
        if options.shuffle
        else range(len(problems))
    )
    return {int(row): problems[row] for row in sorted(rows[: options.max_problems])}


def _check_needs(context: Context, problems: dict[int, Problem], problem_set: ProblemSet) -> None:
    lacking: dict[int, Lacking] = {}
    for row, problem in problems.items():
        try:
            context.message(problem, "")
        except Lacking as reason:
            lacking[row] = reason
    if not lacking:
        return
    row, first = next(iter(lacking.items()))
    if len(lacking) == len(problems):
        raise InputError(
            f"The problems have {first}. The columns of {problem_set.source or 'the data set'} are: "
            f"{', '.join(problem_set.columns)}. Name the right one with --answer-key or --solution-key, "
            "or choose another context."
        )
    warn(
        f"{len(lacking)} of {len(problems)} problems, the first being problem {row}, have {first}. "
        "Those scores will be missing."
    )


def _template_kwargs(options: Options, thinking: str) -> dict[str, Any]:
    # A real boolean: Qwen3's template takes 0 and "false" to mean on.
    return {
        **options.chat_template_kwargs,
        **({} if thinking == "auto" else {"enable_thinking": thinking == "on"}),
    }


def _check_prompts(plan: Plan) -> None:
    """Render every prompt, so that a template fails now and not hours into the sampling."""
    for scorer in plan.scorers:
        for row, problem in plan.problems.items():
            try:
                scorer.prompt_text(problem, plan.options.answer_format)
            except Lacking:
                continue
            except InputError as error:
                raise InputError(
                    f"Problem {row} cannot be put to {scorer.model.label}: {error}. "
                    "Change the problem, the context or the tokenizer."
                ) from error
    for model in {
        s.model.label: s.model for s in plan.scorers if "enable_thinking" in s.template_kwargs
    }.values():
        if "enable_thinking" not in str(model.tokenizer.template):
            warn(f"The chat template of {model.label} has no thinking switch, so that setting does nothing.")
