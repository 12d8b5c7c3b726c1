"""The teachers' own answers, graded as the student's are."""

from functools import cached_property

from tokenwin.backends.protocol import RequestFailed
from tokenwin.run.entries import teacher_samples_by_problem
from tokenwin.run.journal import Journal
from tokenwin.run.records import TeacherSample
from tokenwin.scoring.grading.reasons import is_gap
from tokenwin.scoring.grading.rollouts import Grading
from tokenwin.scoring.output.progress import ProgressReport
from tokenwin.scoring.planning.plan import Plan
from tokenwin.scoring.prompts.scorer import Scorer
from tokenwin.scoring.sampling.episodes import played
from tokenwin.scoring.sampling.generating import generate


class TeacherSampling:
    def __init__(self, plan: Plan, journal: Journal, grading: Grading, progress: ProgressReport) -> None:
        self._plan, self._journal, self._grading, self._progress = plan, journal, grading, progress
        self._earlier = teacher_samples_by_problem(journal.unscored()) if plan.options.teacher_samples else {}

    async def answer(self, rollout: int, teacher: Scorer, number: int) -> None:
        """Has the teacher answer that rollout's problem, unless it has done so before."""
        record = self._journal.get(rollout, scored=False)
        problem, known = (
            record.problem,
            [
                *map(TeacherSample.without_text, record.teacher_samples),
                *self._earlier.get(record.problem, ()),
            ],
        )
        del record  # its tokens would be held for as long as the answer takes
        answer = TeacherSample(teacher=teacher.pair.teacher, context=teacher.pair.context, sample=number)
        earlier = [done for done in known if done.key == answer.key and done.n_tokens]
        if any(not is_gap(done.reason) for done in earlier):
            self._progress.advance(sampled=1)
            return
        try:
            await self._fill(answer, teacher, problem)
        except RequestFailed as reason:
            answer.reason = str(reason)
        # If its grade had failed, every rollout of the problem may hold a copy.
        for holder in {rollout, *(self._rollouts_by_problem[problem] if earlier else ())}:
            if holder in self._journal:
                self._journal.add(holder, answer)
        self._progress.advance(sampled=1, tokens=answer.n_tokens or 0)

    async def _fill(self, answer: TeacherSample, teacher: Scorer, problem: int) -> None:
        prompt, seed = teacher.prompt(problem), self._plan.seed(problem, answer.sample, 1)
        spell, grade = teacher.model.tokenizer.vocabulary.spell, None
        if self._plan.environment:
            episode = await played(self._plan, teacher, problem, prompt, seed)
            ids, finish, grade = episode.ids, episode.finish, episode.grade
            text, n_written = episode.own_words(prompt), int(episode.written.sum())
        else:
            sample = await generate(teacher.model, prompt, seed, self._plan.options)
            ids, finish, n_written = sample.ids, sample.finish, len(sample.ids)
            text = spell(ids[:-1] if finish == "stop" else ids)[0]
        grade = grade or await self._grading.of_teacher(text, problem, finish, prompt)
        answer.n_tokens, answer.finish = n_written, finish
        answer.reward, answer.reason = grade.reward, grade.reason
        answer.text = spell(ids)[0].decode(errors="replace")

    @cached_property
    def _rollouts_by_problem(self) -> dict[int, list[int]]:
        rollouts: dict[int, list[int]] = {}
        for job in self._plan.jobs():
            rollouts.setdefault(job.problem, []).append(job.rollout)
        return rollouts
