"""Take each rollout from sampling through its scores and grade, writing every step to the journal.

A sampled rollout goes to the journal at once. Scoring and grading read it back when its turn comes, so
sampling never waits for them, and a rollout that waits takes no memory.
"""

import asyncio
import importlib
from collections import Counter
from collections.abc import Iterator
from functools import partial

import msgspec

from tokenwin.backends.protocol import RequestFailed
from tokenwin.run.journal import Journal
from tokenwin.run.records import NOT_SCORED, Detail, Rollout, Score
from tokenwin.run.stored import reduced
from tokenwin.run.verdicts import Verdicts
from tokenwin.scoring.grading import Graders
from tokenwin.scoring.grading.rollouts import Grading
from tokenwin.scoring.output.progress import ProgressReport
from tokenwin.scoring.passes.rollouts import Scoring
from tokenwin.scoring.planning.plan import Job, Plan
from tokenwin.scoring.planning.prompt_checks import grades_will_change, verdicts_of
from tokenwin.scoring.prompts.attempts import attempts_of, sibling_groups
from tokenwin.scoring.prompts.scorer import Scorer
from tokenwin.scoring.sampling.rollouts import sample_rollout
from tokenwin.scoring.sampling.teachers import TeacherSampling
from tokenwin.scoring.steps import Backlog, Step, all_or_none, in_turn

_GRADES_IN_FLIGHT = 16  # enough to keep every grading process busy


