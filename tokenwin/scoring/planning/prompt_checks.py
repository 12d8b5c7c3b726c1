"""Build every prompt in advance, so that a faulty context or template fails now and not hours later."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tokenwin.errors import InputError, count, warn
from tokenwin.run.records import Detail, Entry, json_text
from tokenwin.run.verdicts import NOT_PASS_OR_FAIL, Verdicts
from tokenwin.scoring.planning.plan import Plan, PromptSize
from tokenwin.scoring.prompts.attempts import STAND_IN, Attempt, attempts_of, sibling_groups
from tokenwin.scoring.prompts.contexts import Context, Lacking, TemplateContext
from tokenwin.scoring.prompts.hints import Hints
from tokenwin.scoring.prompts.scorer import Scorer

_ADVICE = {
    "no image in teacher_images": "Name the column with --context privileged_image=COLUMN, or choose",
    "no feedback:": "Give a --reward that returns (score, feedback), or --rollouts with feedback, or choose",
    "no right sibling:": (
        "This context needs another rollout of the same problem that is right. Give --n-samples-per-prompt "
        "2 or more, or choose"
    ),
}


def check_needs(context: Context, plan: Plan, hints: Hints, columns: list[str]) -> None:
    """Whether the problems, or the rollouts that are given, have what the context asks for."""
    if context.sees_rollout and grades_will_change(plan):
        if not isinstance(context, TemplateContext):  # a function is called only with real rollouts
            return None
        hints = replace(hints, attempt=_at_best(plan))
    noun, lacking, total = "problem" if plan.given is None else "rollout", {}, 0
    each = ((r.rollout, r.problem, hints.about(r, attempt)) for r, attempt in given_attempts(plan, context))
    for number, row, own in each if plan.given else ((row, row, hints) for row in plan.problems):
        total += 1
        try:
            context.request(own, row, None)
        except Lacking as reason:
            lacking[number] = reason
        except InputError as error:
            raise InputError(f"On {noun} {number}, {error}. Correct that context.") from error
    if not lacking:
        return None
    number, first = min(lacking.items())
    if len(lacking) == total:
        present = (
            f"The columns of {plan.source or 'the data set'} are: {', '.join(columns)}. " if columns else ""
        )
        keys = next((advice for start, advice in _ADVICE.items() if str(first).startswith(start)), "Choose")
        if columns and str(first).startswith(("no answer:", "no solution:")):
            keys = "Name the right one with --answer-key or --solution-key, or choose"
        raise InputError(f"The {noun}s have {first}. {present}{keys} another context.")
    return warn(
        f"{len(lacking)} of {total} {noun}s, the first being {noun} {number}, have {first}. "
        "Those scores will be missing."
    )


def render_prompts(plan: Plan) -> None:
    """Checks that each prompt's ids decode to its text, and keeps a digest to notice changed prompts."""
    sizes = plan.prompt_sizes
    for scorer in plan.scorers:
        digest, rejected, seen = hashlib.sha256(), {}, set()
        for row, own in sorted(_each_asked(scorer, plan), key=lambda asked: asked[0]):
            try:
                request = own.request(row)
                if (key := (row, hash(json_text(request)))) not in seen:  # most samples share their prompt
                    ids, text = own.checked(request, row)
                    digest.update(data := text.encode(errors="replace"))
                    digest.update("".join(picture.digest for picture in request.images).encode())
                    size = PromptSize(len(ids), len(data), request.images)
                    known = sizes.get((scorer.pair, row), size)
                    sizes[scorer.pair, row] = max(size, known, key=lambda its: (its.tokens, its.bytes))
                    seen.add(key)
            except Lacking:
                continue
            except InputError as error:
                rejected[row] = str(error)
                if plan.given is None:
                    break
        if rejected:
            row = min(rejected)
            what = f"The prompt of problem {row} cannot be built for {scorer.model.label}: {rejected[row]}."
            if plan.given is None or not seen:  # a log, unlike a problem set, cannot be made again
                raise InputError(f"{what} Change the problem, the context or the tokenizer.")
            warn(f"{what} Its scores of {count(len(rejected), 'problem')} will be missing.")
        scorer.rejected.update(rejected)
        plan.prompt_digests[scorer.pair] = digest.hexdigest()[:16]


