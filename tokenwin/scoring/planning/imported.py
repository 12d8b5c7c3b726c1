"""`--rollouts` with `--dataset`: imported rollouts take their prompts, answers and solutions from it."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from tokenwin.errors import InputError, count, warn
from tokenwin.inputs.images import ImageLimits
from tokenwin.run.fields import problem_fields
from tokenwin.run.problem import Problem
from tokenwin.run.records import STUDENT_PAIR, Detail, Entry, json_text
from tokenwin.run.run import Run
from tokenwin.scoring.output.progress import note
from tokenwin.scoring.planning.matching import matches
from tokenwin.scoring.planning.matching_images import Illustrated
from tokenwin.text.pictures import MARKER

_USUAL = ImageLimits()


def with_problems_from(run: Run, dataset: Iterable[Problem], limits: ImageLimits = _USUAL) -> Run:
    """Rollouts are matched by their question. Its messages replace theirs, unless the file held those."""
    entries = run.contents.index
    if any(record.origin == "sampled" for record in entries):
        warn("These --rollouts hold their own problems, so --dataset is not used.")
        return run
    asked = {record.problem: record.as_problem().question for record in entries}
    illustrated = Illustrated(dataset, limits)
    found, exact = _matched([record.as_problem() for record in entries], illustrated.noted)
    illustrated.read_rest()
    lacking = [row for row, question in asked.items() if question not in found]
    if lacking:
        example = f"such as problem {lacking[0]}, {asked[lacking[0]][:80]!r}"
        if not found:
            raise InputError(
                f"--dataset holds none of the rollouts' questions, {example}. Give the problem set that "
                "they were sampled from."
            )
        warn(
            f"--dataset lacks {len(lacking)} of {count(len(asked), 'question')}, {example}. Their rollouts "
            "keep the prompts and answers that were logged."
        )
    note(
        f"{len(asked) - len(lacking):,} of the rollouts' {count(len(asked), 'problem')} matched in --dataset."
    )
    provenance, is_exact = run.provenance, run.contents.provenance.imported.prompts == "exact"
    if not (is_exact or lacking):
        provenance["imported"] = (provenance.get("imported") or {}) | {"prompts": "dataset"}
    text, records, relabelled = json_text(provenance), [], []
    for record in entries:
        logged = record.as_problem()
        same = exact.get((_wording(logged), logged.answer)) or exact.get((_wording(logged), None))
        if problem := same or found.get(asked[record.problem]):
            problem = illustrated.best(logged, problem)
            prompt = logged if is_exact or _logged_more(record, problem) else problem
            answer = _answer(logged, problem, is_same=same is not None)
            solution, metadata = logged.solution or problem.solution, problem.metadata | logged.metadata
            merged = Problem(prompt.messages, answer, solution, metadata, prompt.tools)
            merged = illustrated.completed(merged, logged, problem)
            if logged.answer not in (None, answer):
                relabelled.append(
                    f"Rollout {record.rollout} had {logged.answer!r:.60}, and now has {answer!r:.60}."
                )
            record = replace(record, **problem_fields(merged))
        records.append(replace(record, provenance=text))
    if not any(record.images for record in entries):
        unmatched = set(lacking)
        illustrated.mark_unmatched(record for record in records if record.problem in unmatched)
    if unread := [record for record in records if record.image_reason]:
        warn(
            f"{count(len(unread), 'rollout')} cannot be scored, because images are missing or unusable. In "
            f"rollout {unread[0].rollout}: {unread[0].image_reason}"
        )
    if illustrated.is_used:
        _tell_apart(records)
    if relabelled:
        warn(f"--dataset replaces the answer of {count(len(relabelled), 'rollout')}. {relabelled[0]}")
    return Run(records)


def _tell_apart(records: list[Entry]) -> None:
    """Renumbers problems that have the same question and turn out to have different images."""
    problems: dict[object, int] = {}
    samples: Counter[int] = Counter()
    keys = [(record.problem, record.image_reason, *record.images) for record in records]
    if len(set(keys)) > len({record.problem for record in records}):
        for record, key in zip(records, keys, strict=True):
            record.problem = problems.setdefault(key, len(problems))
            record.sample = samples[record.problem]
            samples[record.problem] += 1


_Key = tuple[str, str | None]  # the wording of every message, and the answer or None for any


def _matched(
    own: list[Problem], dataset: Iterable[Problem]
) -> tuple[dict[str, Problem], dict[_Key, Problem]]:
    """By question, and also exactly, which tells problems with one question apart."""
    wanted = {(_wording(problem), problem.answer) for problem in own}
    wordings = {wording for wording, _ in wanted}
    exact: dict[_Key, Problem] = {}

    def noted() -> Iterator[Problem]:
        for problem in dataset:
            if (wording := _wording(problem)) in wordings:
                for key in ((wording, None), (wording, problem.answer)):
                    exact.setdefault(key, problem)
                    wanted.discard(key)
            yield problem

    found = matches({problem.question for problem in own}, problems := noted())
    # A later row may have the same question, with this system message or this answer.
    if (wanted and any(len(p.messages) > 1 for p in own)) or any(
        (wording, None) in exact for wording, _ in wanted
    ):
        for _ in problems:
            if not wanted:
                break
    return found, exact


def _wording(problem: Problem) -> str:
    return " ".join(
        word for message in problem.messages for word in message["content"].replace(MARKER, " ").split()
    )


def _answer(logged: Problem, given: Problem, *, is_same: bool) -> str | None:
    """The data set's, unless its problem is only like this one, and the log has a plain answer."""
    if logged.answer is None or given.answer is None:
        return logged.answer or given.answer
    is_working = len(logged.answer.split()) > 1 and given.answer in logged.answer
    return given.answer if is_same or is_working or logged.question == given.question else logged.answer


def _logged_more(record: Entry, given: Problem) -> bool:
    """Whether the log shows a user's message to which the trainer added, say, an instruction."""
    question = record.as_problem().question
    has_roles = logged_prompt(record) not in (None, question)
    return has_roles and len("".join(question.split())) > len("".join(given.question.split()))


def logged_prompt(entry: Entry) -> str | None:
    """The text of the student's first prompt, as the file held it."""
    record = entry.read(Detail.LOGPROBS)
    score = record.score(STUDENT_PAIR)
    sent = score.prompts[0].text if score and score.prompts else None
    return json.loads(record.metadata).get("logged_prompt", sent) if record.transcript else sent