class Pipeline:
    """Does whatever the journal lacks of the plan, so a first run and a resumed one are the same thing."""

    def __init__(self, plan: Plan, journal: Journal, graders: Graders, progress: ProgressReport) -> None:
        self._plan, self._journal, self._progress = plan, journal, progress
        self._grading = Grading(plan, graders, output=journal.path.with_suffix(""))
        self._scoring = Scoring(plan, journal, progress)
        self._at_once = [scorer for scorer in plan.scorers if not scorer.context.sees_rollout]
        self._later = [teacher for teacher in plan.teachers if teacher.context.sees_rollout]
        # The backends limit the requests in flight. Twice as many workers always have the next one ready.
        limits, n_rollouts = plan.options.limits, plan.n_rollouts
        self._samplers = min(plan.samplers, n_rollouts)
        self._scorers = min(2 * limits.score_concurrency, n_rollouts)
        answers = len(plan.rows) * plan.options.teacher_samples
        self._answerers = min(plan.samplers, answers) * len(plan.teachers)

    async def run(self) -> Counter[str]:
        """Returns the reasons why rollouts could not be sampled."""
        self._teachers = TeacherSampling(self._plan, self._journal, self._grading, self._progress)
        self._unsampled: Counter[str] = Counter(self._plan.left_out)
        self._problems_begun: set[int] = set()
        self._to_score, self._to_grade, self._to_answer = backlogs = [
            Backlog(workers) for workers in (self._scorers, _GRADES_IN_FLIGHT, self._answerers)
        ]

        async def fill_backlogs() -> None:
            jobs = list(self._plan.jobs())
            new = [job for job in jobs if job.given is None and job.rollout not in self._journal]
            known = [job for job in jobs if job.given is not None or job.rollout in self._journal]
            sampling = in_turn((partial(self._sample, job) for job in new), self._samplers)
            await all_or_none([sampling, self._take_up(known)])
            for backlog in backlogs:
                backlog.close()

        # Writing the output needs pandas, whose slow import costs nothing while the servers are at work.
        preload = asyncio.get_running_loop().call_later(3, importlib.import_module, "pandas")
        try:
            await all_or_none([fill_backlogs(), *(backlog.work() for backlog in backlogs)])
        finally:
            preload.cancel()
        if self._later:
            await self._with_hints_about_rollouts()
        return self._unsampled

    async def _sample(self, job: Job) -> None:
        try:
            record = await sample_rollout(job, self._plan)
        except RequestFailed as reason:
            self._unsampled[str(reason)] += 1
            self._progress.advance(sampled=1, scored=len(self._plan.scorers))
        else:
            self._progress.advance(sampled=1, tokens=record.n_tokens)
            self._pass_on(self._adopt(record), job)

    async def _take_up(self, jobs: list[Job]) -> None:
        """Queues the rollouts that need no sampling: those in the journal, and those of --rollouts."""
        for job in jobs:
            if job.given is None or job.rollout in self._journal:
                self._pass_on(self._journal.get(job.rollout, scored=False), job)
            else:
                self._pass_on(self._adopt(job.given.read(Detail.TOP_TOKENS)), job)
            self._progress.advance(sampled=1)
            await asyncio.sleep(0)

    def _adopt(self, record: Rollout) -> Rollout:
        """Journals the rollout with a slot for each score, so their order never depends on the replies'."""
        absent = [s.pair for s in self._plan.scorers if record.score(s.pair) is None]
        places = [Score(teacher=teacher, context=context, reason=NOT_SCORED) for teacher, context in absent]
        record = msgspec.structs.replace(
            record, scores=sorted([*record.scores, *places], key=lambda s: not s.pair.is_student)
        )
        self._grading.prepare(record)
        self._journal.add(record.rollout, record)
        return record

    def _pass_on(self, record: Rollout, job: Job) -> None:
        self._to_score.add(partial(self._scoring.score, job.rollout, record.n_tokens, self._at_once))
        if self._grading.is_due(record):
            self._to_grade.add(partial(self._grade, job))
        if record.problem not in self._problems_begun:  # not always its sample 0, which may have failed
            self._problems_begun.add(record.problem)
            for teacher in (scorer for scorer in self._at_once if not scorer.pair.is_student):
                for step in self._answers(job.rollout, teacher):
                    self._to_answer.add(step)

    async def _grade(self, job: Job) -> None:
        record = reduced(self._journal.get(job.rollout, scored=False), Detail.LOGPROBS)
        self._journal.add(job.rollout, await self._grading.of_rollout(record, job.given))

    def _answers(self, rollout: int, teacher: Scorer) -> list[Step]:
        numbers = range(self._plan.options.teacher_samples)
        return [partial(self._teachers.answer, rollout, teacher, number) for number in numbers]

    async def _with_hints_about_rollouts(self) -> None:
        """After grading, since only the whole run's rewards tell which siblings are right."""
        # The given rollouts are those of every shard.
        graded = self._journal.unscored() if grades_will_change(self._plan) else self._plan.given or ()
        verdicts = verdicts_of(graded, self._plan, [teacher.context for teacher in self._later])
        groups = sibling_groups(self._journal.unscored())
        scores = (step for group in groups for step in self._hinted_scores(group, verdicts))
        answers = self._hinted_answers(groups, verdicts)
        await all_or_none([in_turn(scores, self._scorers), in_turn(answers, self._answerers)])

    def _hinted(self, group: list[int], verdicts: Verdicts) -> Iterator[tuple[Rollout, list[Scorer]]]:
        read = partial(self._journal.get, scored=False)
        for record, attempt in zip(map(read, group), attempts_of(group, read, verdicts), strict=True):
            yield record, [teacher.about(record, attempt) for teacher in self._later]

    def _hinted_scores(self, group: list[int], verdicts: Verdicts) -> Iterator[Step]:
        for record, teachers in self._hinted(group, verdicts):
            yield partial(self._scoring.score, record.rollout, record.n_tokens, teachers)

    def _hinted_answers(self, groups: list[list[int]], verdicts: Verdicts) -> Iterator[Step]:
        """Once for each problem, with the first of its rollouts' hints that is whole."""
        answered: set[int] = set()
        for group in groups:
            if (problem := self._journal.get(group[0], scored=False).problem) in answered:
                continue
            answered.add(problem)
            for alike in zip(*(teachers for _, teachers in self._hinted(group, verdicts)), strict=True):
                usable = (each for each in alike if each.first_usable([problem]) is not None)
                yield from self._answers(group[-1], next(usable, alike[0]))
