"""A model plays an environment. One list of ids grows, and nothing in it is ever tokenised again."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from tokenwin.backends.protocol import RequestFailed
from tokenwin.errors import warn
from tokenwin.run.journal import Grade
from tokenwin.run.records import Prompt, Rollout, Turn
from tokenwin.scoring.environments.clock import OutOfTime
from tokenwin.scoring.environments.instance import FAILED, Instance, Raised
from tokenwin.scoring.environments.interface import Observation
from tokenwin.scoring.planning.models import Model
from tokenwin.scoring.planning.plan import Plan
from tokenwin.scoring.prompts.scorer import Scorer
from tokenwin.scoring.sampling.generating import generate
from tokenwin.text.arrays import Floats, Ints, Mask
from tokenwin.text.formats import opens_thinking
from tokenwin.text.observations import Observations
from tokenwin.text.pieces import byte_offsets
from tokenwin.text.segments import TOOL, tokens_of, trajectory_codes
from tokenwin.text.stops import Stops
from tokenwin.text.turns import own_words, turn_spans

_LONGEST_TOKEN = 256  # characters. A text with more for each token allowed is not even tokenised


class Episode:
    """The response so far. `speaker` is whose chat template lays out the observations."""

    def __init__(self, plan: Plan, speaker: Scorer, instance: Instance) -> None:
        self._plan, self._speaker, self._instance = plan, speaker, instance
        self._vocabulary = speaker.model.tokenizer.vocabulary
        self._observations = Observations.of(speaker.model.tokenizer)
        self.ids: Ints = np.empty(0, np.int32)
        self.logprob: Floats = np.empty(0, np.float32)
        self.written: Mask = np.empty(0, bool)
        self.turns, self.pauses = [Turn()], list[int]()
        self.limit: str | None = None
        self.grade: Grade | None = None
        self.differs_at_turn: int | None = None
        self.turn_start = self._step_start = 0
        self._in_messages: bool | None = None  # the form of the last observation

    @classmethod
    @asynccontextmanager
    async def begun(cls, plan: Plan, speaker: Scorer, problem: int) -> AsyncIterator["Episode"]:
        assert plan.environment is not None
        factory = plan.environment.factory_for(speaker.model.tokenizer)
        async with (
            plan.places.taken(speaker.model.label) as waiting,
            Instance.made(factory, plan.problems[problem], plan.options.environment_timeout, waiting) as made,
        ):
            yield cls(plan, speaker, made)

    @property
    def finish(self) -> str:
        return "length" if self.limit else "stop"

    def segment(self, first_prompt: Prompt) -> Ints:
        data, byte_len = self._vocabulary.spell(self.ids)
        ends, opened = self._observations.ends, opens_thinking(first_prompt.text or "")
        return trajectory_codes(data, byte_len, self.ids, self.written, ends, starts_in_thinking=opened)

    def own_words(self, first_prompt: Prompt) -> bytes:
        return own_words(*self._vocabulary.spell(self.ids), self.segment(first_prompt))

    async def play(self, model: Model, prompt: Prompt, seed: int, room: int) -> None:
        """`prompt` is what comes before the present turn. `room` is for the whole response."""
        assert prompt.ids is not None
        before, origin, begun_with = prompt.ids, self.turn_start, len(self.ids)
        if model.info.max_tokens is not None:
            room = min(room, max(model.info.max_tokens - len(before), 1) + origin)
        try:
            while True:
                so_far = replace(prompt, ids=np.concatenate([before, self.ids[origin:]]))
                if not (await self._write(model, so_far, seed, room) and await self._answer(room)):
                    break
                seed = self._plan.seed(seed, 0, 3)
        except OutOfTime:
            self.limit = "time"
        except RequestFailed as reason:
            # Only the backend knows how long images are, and behind a router how much the model holds.
            if reason.failure.kind != "too long" or len(self.ids) == begun_with:
                raise
            self.limit = "tokens"
            if not self.written[-1]:
                end = np.flatnonzero(self.written)[-1] + 1
                self.ids, self.logprob, self.written = self.ids[:end], self.logprob[:end], self.written[:end]
                self.turns.pop()
        self.pauses = [position for position in self.pauses if position < len(self.ids)]
        if not self._plan.options.reward:
            self.grade = await self._instance.grade()

    async def replay(self, record: Rollout, position: int) -> None:
        """Takes a rollout's first tokens, and has the environment answer each of their steps again."""
        assert record.ids is not None
        spans = [span for span in turn_spans(record.segment) if span.start <= position]
        pauses = [] if record.pauses is None else record.pauses.tolist()
        for turn, (span, following) in enumerate(pairwise([*spans, None])):
            assert span is not None
            cuts = [(at, at) for at in pauses if span.start < at < span.stop and at <= position]
            self.turn_start = self._step_start = span.start
            for end, resumed in cuts + ([(span.stop, following.start)] if following else []):
                self.ids = record.ids[:end]
                try:
                    observation = await self._step()
                except OutOfTime:
                    raise RequestFailed(FAILED, f"it ran out of time while replaying turn {turn}") from None
                if observation is None:
                    raise RequestFailed("environment differs", f"it now ends the episode at turn {turn}")
                again, stored = self._ids_of(observation), record.ids[end:resumed]
                spell = self._vocabulary.spell
                if self.differs_at_turn is None and (again is None or spell(again)[0] != spell(stored)[0]):
                    self.differs_at_turn = turn
                self._step_start = resumed
        self.ids, self.written = record.ids[:position], record.segment[:position] != TOOL
        self.logprob, self.turns = np.full(position, np.nan, np.float32), [Turn()] * len(spans)

    def append(self, ids: Ints, logprob: Floats | None = None, *, written: bool = True) -> None:
        values = np.full(len(ids), np.nan) if logprob is None else logprob
        self.ids = np.concatenate([self.ids, ids], dtype=np.int32)
        self.logprob = np.concatenate([self.logprob, values], dtype=np.float32)
        self.written = np.concatenate([self.written, np.full(len(ids), written)])

    @property
    def _turn_is_ended(self) -> bool:
        return len(self.ids) > self._step_start and int(self.ids[-1]) in self._observations.ends

    async def _write(self, model: Model, prompt: Prompt, seed: int, room: int) -> bool:
        """Up to the model's next stop. False if the tokens ran out first."""
        stops, begun = Stops(self._instance.stop, self._vocabulary), self.ids[self._step_start :]
        if self._turn_is_ended or stops.end_in(begun):  # a branch's forced token has done it
            return True
        if len(self.ids) < room:
            options, ends = self._plan.options, self._observations.ends
            sample = await generate(model, prompt, seed, options, room - len(self.ids), stops, ends)
            # A server may run past a stop string, and cannot see one that began in a branch's prompt.
            end = stops.end_in(np.concatenate([begun, sample.ids]))
            kept = slice(end and end - len(begun))
            self.append(sample.ids[kept], sample.logprob[kept])
            if end or sample.finish == "stop":
                return True
        self.limit = "tokens"
        return False

    async def _answer(self, room: int) -> bool:
        """False ends the episode. An observation that the model would not get to answer is left out."""
        options, observation = self._plan.options, await self._step()
        if observation is None:
            return False
        self._note(observation)
        if not observation.content:
            if self._turn_is_ended:
                return False
            self.pauses.append(len(self.ids))
        elif len(self.turns) >= options.max_turns:
            self.limit = "turns"
        elif (ids := self._ids_of(observation)) is None:
            self.limit = "observation"
        elif len(self.ids) + len(ids) >= room:
            self.limit = "tokens"
        else:
            self.append(ids, written=False)
            self.turns.append(Turn())
            self.turn_start = len(self.ids)
        self._step_start = len(self.ids)
        return self.limit is None

    async def _step(self) -> Observation | None:
        said = self.ids[self._step_start : len(self.ids) - self._turn_is_ended]
        try:
            observation = await self._instance.step(self._vocabulary.spell(said)[0].decode(errors="replace"))
        except Raised as error:
            return self._told_of(str(error))
        if observation and observation.content:
            self._in_messages = not isinstance(observation.content, str)
        return observation

    def _told_of(self, error: str) -> Observation:
        """In the form that this environment's observations take."""
        source = self._plan.environment
        if source and not source.has_raised:
            source.has_raised = True
            warn(
                f"The environment's `step` raised {error!r:.200}. The model is shown this and any later "
                "exception as a tool's error, and sampling goes on."
            )
        if self._turn_is_ended if self._in_messages is None else self._in_messages:
            role = "tool" if self._instance.tools else "user"
            return Observation([{"role": role, "content": error}], error=True)
        return Observation(f"\n{error}\n", error=True)

    def _ids_of(self, observation: Observation) -> Ints | None:
        """None if it is too long."""
        content, most = observation.content, self._plan.options.max_observation_tokens
        size = len(content) if isinstance(content, str) else sum(len(m["content"]) for m in content)
        if size > most * _LONGEST_TOKEN:
            return None
        if not content:
            return self.ids[:0]
        if isinstance(content, str):
            ids = self._observations.of_text(content)
        else:
            options, ended = self._speaker.template_options, self._turn_is_ended
            ids = self._observations.of_messages(content, options, turn_is_ended=ended)
        return ids if len(ids) <= most else None

    def _note(self, observation: Observation) -> None:
        turn = replace(self.turns[-1], failed=bool(observation.error))
        if isinstance(observation.call, str) and (call := observation.call.encode(errors="replace")):
            data, byte_len = self._vocabulary.spell(self.ids[self.turn_start :])
            if (at := data.rfind(call)) >= 0:
                tokens = tokens_of((at, at + len(call)), byte_offsets(byte_len))
                start, end = (self.turn_start + edge for edge in (tokens.start, tokens.stop))
                turn = replace(turn, call_start=start, call_end=end)
        self.turns[-1] = turn


async def played(plan: Plan, player: Scorer, problem: int, prompt: Prompt, seed: int) -> Episode:
    async with Episode.begun(plan, player, problem) as episode:
        await episode.play(player.model, prompt, seed, plan.options.max_new_tokens)
    return episode
