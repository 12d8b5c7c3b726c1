"""The environment of a run: whether one is needed, and the tools that it shows in each prompt."""

from dataclasses import replace
from functools import partial

from tokenwin.backends.protocol import RequestFailed
from tokenwin.errors import InputError, warn
from tokenwin.run.provenance import Settings
from tokenwin.scoring.environments.instance import Instance
from tokenwin.scoring.environments.source import Source
from tokenwin.scoring.environments.tools import Toolbox, mentions_tools, shows_tools, with_tools_described
from tokenwin.scoring.options import Options
from tokenwin.scoring.planning.plan import Plan
from tokenwin.scoring.prompts.hints import Hints
from tokenwin.scoring.steps import in_turn
from tokenwin.text.calls import syntax_of


def environment_for(options: Options, earlier: Settings) -> Source | None:
    """To sample with. `earlier` are the settings of the rollouts that the samples will stand beside."""
    if options.environment is None:
        if earlier.environment:
            raise InputError(
                f"This run was sampled with the environment {earlier.environment!r}. For safety, tokenwin "
                "never runs code that a run's file names, so give it again with --environment."
            )
        return None
    source = Source.of(options.environment)
    if earlier.environment and source.digest != earlier.environment_digest:
        how = (
            "was edited since this run was sampled"
            if source.name == earlier.environment
            else f"is not {earlier.environment!r}, with which this run was sampled"
        )
        warn(f"The environment {source.name!r} {how}, so the results may not be comparable.")
    return source


async def add_tools(plan: Plan, hints: Hints) -> None:
    """Puts the environment's tools into the problems. It is made and closed, and takes no step."""
    if (source := plan.environment) is None:
        return
    if isinstance(source.maker, Toolbox):
        for teacher in plan.teachers if plan.options.teacher_samples else ():
            syntax_of(teacher.model.tokenizer)
        if plan.given is not None and not any(map(mentions_tools, plan.problems.values())):
            warn(
                "The prompts of these rollouts list no tools. Teachers sample from the same prompts, so they "
                f"are not told of those in {source.name}."
            )
    if plan.given is not None or plan.student is None:  # given rollouts keep the tools that they had
        return
    tokenizer, options = plan.student.model.tokenizer, plan.options
    factory, (first, *others) = source.factory_for(tokenizer), plan.problems

    async def read(row: int) -> Instance:
        problem = plan.problems[row]
        try:
            async with Instance.made(factory, problem, options.environment_timeout) as made:
                plan.problems[row] = replace(problem, tools=made.tools or problem.tools)
                return made
        except RequestFailed as reason:
            raise InputError(
                f"The environment {source.name} failed for problem {row}: {reason.failure.detail}. The "
                "class or function that makes it is called with a tw.Problem. To use functions as tools, "
                "give a list of them, or their file."
            ) from reason

    async def read_only(row: int) -> None:
        await read(row)

    with source.in_use():
        made = await read(first)
        if not hasattr(environment := made.environment, "tools"):
            return
        of_class = getattr(source.maker, "tools", ()) is environment.tools
        if made.tools and (of_class or isinstance(source.maker, Toolbox)):
            plan.problems.update({row: replace(plan.problems[row], tools=made.tools) for row in others})
        else:  # each problem may have its own
            at_once = min(options.concurrency, options.max_open_episodes)
            await in_turn((partial(read_only, row) for row in others), min(at_once, len(others)))
    if isinstance(source.maker, Toolbox) and not shows_tools(tokenizer, source.maker.schemas):
        plan.problems.update({row: with_tools_described(p, tokenizer) for row, p in plan.problems.items()})
        warn(
            f"The chat template of {tokenizer.name} has no place for tools, so they are described in the "
            "system message."
        )
    hints.problems.update(plan.problems)
