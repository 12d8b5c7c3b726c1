"""`--rollouts`: checks that new scores belong with rollouts that were sampled earlier."""

import contextlib
import math
import os
from collections.abc import Sequence
from typing import Any

from tokenwin import files
from tokenwin.backends.protocol import RequestFailed
from tokenwin.errors import InputError, warn
from tokenwin.inputs.foreign.tokenise import lacks_tokens
from tokenwin.inputs.load import read_run
from tokenwin.inputs.mongo.address import Address
from tokenwin.inputs.rows.columns import Keys
from tokenwin.run.provenance import ScorerSettings
from tokenwin.run.records import STUDENT_PAIR, Detail, Entry, Pair
from tokenwin.run.run import Run
from tokenwin.scoring.options import Options
from tokenwin.scoring.passes.reading import first_prompt
from tokenwin.scoring.planning.models import check_student_wrote
from tokenwin.scoring.planning.plan import Plan
from tokenwin.scoring.planning.prompt_checks import given_attempts
from tokenwin.scoring.prompts.scorer import Scorer

_WEIGHTS = ("model", "weight_version")
_IDENTITY = (*_WEIGHTS, "context_template", "chat_template_kwargs", "mask_ratio")


class OtherModel(InputError):
    """The stored scores are not of the model, or the prompt, that their label stands for now."""


def _warn_of_sizes(entries: Sequence[Entry], options: Options) -> None:
    """Resizing rounds each side down, so an enlarged image may be just short of the least."""
    least, most = options.min_pixels or 0, options.max_pixels or math.inf
    images = (image for entry in entries for image in entry.images)
    if any(i.width * i.height > most or (i.width + 1) * (i.height + 1) < least for i in images):
        warn(
            "These rollouts' images stay as they were stored: --min-pixels and --max-pixels do not resize "
            "them."
        )


def read_given(options: Options) -> Run:
    rollouts = options.rollouts
    assert rollouts is not None
    # With a data set, the options that find a prompt and a label are about that.
    keys = (
        options.keys
        if options.dataset is None
        else Keys(response=options.response_key, images=options.image_limits)
    )
    run = rollouts if isinstance(rollouts, Run) else read_run(rollouts, options.tokenizer, keys)
    entries, settings = run.contents.index, run.contents.provenance.settings
    _warn_of_sizes(entries, options)
    if not any(record.outline.has_ids or lacks_tokens(record) for record in entries):
        raise InputError("These rollouts hold no token ids. Name the student's tokenizer with --tokenizer.")
    if options.student is None and all(record.why_missing(STUDENT_PAIR) for record in entries):
        raise InputError("These rollouts hold no log-probs of the student. Name its model with --student.")
    if options.shard and (shard := settings.shard):
        raise InputError(
            f"These rollouts are already the shard {shard}. Name its folder, or leave --shard out."
        )
    stored_k = settings.top_logprobs
    if stored_k and options.top_logprobs not in (0, stored_k):
        raise InputError(
            f"These rollouts hold the top {stored_k} tokens, and a KL over a different number of tokens "
            f"would not be comparable. Give --top-logprobs {stored_k}."
        )
    students = (record.score(STUDENT_PAIR) for record in entries)
    if options.student is None and any(score and score.source == "sampler" for score in students):
        warn(
            "The student's log-probs were recorded during sampling, so a temperature other than 1 or a "
            "top-p below 1 may have rescaled them. Name the student's model with --student to score them "
            "again."
        )
    return run


def name_of(rollouts: Any) -> str | None:
    if isinstance(rollouts, Address):
        return rollouts.name
    return files.expanded(rollouts).name if isinstance(rollouts, str | os.PathLike) else None


def check_given(plan: Plan) -> None:
    assert plan.given is not None
    settings = plan.earlier.settings
    if plan.student and (earlier := settings.student):
        was, now = (f"{s.model} ({s.weight_version})" for s in (earlier, plan.settings_of(plan.student)))
        if was != now:
            raise OtherModel(
                f"These rollouts come from {was}, not from {now}. To score with the new model, give it with "
                "--teacher. You can leave --student out, since its scores are stored."
            )
    if plan.student:
        check_student_wrote(plan.student.model, plan.given)
    if settings.reward_digest and plan.reward_digest not in (None, settings.reward_digest):
        _warn_of_earlier_grades(plan)
    if plan.has_other_reward and any(b.reward is not None for record in plan.given for b in record.branches):
        warn(
            "The stored continuations lose their grades, because the reward function has changed. Run "
            "`branch` again to grade them."
        )
    scored = {score.pair for record in plan.given for score in record.scores if score.holds("logprob")}
    for scorer in plan.teachers:
        label, now_settings = scorer.pair.teacher, plan.settings_of(scorer)
        stored = settings.teachers.get(label or "", {})
        # A label stands for one model, under whatever context.
        names = {Pair(label, context): _WEIGHTS for context in stored} | {scorer.pair: _IDENTITY}
        for pair in (pair for pair in names if pair in scored):
            earlier = settings.of_pair(pair) or ScorerSettings()
            differs = [name for name in names[pair] if getattr(earlier, name) != getattr(now_settings, name)]
            if pair == scorer.pair and earlier.function_digest not in (None, now_settings.function_digest):
                differs.append("version of the context's function")
            if differs:
                raise OtherModel(
                    f"These rollouts already hold scores of {pair}, made with another {differs[0]}. Stored "
                    "scores are never replaced, so give the new teacher another label: --teacher "
                    "NAME=MODEL. Or drop them first, with run.without in Python."
                )
        if plan.options.reward and scorer.context.sees_rollout and scorer.pair in scored:
            warn(
                f"The stored scores of {scorer.pair} are kept, although their hints were built from the "
                "earlier grades."
            )
        if (rollout := _first_with_another_prompt(scorer, plan)) is not None:
            warn(
                f"The stored scores of {scorer.pair} are kept, but rollout {rollout} was scored with a "
                "different prompt than this command builds. To score it again, give the teacher a new "
                "label: --teacher NAME=MODEL."
            )


def _warn_of_earlier_grades(plan: Plan) -> None:
    if any(sample.reward is not None for record in plan.given or () for sample in record.teacher_samples):
        warn(
            "The teachers' stored answers keep their grades from the earlier reward function. To sample new "
            "answers, give each teacher a new label: --teacher NAME=MODEL."
        )


def _first_with_another_prompt(scorer: Scorer, plan: Plan) -> int | None:
    """The first rollout whose stored prompt would now differ, as after an edit to a context's function."""
    for entry, attempt in given_attempts(plan, scorer.context):
        if entry.why_missing(scorer.pair):
            continue
        record = entry.read(Detail.LOGPROBS)
        if (score := record.score(scorer.pair)) and score.prompts:
            with contextlib.suppress(RequestFailed):
                stored, built = score.prompts[0], first_prompt(record, scorer.about(record, attempt))
                if stored.text is not None and (stored.text, stored.images) != (built.text, built.images):
                    return record.rollout
    return None
