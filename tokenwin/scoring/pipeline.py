"""Take each rollout from sampling through its scores and grade, writing every step to the journal."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial

import msgspec
import numpy as np

from tokenwin.backends.protocol import RequestFailed, Sample, SampleRequest
from tokenwin.run.journal import Journal
from tokenwin.run.records import (
    NOT_SCORED,
    STUDENT_PAIR,
    Detail,
    Prompt,
    Rollout,
    Score,
    TeacherSample,
    problem_fields,
    response_fields,
    teacher_samples_by_problem,
)
from tokenwin.scoring.grading import Graders
from tokenwin.scoring.grading.reasons import is_gap
from tokenwin.scoring.grading.rollouts import Grading
from tokenwin.scoring.output.progress import ProgressReport
from tokenwin.scoring.passes.scores import needs_pass, score_rollout
from tokenwin.scoring.planning.plan import Job, Plan
from tokenwin.scoring.planning.prompt_checks import grades_will_change, verdicts_of
from tokenwin.scoring.prompts.attempts import attempts_of, sibling_groups
from tokenwin.scoring.prompts.scorer import Scorer
from tokenwin.text.formats import opens_thinking
from tokenwin.text.segments import segment_codes


class Pipeline:
    """Does whatever the journal lacks of the plan, so a first run and a resumed one are the same thing."""

    def __init__(self, plan: Plan, journal: Journal, graders: Graders, progress: ProgressReport) -> None:
        self._plan, self._journal, self._progress = plan, journal, progress
        self._grading = Grading(plan, graders, output=journal.path.with_suffix(""))
        self._unsampled: Counter[str] = Counter()
        self._earlier_answers = teacher_samples_by_problem(journal) if plan.options.teacher_samples else {}
        self._problems_begun: set[int] = set()
        self._given_pairs = {s.pair for r in plan.given or () for s in r.scores if s.holds("logprob")}
        self._at_once = [teacher for teacher in plan.teachers if not teacher.context.sees_rollout]
        self._later = [teacher for teacher in plan.teachers if teacher.context.sees_rollout]

    async def run(self) -> Counter[str]:
        """Returns the reasons why rollouts could not be sampled."""
        await self._in_turn(partial(self._finish, job) for job in self._plan.jobs())
        if self._later:
            await self._in_turn(self._steps_after_grading())
        return self._unsampled

    async def _in_turn(self, steps: Iterator[Callable[[], Awaitable[None]]]) -> None:
        async def work() -> None:
            for step in steps:
                await step()

        # The backends limit what is in flight. This many keep both stages full, and bound the memory.
        limits = self._plan.options.limits
        workers = min(limits.concurrency + limits.score_concurrency, self._plan.n_rollouts)
        await all_or_none(work() for _ in range(workers))

    def _steps_after_grading(self) -> Iterator[Callable[[], Awaitable[None]]]:
        """For hints about the rollout. Only the whole run's rewards tell which siblings are right."""
        graded = self._journal if grades_will_change(self._plan) else self._plan.given or ()  # of every shard
        verdicts = verdicts_of(graded, self._plan, [teacher.context for teacher in self._later])
        answered: set[int] = set()
        for group in sibling_groups(self._journal):
            hinted: list[list[Scorer]] = []
            for rollout, attempt in zip(group, attempts_of(group, self._journal.get, verdicts), strict=True):
                record = self._journal.get(rollout)
                hinted.append([teacher.about(record, attempt) for teacher in self._later])
                yield from (partial(self._score_hinted, record, teacher) for teacher in hinted[-1])
            if record.problem not in answered and self._plan.options.teacher_samples:
                answered.add(record.problem)
                for alike in zip(*hinted, strict=True):
                    usable = (each for each in alike if each.first_usable([record.problem]) is not None)
                    teacher, numbers = next(usable, alike[0]), range(self._plan.options.teacher_samples)
                    yield from (partial(self._sample_teacher, record, teacher, i) for i in numbers)

    async def _finish(self, job: Job) -> None:
        plan = self._plan
        if job.rollout in self._journal:
            record = self._journal.get(job.rollout)
            self._progress.advance(sampled=1)
        else:
            try:
                given = job.given.read(Detail.TOP_TOKENS) if job.given else None
                record = await self._sample(job) if given is None else self._adopt(given)
            except RequestFailed as reason:
                self._unsampled[str(reason)] += 1
                self._progress.advance(sampled=1, scored=len(plan.scorers))
                return
            self._journal.add(job.rollout, record)
            self._progress.advance(sampled=1, tokens=0 if job.given else record.n_tokens)
        steps = [self._score_all(record)]
        if record.problem not in self._problems_begun:  # not always its sample 0, which may have failed
            self._problems_begun.add(record.problem)
            numbers = range(plan.options.teacher_samples)
            steps += [self._sample_teacher(record, teacher, i) for teacher in self._at_once for i in numbers]
        await all_or_none([*steps, self._grade(record, job)])

    async def _sample(self, job: Job) -> Rollout:
        plan, student = self._plan, self._plan.student
        assert student is not None
        problem, prompt, seed = (
            plan.problems[job.problem],
            student.prompt(job.problem),
            plan.seed(job.problem, job.sample),
        )
        sample = await self._generate(student, prompt, seed)
        data, byte_len = student.model.tokenizer.vocabulary.spell(sample.ids)
        stopped, in_thinking = sample.finish == "stop", opens_thinking(prompt.text or "")
        record = Rollout(
            rollout=job.rollout,
            problem=job.problem,
            sample=job.sample,
            source=plan.sources.get(job.problem),
            seed=seed,
            **problem_fields(problem),
            finish=sample.finish,
            origin="sampled",
            **response_fields(data),
            ids=sample.ids,
            byte_len=byte_len,
            segment=segment_codes(data, byte_len, stopped=stopped, starts_in_thinking=in_thinking),
            sampler_logprob=sample.logprob,
            scores=[Score(reason=NOT_SCORED, prompts=[prompt])],
        )
        return self._adopt(record)

    def _adopt(self, record: Rollout) -> Rollout:
        """With a place for every score, so that their order never depends on which reply came first."""
        absent = [s.pair for s in self._plan.scorers if record.score(s.pair) is None]
        places = [Score(teacher=teacher, context=context, reason=NOT_SCORED) for teacher, context in absent]
        record = msgspec.structs.replace(
            record, scores=sorted([*record.scores, *places], key=lambda s: s.pair != STUDENT_PAIR)
        )
        self._grading.prepare(record)
        return record

    async def _generate(self, scorer: Scorer, prompt: Prompt, seed: int) -> Sample:
        options, model = self._plan.options, scorer.model
        assert prompt.ids is not None
        model.check_sendable(prompt.ids, np.zeros(1, np.int32))  # there must be room for one token
        room = options.max_new_tokens
        if model.info.max_tokens is not None:
            room = min(room, model.info.max_tokens - len(prompt.ids))
        request = SampleRequest(
            prompt.ids, room, options.temperature, options.top_p, seed, model.tokenizer.eos_ids
        )
        sample = await model.backend.generate(request)
        model.check_weights(sample.weight_version)
        return sample

    async def _score_all(self, record: Rollout) -> None:
        student = [self._plan.student] if self._plan.student else []
        if student and self._plan.options.top_logprobs:  # the teachers must know the student's top tokens
            await self._score(record, student.pop())
        await all_or_none(self._score(record, scorer) for scorer in (*student, *self._at_once))

    async def _score_hinted(self, record: Rollout, teacher: Scorer) -> None:
        """A score of an earlier try is done again if a new grade or threshold has changed its hint."""
        stored, hint = record.score(teacher.pair), None
        if stored and stored.logprob is not None and teacher.pair not in self._given_pairs:
            with suppress(RequestFailed):
                hint = teacher.prompt(record.problem).text
            if hint != stored.prompts[0].text:
                record.scores.remove(stored)
        await self._score(record, teacher)

    async def _score(self, record: Rollout, scorer: Scorer) -> None:
        if not needs_pass(record, scorer, self._plan):
            self._progress.advance(scored=1)
            return
        score = await score_rollout(record, scorer, self._plan)
        self._journal.add(record.rollout, score)
        if scorer.pair == STUDENT_PAIR:
            record.scores[0] = score
        self._progress.advance(scored=1, tokens=0 if score.reason else record.n_tokens)

    async def _sample_teacher(self, record: Rollout, teacher: Scorer, number: int) -> None:
        """The teacher's own answer, of which only the grade and the length are kept."""
        answer = TeacherSample(teacher=teacher.pair.teacher, context=teacher.pair.context, sample=number)
        known = [*record.teacher_samples, *self._earlier_answers.get(record.problem, ())]
        earlier = [done for done in known if done.key == answer.key and done.n_tokens]
        if any(not is_gap(done.reason) for done in earlier):
            self._progress.advance(sampled=1)
            return
        try:
            prompt = teacher.prompt(record.problem)
            sample = await self._generate(teacher, prompt, self._plan.seed(record.problem, number, 1))
        except RequestFailed as reason:
            answer.reason = str(reason)
        else:
            text = teacher.model.tokenizer.vocabulary.spell(
                sample.ids[:-1] if sample.finish == "stop" else sample.ids
            )[0]
            grade = await self._grading.of_teacher(text, record.problem, sample.finish, prompt)
            answer.n_tokens, answer.finish = len(sample.ids), sample.finish
            answer.reward, answer.reason = grade.reward, grade.reason
        holders = {record.rollout}
        if earlier:  # its grade failed, and every rollout of the problem may hold a copy
            holders.update(self._rollouts_by_problem[record.problem])
        for rollout in holders:
            if rollout in self._journal:
                self._journal.add(rollout, answer)
        self._progress.advance(sampled=1, tokens=answer.n_tokens or 0)

    @cached_property
    def _rollouts_by_problem(self) -> dict[int, list[int]]:
        rollouts: dict[int, list[int]] = {}
        for job in self._plan.jobs():
            rollouts.setdefault(job.problem, []).append(job.rollout)
        return rollouts

    async def _grade(self, record: Rollout, job: Job) -> None:
        if self._grading.is_due(record):
            grade = await self._grading.of_rollout(record, job.given)
            self._journal.add(record.rollout, grade)
            grade.apply_to(record)


async def all_or_none(work: Iterable[Awaitable[None]]) -> None:
    """Run everything at once. The first error stops the rest, and is raised when they have stopped."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
