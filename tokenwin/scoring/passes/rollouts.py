"""Score the journal's rollouts. Each is read only when there is room for its replies in memory."""

import itertools
from collections.abc import Sequence
from contextlib import suppress

from tokenwin.backends.gate import Gate
from tokenwin.backends.protocol import RequestFailed
from tokenwin.run.journal import Journal
from tokenwin.run.records import STUDENT_PAIR, TOP_LISTS, Pair, Rollout, Score
from tokenwin.run.top_tokens import outdated_by
from tokenwin.scoring.output.progress import ProgressReport
from tokenwin.scoring.passes.scores import needs_pass, score_rollout
from tokenwin.scoring.planning.plan import Plan
from tokenwin.scoring.prompts.scorer import Scorer
from tokenwin.scoring.steps import all_or_none

# Tokens times k, over the passes in flight. Each takes up to about 100 bytes, most of them in the reply.
TOP_VALUES_IN_FLIGHT = 6 << 20


class Scoring:
    def __init__(self, plan: Plan, journal: Journal, progress: ProgressReport) -> None:
        self._plan, self._journal, self._progress = plan, journal, progress
        self._given_pairs = {s.pair for r in plan.given or () for s in r.scores if s.holds("logprob")}
        self._room = Gate(most_tokens=TOP_VALUES_IN_FLIGHT)

    async def score(self, rollout: int, n_tokens: int, scorers: Sequence[Scorer]) -> None:
        per_pass = n_tokens * self._plan.options.top_logprobs
        # The teachers must know the student's top tokens.
        first = [scorer for scorer in scorers if per_pass and scorer.pair.is_student]
        rest = scorers[len(first) :]
        side_by_side = max(min(len(rest), TOP_VALUES_IN_FLIGHT // max(per_pass, 1)), 1)
        async with self._room.admit(per_pass * side_by_side):
            record = self._read(rollout, {STUDENT_PAIR, *(s.pair for s in scorers)} if per_pass else set())
            for student in first:
                await self._score(record, student)
            for start in range(0, len(rest), side_by_side):
                await all_or_none(self._score(record, each) for each in rest[start : start + side_by_side])

    def _read(self, rollout: int, with_top_lists: set[Pair]) -> Rollout:
        """Reads the rollout without the other pairs' top tokens, which the memory budget does not count."""
        record = self._journal.get(rollout)
        for score, name in itertools.product(record.scores, TOP_LISTS):
            if score.pair not in with_top_lists:
                setattr(score, name, None)
        return record

    async def _score(self, record: Rollout, scorer: Scorer) -> None:
        if scorer.context.sees_rollout:
            self._forget_other_hint(record, scorer)
        if not needs_pass(record, scorer, self._plan):
            self._progress.advance(scored=1)
            return
        score = await score_rollout(record, scorer, self._plan)
        if score is not record.score(scorer.pair):  # else the pass failed, and the stored values stay
            self._store(score, record)
        self._progress.advance(scored=1, tokens=0 if score.reason else record.n_tokens)

    def _store(self, score: Score, record: Rollout) -> None:
        if not score.pair.is_student:
            self._journal.add(record.rollout, score)
            return
        # In this order, so that no kill leaves a teacher's values beside lists that they are not for.
        changed = [*outdated_by(score, self._journal.get(record.rollout)), score]
        for each in changed:
            self._journal.add(record.rollout, each)
        record.scores = list({each.pair: each for each in (*record.scores, *changed)}.values())

    def _forget_other_hint(self, record: Rollout, teacher: Scorer) -> None:
        """A score of an earlier try is done again if a new grade or threshold has changed its hint."""
        stored, hint = record.score(teacher.pair), None
        if stored and stored.logprob is not None and teacher.pair not in self._given_pairs:
            with suppress(RequestFailed):
                hint = teacher.prompt(record.problem).text
            if hint != stored.prompts[0].text:
                record.scores.remove(stored)
