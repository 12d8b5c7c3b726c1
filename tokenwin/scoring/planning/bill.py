"""Estimate the most that a plan can still cost in requests, tokens and disk space."""

import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from rich.filesize import decimal

from tokenwin.backends.protocol import Backend
from tokenwin.errors import warn
from tokenwin.run import store
from tokenwin.run.entries import teacher_samples_by_problem
from tokenwin.run.fields import problem_fields
from tokenwin.run.journal import Journal
from tokenwin.run.records import AMOUNTS, STUDENT_PAIR, TOP_LISTS, Entry, Pair, Rollout, json_text
from tokenwin.run.stored import StoredRollout
from tokenwin.scoring.grading.reasons import is_gap
from tokenwin.scoring.options import Options
from tokenwin.scoring.output.earlier import Earlier
from tokenwin.scoring.output.edits import Edits
from tokenwin.scoring.passes.scores import needs_pass
from tokenwin.scoring.planning.plan import Job, Plan, PromptSize
from tokenwin.scoring.prompts.scorer import Scorer
from tokenwin.text.pictures import Picture, png_size

_TEXT_BYTES = 8  # of a token, over a whole response. English has 4, and a run of spaces more
_ROLLOUT_BYTES, _SCORE_BYTES, _TEACHER_SAMPLE_BYTES = 1200, 700, 200  # names and small fields
_PARQUET_BYTES = 40_000  # the schema and the footer
_PICTURE_BYTES = 200  # its hash and size, wherever it is named
_PIECE_BYTES = 24  # a top token's id and text, kept once for each rollout
_JSON_INT, _JSON_FLOAT = 7, 13  # with its comma. Both take 4 bytes in the journal, and no more in Parquet


@dataclass
class Load:
    """What one model is asked to do."""

    scorer: Scorer
    samples: int = 0
    sampled_tokens: int = 0
    longest_sample: int = 0
    passes: int = 0
    scored_tokens: int = 0
    prompt_tokens: int = 0  # of the scoring passes
    images: int = 0  # over all requests


@dataclass
class Bill:
    rollouts: int = 0
    to_sample: int = 0
    teacher_samples: int = 0
    finished: int = 0  # rollouts with every score
    loads: dict[Backend, Load] = field(default_factory=dict)
    pictures: set[Picture] = field(default_factory=set)
    journal_bytes: int = 0
    output_bytes: int = 0

    @property
    def disk_bytes(self) -> int:
        """The journal is removed only when the output is whole."""
        return self.journal_bytes + self.output_bytes

    def add_sample(self, scorer: Scorer, tokens: int, prompt: PromptSize) -> None:
        load = self._load(scorer, prompt, 1)
        load.samples += 1
        load.sampled_tokens += tokens
        load.longest_sample = max(load.longest_sample, tokens)

    def add_passes(self, scorer: Scorer, passes: int, tokens: int, prompt: PromptSize) -> None:
        load = self._load(scorer, prompt, passes)
        load.passes += passes
        load.scored_tokens += tokens
        load.prompt_tokens += passes * prompt.tokens

    def _load(self, scorer: Scorer, prompt: PromptSize, requests: int) -> Load:
        load = self.loads.setdefault(scorer.model.backend, Load(scorer))
        load.images += requests * len(prompt.images)
        return load


