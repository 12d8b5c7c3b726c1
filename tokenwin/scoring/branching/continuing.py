"""Continue one rollout: from a given position, or wherever a search for its turning points leads."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from functools import partial

import numpy as np
from msgspec.structs import replace

from tokenwin.backends.protocol import RequestFailed
from tokenwin.errors import TokenwinError
from tokenwin.run.prompts import prompt_of_turn
from tokenwin.run.records import STUDENT_PAIR, Branch, Detail, Entry, Pair, Prompt, Rollout
from tokenwin.run.top_tokens import Top
from tokenwin.run.verdicts import Verdicts
from tokenwin.scoring.branching import search
from tokenwin.scoring.branching.cache import Cache, Continuation
from tokenwin.scoring.branching.request import last_turn, open_positions
from tokenwin.scoring.grading.reasons import Unknown, is_gap
from tokenwin.scoring.grading.rollouts import Grading
from tokenwin.scoring.output.progress import ProgressReport
from tokenwin.scoring.planning.models import decodes_differently
from tokenwin.scoring.planning.plan import Plan, digest
from tokenwin.scoring.sampling.episodes import Episode
from tokenwin.scoring.sampling.generating import generate
from tokenwin.scoring.steps import in_turn
from tokenwin.text.arrays import Ints
from tokenwin.text.formats import opens_thinking
from tokenwin.text.pictures import Picture
from tokenwin.text.pieces import byte_offsets
from tokenwin.text.segments import STOP
from tokenwin.text.turns import own_words, turn_numbers, turn_spans

_PURPOSES = ("asked", "search", "confirm")


class Continuing:
    """Samples and grades the continuations of one rollout."""

    def __init__(
        self, entry: Entry, plan: Plan, grading: Grading, cache: Cache, progress: ProgressReport
    ) -> None:
        self._record = record = entry.read(Detail.TOP_TOKENS)
        self._plan, self._grading, self._cache, self._progress = plan, grading, cache, progress
        self._models = {scorer.pair: scorer.model for scorer in plan.scorers}
        self._positions, self._open = last_turn(record), open_positions(record, bool(plan.environment))
        assert record.ids is not None and record.byte_len is not None
        self._ids, self._byte_len = record.ids, record.byte_len
        self._prompts = {pair: ids for pair in self._models if (ids := self._prompt(pair)) is not None}
        self._digests = {pair: self._digest(pair) for pair in self._prompts}
        texts = record.branch_texts or [""] * len(record.branches)
        self._made = {b.key: Continuation(b, text) for b, text in zip(record.branches, texts, strict=True)}
        self._times_asked = defaultdict[object, int](int)

    @property
    def rollout(self) -> Rollout:
        """The rollout with its continuations, in an order that does not depend on which finished first."""
        pairs = list(dict.fromkeys([STUDENT_PAIR, *(score.pair for score in self._record.scores)]))

        def place(made: Continuation) -> tuple[object, ...]:
            b = made.branch
            pair = pairs.index(b.pair) if b.pair in pairs else len(pairs)
            return b.position, pair, -1 if b.forced_id is None else b.forced_id, b.purpose, b.seed

        made = sorted(self._made.values(), key=place)
        return replace(self._record, branches=[m.branch for m in made], branch_texts=[m.text for m in made])

    def kinds_at(self, position: int) -> list[Branch]:
        """The kinds to sample: by the student, by the student after each candidate token, by each teacher."""
        tops = (
            Top.of(self._record, score.pair) for score in self._record.scores if not score.pair.is_student
        )
        favourites = (
            int(top.ids[position, 0]) for top in tops if top and np.isfinite(top.logprob[position, 0])
        )
        limit = self._models[STUDENT_PAIR].id_limit
        forced = dict.fromkeys([int(self._ids[position]), *(i for i in favourites if i < limit)])
        return [
            *(
                Branch(position=position, teacher=pair.teacher, context=pair.context)
                for pair in self._prompts
            ),
            *(Branch(position=position, forced_id=i) for i in forced),
        ]

    async def sample(self, kinds: Mapping[Branch, int]) -> list[Branch]:
        """Shortest prefix first, so that a server's cache holds the start of each longer one."""
        wanted = [
            self._seeded(kind) for kind in sorted(kinds, key=lambda k: k.position) for _ in range(kinds[kind])
        ]
        await in_turn((partial(self._make, branch) for branch in wanted), self._plan.samplers)
        return [self._made[branch.key].branch for branch in wanted]

    async def search(self, budget: int, verdicts: Verdicts) -> None:
        async def ask(counts: Mapping[int, int]) -> dict[int, list[bool]]:
            kinds = {Branch(position=self._open[i], purpose="search"): n for i, n in counts.items()}
            made = await self.sample(kinds)
            outcomes = defaultdict(list)
            for branch in made:
                if (right := verdicts.of_branch(branch)) is not None:
                    outcomes[bisect_left(self._open, branch.position)].append(right)
            if not outcomes:
                why = made[0].reason or (
                    f"a reward of {made[0].reward} is neither pass nor fail. Set a threshold with "
                    "--right-above"
                )
                raise TokenwinError(
                    f"No continuation of rollout {self._record.rollout} is right or wrong: {why}."
                )
            return outcomes

        # The search counts only the model's own tokens, among which observations leave gaps.
        places = await search.candidates(range(len(self._open)), budget, ask)
        found = {self._open[i]: n for i, n in places.items()}
        await self.sample(
            {
                Branch(position=position, forced_id=forced, purpose="confirm"): n
                for position, n in found.items()
                for forced in (None, int(self._ids[position]))
            }
        )

    def _seeded(self, kind: Branch) -> Branch:
        """Gives it a seed that differs from the rollout's own, which would only repeat the rollout."""
        self._times_asked[kind.key] += 1
        identity = int(digest([self._record.rollout, kind.key, self._times_asked[kind.key]]), 16)
        return replace(kind, seed=self._plan.seed(identity, _PURPOSES.index(kind.purpose), 2))

    async def _make(self, branch: Branch) -> None:
        request = digest([self._digests[branch.pair], branch.key])
        known = self._cache.get(request) or self._made.get(branch.key)
        if known and _is_whole(known.branch):
            self._made[branch.key] = known
            self._progress.advance(sampled=1)
            return
        try:
            made = await (self._played if self._plan.environment else self._continued)(branch)
        except RequestFailed as reason:
            made = Continuation(replace(branch, reason=str(reason)), "")
        if _is_whole(made.branch):
            self._cache.add(request, made)
        self._made[branch.key] = made
        self._progress.advance(sampled=1, tokens=made.branch.n_tokens or 0)

    async def _continued(self, branch: Branch) -> Continuation:
        model, options = self._models[branch.pair], self._plan.options
        spell, kept = model.tokenizer.vocabulary.spell, self._ids[self._positions.start : branch.position]
        ids = np.array([] if branch.forced_id is None else [branch.forced_id], np.int32)
        forced_text = spell(ids)[0].decode(errors="backslashreplace") if len(ids) else None
        # Together they get the room that the rollout had.
        room = max(options.max_new_tokens, len(self._positions)) - len(kept) - len(ids)
        finish = "stop" if branch.forced_id in model.tokenizer.eos_ids else "length"
        if finish != "stop" and room:
            context = np.concatenate([self._prompts[branch.pair], kept, ids])
            prompt = Prompt(ids=context, images=self._images(branch.pair))
            sample = await generate(model, prompt, branch.seed, options, room)
            ids, finish = np.concatenate([ids, sample.ids]), sample.finish
        said = spell(ids[:-1] if finish == "stop" else ids)[0]
        grade = await self._grading.of_teacher(
            self._before(branch.position) + said, self._record.problem, finish, self._graded_after(branch)
        )
        done = replace(
            branch,
            forced_text=forced_text,
            reward=grade.reward,
            reason=grade.reason,
            n_tokens=len(ids),
            finish=finish,
        )
        return Continuation(done, (said if len(ids) > 1 else spell(ids)[0]).decode(errors="replace"))

    async def _played(self, branch: Branch) -> Continuation:
        """Continues an episode in a fresh environment, to which the earlier turns are replayed first."""
        record, plan, model = self._record, self._plan, self._models[branch.pair]
        score, spell = record.score(branch.pair), model.tokenizer.vocabulary.spell
        assert plan.student and score
        context = prompt_of_turn(record, score, int(turn_numbers(record.segment)[branch.position]))
        forced = np.array([] if branch.forced_id is None else [branch.forced_id], np.int32)
        async with Episode.begun(plan, plan.student, record.problem) as episode:
            await episode.replay(record, branch.position)
            episode.append(forced)
            room = max(plan.options.max_new_tokens, record.n_tokens)
            await episode.play(
                model, Prompt(ids=context, images=self._images(branch.pair)), branch.seed, room
            )
        first = self._graded_after(branch)
        grade = episode.grade or await self._grading.of_teacher(
            episode.own_words(first), record.problem, episode.finish, first
        )
        ids = episode.ids[branch.position :]
        done = replace(
            branch,
            forced_text=spell(forced)[0].decode(errors="backslashreplace") if len(forced) else None,
            reward=grade.reward,
            reason=grade.reason,
            n_tokens=int(episode.written[branch.position :].sum()),
            finish=episode.finish,
            differs_at_turn=episode.differs_at_turn,
        )
        said = ids[:-1] if len(ids) > 1 and ids[-1] in model.tokenizer.eos_ids else ids
        return Continuation(done, spell(said)[0].decode(errors="replace"))

    def _before(self, position: int) -> bytes:
        """What the model itself had written by then."""
        # Cut from the whole, so that even at a turn's start it has that turn's opening.
        segment, at, end = self._record.segment, byte_offsets(self._byte_len), self._positions.stop
        words = own_words(self._record.data, self._byte_len, segment)
        later = at[end - (segment[end - 1] == STOP)] - at[position]
        return words[: len(words) - later]

    def _graded_after(self, branch: Branch) -> Prompt:
        """The prompt from which the grader tells whether the text begins inside a think block."""
        students, own = (self._record.score(pair) for pair in (STUDENT_PAIR, branch.pair))
        assert students and own
        keeps_start = branch.position and opens_thinking(own.prompts[0].text or "")
        return (students if keeps_start else own).prompts[0]

    def _prompt(self, pair: Pair) -> Ints | None:
        """The last turn's prompt. None for a teacher that has no score, or that has another tokenizer."""
        record, score = self._record, self._record.score(pair)
        if (
            score is None
            or score.span_ends is not None
            or decodes_differently(record, self._models[pair].tokenizer)
        ):
            return None
        return prompt_of_turn(record, score, len(turn_spans(record.segment)) - 1)

    def _images(self, pair: Pair) -> list[Picture]:
        score = self._record.score(pair)
        assert score is not None
        return list(self._record.images if pair.is_student else score.prompts[0].images)

    def _digest(self, pair: Pair) -> str:
        plan, info = self._plan, self._models[pair].info
        sampling = plan.options.temperature, plan.options.top_p, plan.options.max_new_tokens
        grading = plan.reward_digest, self._record.answer, plan.answer_format, *plan.episode_settings.items()
        asked = [self._prompts[pair], *(picture.digest for picture in self._images(pair))]
        return digest([*asked, self._ids, info.name, info.weight_version, sampling, grading])


def _is_whole(branch: Branch) -> bool:
    waits = Unknown.of(branch.reason) is Unknown.NOT_YET
    return branch.n_tokens is not None and not (waits or is_gap(branch.reason))
