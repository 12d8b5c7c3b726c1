"""Take each rollout from sampling through its scores and grade, writing every step to the journal."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Iterable

import numpy as np

from tokenwin.backends.protocol import RequestFailed, SampleRequest, ScoreRequest
from tokenwin.run.journal import Grade, Journal
from tokenwin.run.records import STUDENT_PAIR, Prompt, Rollout, Score, problem_fields, response_fields
from tokenwin.scoring.answer_format import demands_format
from tokenwin.scoring.grading import Graders
from tokenwin.scoring.plan import Job, Plan, Scorer
from tokenwin.scoring.progress import ProgressReport
from tokenwin.text.answers import opens_thinking
from tokenwin.text.arrays import Ints
from tokenwin.text.segments import segment_codes

NOT_SCORED, NOT_GRADED = "not scored yet", "not graded yet"


class Pipeline:
    """Does whatever the journal lacks of the plan, so a first run and a resumed one are the same thing."""

    def __init__(self, plan: Plan, journal: Journal, graders: Graders, progress: ProgressReport) -> None:
        self._plan, self._journal, self._graders, self._progress = plan, journal, graders, progress
        self._unsampled: Counter[str] = Counter()

    async def run(self) -> Counter[str]:
        """Returns the reasons why rollouts could not be sampled."""
        jobs = self._plan.jobs()

        async def work() -> None:
            for job in jobs:
                await self._finish(job)

        # The backends limit what is in flight. This many keep both stages full, and bound the memory.
        limits = self._plan.options.limits
        workers = min(limits.concurrency + limits.score_concurrency, self._plan.n_rollouts)
        await all_or_none(work() for _ in range(workers))
        return self._unsampled

    async def _finish(self, job: Job) -> None:
        scorers = self._plan.scorers
        if job.rollout in self._journal:
            record = self._journal.get(job.rollout)
            self._progress.advance(sampled=1)
        else:
            try:
                record = await self._sample(job)
            except RequestFailed as reason:
                self._unsampled[str(reason)] += 1
                self._progress.advance(sampled=1, scored=len(scorers))
                return
            self._journal.add(job.rollout, record)
            self._progress.advance(sampled=1, tokens=record.n_tokens)
        steps = [self._score(record, scorer) for scorer in scorers if record.why_missing(scorer.pair)]
        self._progress.advance(scored=len(scorers) - len(steps))
        if record.reward_reason == NOT_GRADED:
            steps.append(self._grade(record))
        await all_or_none(steps)

    async def _sample(self, job: Job) -> Rollout:
        plan, options, model = self._plan, self._plan.options, self._plan.student.model
        problem = plan.problems[job.problem]
        prompt = plan.student.prompt(problem, options.answer_format)
        assert prompt.ids is not None and prompt.text is not None
        model.check_sendable(prompt.ids, np.zeros(1, np.int32))  # there must be room for one token
        room = options.max_new_tokens
        if model.info.max_tokens is not None:
            room = min(room, model.info.max_tokens - len(prompt.ids))
        sample = await model.backend.generate(
            SampleRequest(
                prompt.ids, room, options.temperature, options.top_p, job.seed, model.tokenizer.eos_ids
            )
        )
        model.check_weights(sample.weight_version)
        data, byte_len = model.tokenizer.vocabulary.spell(sample.ids)
        stopped, in_thinking = sample.finish == "stop", opens_thinking(prompt.text)
        # A place for every score, so that their order never depends on which reply came first.
        scores = [Score(teacher=s.pair[0], context=s.pair[1], reason=NOT_SCORED) for s in plan.scorers]
        scores[0].prompts = [prompt]
        return Rollout(
            rollout=job.rollout,
            problem=job.problem,
            sample=job.sample,
            source=plan.source,
            seed=job.seed,
            **problem_fields(problem),
            reward_reason="no answer to grade by" if problem.answer is None else NOT_GRADED,
            finish=sample.finish,
            origin="sampled",
            **response_fields(data),
            ids=sample.ids,
            byte_len=byte_len,
            segment=segment_codes(data, byte_len, stopped=stopped, starts_in_thinking=in_thinking),
            sampler_logprob=sample.logprob,
            scores=scores,
        )

    async def _score(self, record: Rollout, scorer: Scorer) -> None:
        model = scorer.model
        score = Score(teacher=scorer.pair[0], context=scorer.pair[1], source="pass")
        try:
            if scorer.pair == STUDENT_PAIR:
                prompt = _student_prompt(record)
            else:
                prompt = scorer.prompt(self._plan.problems[record.problem], self._plan.options.answer_format)
            score.prompts = [prompt]
            assert prompt.ids is not None and record.ids is not None
            model.check_sendable(prompt.ids, record.ids)
            self._check_known(record.ids, scorer)
            scored = await model.backend.score(ScoreRequest(prompt.ids, record.ids, model.id_limit))
            model.check_weights(scored.weight_version)
            score.logprob, score.weight_version = scored.logprob, scored.weight_version
        except RequestFailed as reason:
            score.reason = str(reason)
        self._journal.add(record.rollout, score)
        self._progress.advance(scored=1, tokens=0 if score.reason else record.n_tokens)

    def _check_known(self, ids: Ints, scorer: Scorer) -> None:
        """A token that only the student has may fall in the teacher's padding, where it means nothing."""
        theirs, mine = (s.model.tokenizer.vocabulary.size for s in (scorer, self._plan.student))
        if len(unknown := ids[(ids >= theirs) & (ids < mine)]):
            raise RequestFailed(
                f"unknown token: id {unknown[0]} is beyond the vocabulary of {scorer.model.label}"
            )

    async def _grade(self, record: Rollout) -> None:
        problem, data = self._plan.problems[record.problem], record.data
        if record.finish == "stop" and record.byte_len is not None:
            data = data[: len(data) - int(record.byte_len[-1])]
        grade: Grade = await self._graders.grade(
            response=data.decode(errors="replace"),
            answer=problem.answer,
            answer_format="auto" if demands_format(problem) else self._plan.options.answer_format,
            cut=record.finish == "length",
            starts_in_thinking=opens_thinking(_student_prompt(record).text or ""),
        )
        self._journal.add(record.rollout, grade)


def _student_prompt(record: Rollout) -> Prompt:
    score = record.score(STUDENT_PAIR)
    assert score is not None
    return score.prompts[0]


async def all_or_none(work: Iterable[Awaitable[None]]) -> None:
    """Run everything at once. The first error stops the rest, and is raised when they have stopped."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