def bill_of(plan: Plan, path: Path, journal: Journal, earlier: Earlier) -> Bill:
    """Leaves out the work that the output at `path` and its journal hold."""
    if earlier.finished:
        return Bill(rollouts=plan.n_rollouts, finished=plan.n_rollouts)
    done = {entry.rollout: entry for entry in _earlier_work(path, journal, earlier)}
    edits = [
        Edits.since(provenance, plan) for provenance in (earlier.stored, earlier.unfinished) if provenance
    ]
    regrades = any(edit.reward for edit in edits)
    redone = {pair for edit in edits for pair in edit.hints}
    redone.update(teacher.pair for teacher in plan.teachers if regrades and teacher.context.sees_grade)
    bill, stored = Bill(), Counter[str]()
    for job in plan.jobs():
        entry = done.get(job.rollout, job.given)
        _add_rollout(bill, stored, plan, job, entry, _due(plan, entry, redone))
    answered = {} if regrades else teacher_samples_by_problem([*done.values(), *(plan.given or ())])
    for row in plan.rows if plan.options.teacher_samples else ():
        kept = {s.key for s in answered.get(row, ()) if s.n_tokens and not is_gap(s.reason)}
        for teacher in plan.teachers:
            for number in range(plan.options.teacher_samples):
                prompt = _prompt(plan, teacher, row, plan.options.max_new_tokens)
                if prompt and (teacher.pair in redone or (*teacher.pair, number) not in kept):
                    bill.teacher_samples += 1
                    bill.add_sample(teacher, tokens := _room(plan, teacher, prompt), prompt)
                    stored["bytes"] += tokens * _TEXT_BYTES
    # As base64, in the journal or in JSONL.
    stored["bytes"] += sum(png_size(picture) * 4 // 3 + _PICTURE_BYTES for picture in bill.pictures)
    provenance = len(json_text(json_text(plan.provenance()))) + _ROLLOUT_BYTES
    binary = 4 * (stored["ints"] + stored["floats"]) + stored["bytes"]
    written = journal.path.stat().st_size if earlier.unfinished else 0
    bill.journal_bytes = max(binary + provenance - written, 0)
    if path.suffix.lower() == ".jsonl":
        numbers = _JSON_INT * stored["ints"] + _JSON_FLOAT * stored["floats"]
        bill.output_bytes = numbers + stored["bytes"] + stored["pieces"] + bill.rollouts * provenance
    else:
        bill.output_bytes = binary + stored["pieces"] + _PARQUET_BYTES
    return bill


def warn_of_disk(bill: Bill, path: Path, options: Options) -> None:
    folder = next(folder for folder in path.absolute().parents if os.path.isdir(folder))
    try:
        free = shutil.disk_usage(folder).free
    except OSError:  # some network file systems do not tell
        return
    if bill.disk_bytes > free:
        advice = "Free some space, choose an --output on another disk"
        if options.output is None and path.is_absolute():  # from Python, into a temporary folder
            advice = "Free some space, set TMPDIR or give an output on another disk"
        warn(
            f"This job may need {decimal(bill.disk_bytes)} of disk, if every response reaches the length "
            f"limit, and {folder} has {decimal(free)} free. {advice}, or lower --max-problems, "
            "--max-new-tokens or --top-logprobs."
        )


def _earlier_work(output: Path, journal: Journal, earlier: Earlier) -> Iterator[Entry]:
    """Without their tokens. The journal's come last, as they are newer."""
    sources: list[Iterable[Entry]] = []
    if earlier.stored:
        sources.append(store.index(output) if output.suffix.lower() == ".parquet" else store.read(output))
    if earlier.unfinished:
        sources.append(journal)
    for source in sources:
        yield from (StoredRollout.of(e, None) if isinstance(e, Rollout) else e for e in source)


def _add_rollout(
    bill: Bill, stored: Counter[str], plan: Plan, job: Job, entry: Entry | None, due: list[Scorer]
) -> None:
    """`entry` is the rollout, if it exists already. `stored` counts the values that the files will hold."""
    student, k = plan.student, plan.options.top_logprobs
    own_prompt = plan.prompt_sizes.get((STUDENT_PAIR, job.problem), PromptSize(0, 0))
    bill.rollouts += 1
    if entry is None:
        assert student is not None
        tokens, turns = _room(plan, student, own_prompt), 1
        bill.to_sample += 1
        bill.add_sample(student, tokens, own_prompt)
    else:  # where a template rewrites earlier turns, each turn of a chat takes a pass
        tokens, turns = entry.n_tokens, max(entry.outline.n_turns, 1) if entry.origin == "retokenised" else 1
    chat = 2 * tokens if turns > 1 else 0  # the later turns' prompts, and the chat's own text
    asked = entry.as_problem() if entry else plan.problems[job.problem]
    bill.pictures.update(entry.images if entry else asked.images, *asked.image_columns.values())
    problem = json_text(problem_fields(replace(asked, images=[], image_columns={})))
    answers = _TEACHER_SAMPLE_BYTES * len(plan.teachers) * plan.options.teacher_samples
    stored["bytes"] += _ROLLOUT_BYTES + answers + len(problem.encode()) + (tokens + chat) * _TEXT_BYTES
    stored["ints"] += 2 * tokens  # its id; its length and its segment
    stored["floats"] += tokens
    listed = 0

    def add_score(prompt: PromptSize, amounts: int, lists: int, top: int) -> None:
        nonlocal listed
        bill.pictures.update(prompt.images)
        stored["bytes"] += _SCORE_BYTES + prompt.bytes + _PICTURE_BYTES * len(prompt.images)
        stored["ints"] += prompt.tokens + chat + tokens * top
        stored["floats"] += tokens * (1 + amounts + lists * top)
        listed += tokens * top

    for score in entry.scores if entry else ():
        if score.holds("logprob"):
            prompt = plan.prompt_sizes.get((score.pair, job.problem), own_prompt)
            top = (plan.earlier.settings.top_logprobs or k) * score.holds("top_ids")
            add_score(prompt, sum(map(score.holds, AMOUNTS)), sum(map(score.holds, TOP_LISTS[1:])), top)
            stored["ints"] += 3 * tokens * score.holds("span_ends")
    bill.finished += not due
    for scorer in due:
        if (size := _prompt(plan, scorer, job.problem, tokens)) is None:
            continue
        bill.add_passes(scorer, turns, tokens, size)
        if not (k and scorer.shares_ids):
            add_score(size, 0, 0, 0)
            stored["ints"] += 0 if scorer.shares_ids else 3 * tokens
        elif scorer is student:
            add_score(size, 1, 1, k)
        else:
            add_score(size, len(AMOUNTS), len(TOP_LISTS) - 1, k)
            if student and student.model.info.scores_chosen_ids:  # for its values at the teacher's top ids
                bill.add_passes(student, turns, tokens, own_prompt)
    vocabulary = max((scorer.model.id_limit for scorer in plan.scorers), default=listed)
    stored["pieces"] += _PIECE_BYTES * min(listed, vocabulary)


def _due(plan: Plan, entry: Entry | None, redone: set[Pair]) -> list[Scorer]:
    """`redone` are the pairs whose stored scores may not stand, as a function was edited."""
    if entry is None:
        return plan.scorers
    # The student's new top tokens are what each teacher must then be set against.
    anew = plan.options.top_logprobs and plan.student and needs_pass(entry, plan.student, plan)
    return [
        scorer
        for scorer in plan.scorers
        if scorer.pair in redone or (anew and scorer.shares_ids) or needs_pass(entry, scorer, plan)
    ]


def _prompt(plan: Plan, scorer: Scorer, row: int, response_tokens: int) -> PromptSize | None:
    """None where the problem lacks what the context needs, so that nothing is sent."""
    size = plan.prompt_sizes.get((scorer.pair, row))
    if scorer.context.sees_rollout:  # its hint may come to hold a response
        tokens, n_bytes, images = size or PromptSize(0, 0)
        return PromptSize(tokens + response_tokens, n_bytes + response_tokens * _TEXT_BYTES, images)
    if size is None and plan.given and (scorer is plan.student or scorer.is_asked_as_student):
        return PromptSize(0, 0)  # it may get the prompt that the rollout holds
    return size


def _room(plan: Plan, scorer: Scorer, prompt: PromptSize) -> int:
    wanted, limit = plan.options.max_new_tokens, scorer.model.info.max_tokens
    known = 0 if scorer.context.sees_rollout else prompt.tokens
    return wanted if limit is None else max(min(wanted, limit - known), 0)