def first_prompts(plan: Plan) -> Iterator[str]:
    """The first problem as each model would get it."""
    row = plan.rows[0]
    for scorer in plan.scorers:
        try:
            prompt = next(own for its, own in _each_asked(scorer, plan) if its == row).prompt(row)
        except Lacking as reason:
            outcome = (
                "has no prompt until its rollouts exist"
                if scorer.context.sees_rollout
                else "would not be scored"
            )
            yield f"--- {scorer}: problem {row} {outcome} ({reason}) ---"
        else:
            assert prompt.ids is not None
            size = count(len(prompt.ids), "token")
            if prompt.images:
                sizes = ", ".join(f"{picture.width} x {picture.height}" for picture in prompt.images)
                size += f" and {count(len(prompt.images), 'image')} ({sizes})"
            yield f"--- {scorer}: problem {row}, {size} ---\n{prompt.text}"


def given_attempts(plan: Plan, context: Context) -> Iterator[tuple[Entry, Attempt | None]]:
    """Each rollout of --rollouts, and what the context sees of it, if that is known before the run."""
    records = {record.rollout: record for record in plan.given or ()}
    if not context.sees_rollout or grades_will_change(plan):
        yield from ((record, None) for record in records.values())
        return
    verdicts = verdicts_of(records.values(), plan, [context])
    for group in sibling_groups(records.values()):
        attempts = attempts_of(group, lambda rollout: records[rollout].read(Detail.LOGPROBS), verdicts)
        yield from zip(map(records.__getitem__, group), attempts, strict=True)


def verdicts_of(records: Iterable[Entry], plan: Plan, contexts: Iterable[Context]) -> Verdicts:
    verdicts = Verdicts.of_run(records)
    if plan.options.right_above is not None:
        verdicts = replace(verdicts, threshold=plan.options.right_above)
        if plan.options.shard and grades_will_change(plan):  # its own rewards may be 0 and 1 by chance
            verdicts = replace(verdicts, pass_or_fail=verdicts.pass_or_fail and not plan.options.reward)
    if verdicts.rewards_only and any("sibling_solution" in _needs(context) for context in contexts):
        # Whatever has been sampled is in the journal, and this option is no setting of it.
        raise InputError(
            f"sibling_solution needs to know which rollouts are right, but {NOT_PASS_OR_FAIL}. Then run it "
            "again."
        )
    return verdicts


def _each_asked(scorer: Scorer, plan: Plan) -> Iterator[tuple[int, Scorer]]:
    if plan.given is None:
        return ((row, scorer) for row in plan.problems)
    return ((r.problem, scorer.about(r, attempt)) for r, attempt in given_attempts(plan, scorer.context))


def grades_will_change(plan: Plan) -> bool:
    if plan.given is None or plan.options.reward:
        return True
    return any(record.reward is None and record.answer is not None for record in plan.given)


def _at_best(plan: Plan) -> Attempt:
    """A placeholder rollout with all the feedback and siblings that one of this run could have."""
    has_feedback = plan.options.reward or any(record.feedback for record in plan.given or ())
    has_feedback = has_feedback or any(problem.metadata.get("feedback") for problem in plan.problems.values())
    has_feedback = has_feedback or bool(
        plan.given is None and plan.environment and plan.environment.is_users_own
    )
    has_siblings = plan.given or plan.options.n_samples_per_prompt > 1
    return replace(
        STAND_IN,
        feedback=STAND_IN.feedback if has_feedback else None,
        siblings=STAND_IN.siblings if has_siblings else (),
    )


def _needs(context: Context) -> set[str]:
    return context.needs if isinstance(context, TemplateContext) else set()
