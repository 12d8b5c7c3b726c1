"""Make the plan, and check everything that can fail before any sampling, the cheapest checks first."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenwin.errors import InputError
from tokenwin.inputs.foreign.tokenise import as_student_wrote, with_plain_tokens
from tokenwin.run.records import STUDENT_PAIR, Pair
from tokenwin.scoring.options import Options
from tokenwin.scoring.planning import cautions
from tokenwin.scoring.planning.connections import Cast, Connections
from tokenwin.scoring.planning.dates import day_of_run
from tokenwin.scoring.planning.environments import add_tools, environment_for
from tokenwin.scoring.planning.images import (
    check_student_sees,
    prepare_images,
    settle_blind_teachers,
    warn_of_absent_images,
)
from tokenwin.scoring.planning.imported import with_problems_from
from tokenwin.scoring.planning.models import shares_ids
from tokenwin.scoring.planning.plan import Plan
from tokenwin.scoring.planning.prompt_checks import check_needs, render_prompts
from tokenwin.scoring.planning.rescoring import check_given, name_of, read_given
from tokenwin.scoring.planning.selection import Selection, draw, from_datasets, stream_problems
from tokenwin.scoring.prompts.album import Album
from tokenwin.scoring.prompts.contexts import SAME_AS_STUDENT
from tokenwin.scoring.prompts.hints import Hints, Pool
from tokenwin.scoring.prompts.scorer import Scorer


async def preflight(options: Options, cast: Cast, connections: Connections, output: Path) -> Plan:
    """`output` is where the run may have begun already."""
    teaching = cast.teaching
    plan, hints, columns = _problems(options)
    if plan.given is None or options.teacher_samples:
        plan.environment = environment_for(options, plan.earlier.settings)
    for context in {c.context.name: c.context for c in teaching}.values():
        check_needs(context, plan, hints, columns)

    student_model, teachers = await connections.models(cast, options)
    plan.trials = connections.trials
    # Unless told otherwise, a teacher's template is set as the student's is, or was.
    earlier = plan.earlier.settings.student or plan.earlier.imported
    stored = earlier.chat_template_kwargs or {}
    student_kwargs = _thinking(
        {**stored, **options.chat_template_kwargs}, options.student_thinking, keep=True
    )
    day = day_of_run(plan, filter(None, [student_model, *teachers.values()]), output)
    if student_model:
        plan.student = Scorer(STUDENT_PAIR, student_model, SAME_AS_STUDENT, student_kwargs, hints, day)
        check_student_sees(plan)  # before its template is given any image
    if plan.given and plan.student:
        plan.given = as_student_wrote(plan.given, plan.student.model.tokenizer, plan.student.template_options)
    elif plan.given and teachers:
        plan.given = with_plain_tokens(plan.given, next(iter(teachers.values())).tokenizer)
    sharing = {
        address: shares_ids(student_model, model, plan.given or ()) for address, model in teachers.items()
    }
    for c in teaching:
        model, thinking = teachers[c.teacher], c.thinking or options.teacher_thinking
        kwargs = _thinking(student_kwargs, thinking, keep=False) if thinking else student_kwargs
        alike = c.context is SAME_AS_STUDENT and kwargs == student_kwargs and sharing[c.teacher]
        alike &= model.tokenizer.template == (student_model or model).tokenizer.template
        alike &= model.sees_images or not plan.has_images
        pair = Pair(model.label, c.context.name)
        plan.teachers.append(Scorer(pair, model, c.context, kwargs, hints, day, sharing[c.teacher], alike))
    for (label, context_name), times in Counter(scorer.pair for scorer in plan.teachers).items():
        if times > 1:
            raise InputError(
                f"{times} combinations would be called {label} / {context_name}. Label each teacher: "
                "NAME=MODEL."
            )
    await add_tools(plan, hints)
    settle_blind_teachers(plan)
    render_prompts(plan)
    warn_of_absent_images(plan)
    if plan.given is not None:
        check_given(plan)
    cautions.warn_of(plan)
    return plan


def _problems(options: Options) -> tuple[Plan, Hints, list[str]]:
    """A plan that has no models yet, and the columns that its problems came from."""
    if options.rollouts is None:
        chosen = from_datasets(options)
        plan = Plan(
            options, chosen.problems, chosen.name, options.answer_format, None, [], sources=chosen.sources
        )
    else:
        run = read_given(options)
        run = (
            run
            if options.dataset is None
            else with_problems_from(run, stream_problems(options), options.image_limits)
        )
        entries, earlier = run.contents.index, run.contents.provenance
        if all(record.image_reason for record in entries):
            raise InputError(f"No rollout has usable images. In the first rollout: {entries[0].image_reason}")
        firsts = {record.problem: record for record in reversed(entries)}
        everything = {row: firsts[row].as_problem() for row in sorted(firsts)}
        pool = Pool(everything, everything.values())
        chosen = Selection(draw(everything, options), pool, name_of(options.rollouts))
        # The teachers get the instruction that the student had. Foreign prompts already hold theirs.
        answer_format = earlier.settings.answer_format
        given = [record for record in entries if record.problem in chosen.problems]
        plan = Plan(options, chosen.problems, chosen.name, answer_format, None, [], given, earlier)
    album = Album(options.image_limits, chosen.pool.others)
    hints = Hints(chosen.pool, plan.answer_format, options.seed, options.mask_ratio, album=album)
    if plan.given is None:
        prepare_images(plan, hints)
    if not plan.rows:
        raise InputError(
            f"The shard {options.shard} is empty: there are {len(plan.problems)} problems. Use fewer shards."
        )
    return plan, hints, chosen.columns


def _thinking(kwargs: Mapping[str, Any], mode: str, *, keep: bool) -> dict[str, Any]:
    """With `keep`, "auto" leaves a value that is already there."""
    if mode == "auto":
        return {name: value for name, value in kwargs.items() if keep or name != "enable_thinking"}
    return {**kwargs, "enable_thinking": mode == "on"}  # a real boolean: Qwen3 takes 0 and "false" as on
