"""Plan a call of `branch`, and check that its models are the ones that the run was made with."""

from dataclasses import replace
from datetime import date

from tokenwin.errors import InputError, warn
from tokenwin.run.contents import Contents
from tokenwin.run.fingerprint import key_of
from tokenwin.run.records import STUDENT_PAIR, Pair, Rollout
from tokenwin.scoring.function_digests import reward_digest
from tokenwin.scoring.functions import function_name
from tokenwin.scoring.options import Options
from tokenwin.scoring.planning.connections import Cast, Connections
from tokenwin.scoring.planning.environments import environment_for
from tokenwin.scoring.planning.images import check_student_sees
from tokenwin.scoring.planning.models import Model, check_student_wrote
from tokenwin.scoring.planning.plan import EPISODE_LIMITS, Plan
from tokenwin.scoring.prompts.contexts import SAME_AS_STUDENT
from tokenwin.scoring.prompts.hints import Hints, Pool
from tokenwin.scoring.prompts.scorer import Scorer
from tokenwin.scoring.weights.fingerprints import changed, measure

_SAMPLING = ("temperature", "top_p", "max_new_tokens")


def options_for(contents: Contents, options: Options) -> Options:
    """The options with the run's own settings, so that continuations are sampled and graded as it was."""
    if options.student is None:
        raise InputError("Name the model that wrote these rollouts with --student.")
    settings = contents.provenance.settings
    if settings.reward and not options.reward:
        raise InputError(f"This run was graded by {settings.reward}. Give that function again with --reward.")
    bar = contents.verdicts.threshold if contents.verdicts.by_threshold else None
    if (
        not (options.reward or options.environment or settings.environment)
        and bar is not None
        and not 0 <= bar < 1
    ):
        raise InputError(
            f"This run counts a reward above {bar:.12g} as right, but the built-in grader gives 0 or 1. "
            "Name the function that graded this run with --reward."
        )
    if options.reward and settings.reward != function_name(options.reward) and contents.verdicts.has_rewards:
        earlier = settings.reward or "the built-in grader, or by another program"
        warn(
            f"Continuations are graded by {function_name(options.reward)}, but the run was graded by "
            f"{earlier}."
        )
    elif options.reward and settings.reward_digest not in (None, reward_digest(options.reward)):
        warn(
            f"{settings.reward} was edited since it graded this run, so old and new grades may not be "
            "comparable. To grade the run again, score it as --rollouts with that --reward."
        )
    stored = {name: getattr(settings, name) for name in _SAMPLING if getattr(settings, name) is not None}
    if assumed := [f"{name} {getattr(options, name)}" for name in _SAMPLING if name not in stored]:
        warn(
            f"This run does not say how it was sampled, so continuations use {', '.join(assumed)}. "
            "To change that, give those options with --config."
        )
    limits = {name: value for name in EPISODE_LIMITS if (value := getattr(settings, name)) is not None}
    return replace(options, **stored, **limits)


async def plan_for(
    contents: Contents, records: list[Rollout], options: Options, connections: Connections, *, teaching: bool
) -> Plan:
    """Each teacher is planned under all the contexts that the run holds for it, with the stored prompts."""
    environment = environment_for(options, contents.provenance.settings)
    student, named = await connections.models(Cast.of(options), options)
    assert student is not None
    check_student_wrote(student, records)
    problems, earlier = {record.problem: record.as_problem() for record in records}, contents.provenance
    hints = Hints(Pool(problems, problems.values()), None, options.seed, options.mask_ratio)

    def scorer(pair: Pair, model: Model) -> Scorer:
        stored = earlier.settings.of_pair(pair)  # its template lays out an environment's messages
        kwargs = (stored and stored.chat_template_kwargs) or {}
        return Scorer(pair, model, SAME_AS_STUDENT, kwargs, hints, date.today())

    models = {"self": student} | {model.label: model for model in named.values()}
    pairs = contents.pairs if teaching else []
    if absent := dict.fromkeys(str(pair.teacher) for pair in pairs if pair.teacher not in models):
        warn(
            f"No continuations by {', '.join(absent)} will be sampled. To include a teacher, give its model "
            "as --teacher NAME=MODEL."
        )
    teachers = [scorer(pair, models[pair.teacher]) for pair in pairs if pair.teacher in models]
    answer_format = earlier.settings.answer_format
    plan = Plan(
        options, problems, None, answer_format, scorer(STUDENT_PAIR, student), teachers, earlier=earlier
    )
    plan.environment = environment
    check_student_sees(plan)
    await _check_weights(plan)
    return plan


async def _check_weights(plan: Plan) -> None:
    """A fingerprint decides where there is one, since a served model often has another name."""
    settings, known = plan.earlier.settings, plan.earlier.fingerprints
    for key, moved in changed(known, await measure(plan) if known else {}).items():
        raise InputError(
            f"The {key} is not the one that this run was made with: its log-probs differ by {moved:.2g} "
            "nats per token on a fixed text. Name the run's own model."
        )
    for scorer in plan.scorers:
        stored = settings.student if scorer is plan.student else settings.of_pair(scorer.pair)
        info = scorer.model.info
        if key_of(scorer.pair.teacher) not in known and stored and stored.model not in (None, info.name):
            raise InputError(
                f"The {scorer} of this run is {stored.model}, not {info.name}. Name the run's own model."
            )
