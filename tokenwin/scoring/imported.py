"""`--rollouts` with `--dataset`: imported rollouts take their prompts, answers and solutions from it."""

import json
from collections.abc import Iterable

from msgspec.structs import replace

from tokenwin.errors import InputError, count, warn
from tokenwin.run.problem import Problem
from tokenwin.run.records import STUDENT_PAIR, Rollout, json_text, problem_fields
from tokenwin.run.run import Run
from tokenwin.scoring.matching import matches
from tokenwin.scoring.progress import note


def with_problems_from(run: Run, dataset: Iterable[Problem]) -> Run:
    """Rollouts are matched by their question. Its messages replace theirs, unless the file held those."""
    if any(record.origin == "sampled" for record in run._records):
        warn("These --rollouts hold their own problems, so --dataset is not used.")
        return run
    provenance = run.provenance
    imported = provenance.get("imported") or {}
    asked = {record.problem: record.as_problem().question for record in run._records}
    found = matches(asked.values(), dataset)
    lacking = [row for row, question in asked.items() if question not in found]
    if lacking:
        example = f"such as problem {lacking[0]}, {asked[lacking[0]][:80]!r}"
        if not found:
            raise InputError(
                f"--dataset holds none of the rollouts' questions, {example}. Name their own set."
            )
        warn(
            f"--dataset lacks {len(lacking)} of {count(len(asked), 'question')}, {example}. "
            "They stay as they are."
        )
    note(
        f"{len(asked) - len(lacking):,} of the rollouts' {count(len(asked), 'problem')} matched in --dataset."
    )
    is_exact = imported.get("prompts") == "exact"
    if not (is_exact or lacking):
        provenance["imported"] = imported | {"prompts": "dataset"}
    text, records = json_text(provenance), []
    for record in run._records:
        if problem := found.get(asked[record.problem]):
            keep_prompt = is_exact or _logged_more(record, problem)
            record = replace(record, **problem_fields(_merged(record.as_problem(), problem, keep_prompt)))
        records.append(replace(record, provenance=text))
    return Run(records)


def _merged(own: Problem, given: Problem, keep_prompt: bool) -> Problem:
    prompt = own if keep_prompt else given
    answer = given.answer if own.answer is None else own.answer
    return Problem(
        prompt.messages, answer, own.solution or given.solution, given.metadata | own.metadata, prompt.tools
    )


def _logged_more(record: Rollout, given: Problem) -> bool:
    """Whether the log shows a user's message to which the trainer added, say, an instruction."""
    question = record.as_problem().question
    has_roles = logged_prompt(record) not in (None, question)
    return has_roles and len("".join(question.split())) > len("".join(given.question.split()))


def logged_prompt(record: Rollout) -> str | None:
    """The text of the student's first prompt, as the file held it."""
    score = record.score(STUDENT_PAIR)
    sent = score.prompts[0].text if score and score.prompts else None
    return json.loads(record.metadata).get("logged_prompt", sent) if record.transcript else sent
