"""A server's weights can be replaced at any time, so a reply counts only once a later check has passed.

Replies that arrive together share one check. Nothing unchecked reaches the journal, so nothing has to be
taken back, even after a kill.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import msgspec

from tokenwin.backends.gate import GOES_FIRST
from tokenwin.backends.protocol import ModelInfo, RequestFailed, Sample, SampleRequest, Scored, ScoreRequest
from tokenwin.errors import Failure
from tokenwin.run.fingerprint import BEYOND_ROUNDING, FLOOR, Fingerprint, Match, compare, gap
from tokenwin.scoring.planning.models import Model
from tokenwin.scoring.planning.plan import Plan
from tokenwin.scoring.prompts.scorer import Scorer
from tokenwin.scoring.weights.fingerprints import PASSES, models_of, one_pass, warn_of_near
from tokenwin.text.arrays import Floats

T = TypeVar("T")

_STALE_SECONDS = 10.0  # a check this old is made again: before a request is sent, and while one takes long
_TRIES = 3


@contextlib.asynccontextmanager
async def watching(plan: Plan, fingerprints: Mapping[str, Fingerprint]) -> AsyncIterator[Plan]:
    """Yields the plan with each server wrapped in a `_Watch`. A model in this process cannot change."""
    traffic, watches = _Traffic(), dict[int, _Watch]()
    for key, model in models_of(plan).items():
        if key in fingerprints and model.info.backend != "transformers" and id(model.backend) not in watches:
            watches[id(model.backend)] = _Watch(model, fingerprints[key], traffic)

    def watched(scorer: Scorer) -> Scorer:
        watch = watches.get(id(scorer.model.backend))
        return replace(scorer, model=replace(scorer.model, backend=watch)) if watch else scorer

    try:
        student = plan.student and watched(plan.student)
        yield replace(plan, student=student, teachers=list(map(watched, plan.teachers)))
    finally:
        for watch in watches.values():
            await watch.close()


class _Traffic:
    """The requests of all models, since several may share a server."""

    def __init__(self) -> None:
        self.in_flight = self.sent = 0
        self._barrier, self._none_in_flight = asyncio.Lock(), asyncio.Event()
        self._none_in_flight.set()

    async def send(self, request: Callable[[], Awaitable[T]]) -> T:
        async with self._barrier:
            self.in_flight += 1
            self.sent += 1
            self._none_in_flight.clear()
        try:
            return await request()
        finally:
            self.in_flight -= 1
            if not self.in_flight:
                self._none_in_flight.set()

    @contextlib.asynccontextmanager
    async def stopped(self) -> AsyncIterator[None]:
        async with self._barrier:
            await self._none_in_flight.wait()
            yield


class _Watch:
    """A `Backend` that passes on a reply only if the server still matches the fingerprint after it."""

    def __init__(self, model: Model, fingerprint: Fingerprint, traffic: _Traffic) -> None:
        self._model, self._known, self._traffic = model, fingerprint, traffic
        self._lost: Failure | None = None
        self._swaps = self._waiting = 0  # swaps that were undone, and requests with no reply yet
        self._looked_for_near = False
        self._checked_at = time.monotonic()
        self._one_at_a_time = asyncio.Lock()
        self._next_check: asyncio.Task[Failure | None] | None = None
        self._tasks: set[asyncio.Task[Any]] = {asyncio.create_task(self._during_long_requests())}

    async def describe(self, *, needs_chosen_ids: bool = False) -> ModelInfo:
        return await self._model.backend.describe(needs_chosen_ids=needs_chosen_ids)

    async def tokenize(self, text: str) -> list[int] | None:
        return await self._model.backend.tokenize(text)

    async def generate(self, request: SampleRequest) -> Sample:
        return await self._vouched(lambda: self._model.backend.generate(request))

    async def score(self, request: ScoreRequest) -> Scored:
        return await self._vouched(lambda: self._model.backend.score(request))

    async def close(self) -> None:
        """The backend itself stays open."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _vouched(self, request: Callable[[], Awaitable[T]]) -> T:
        for _ in range(_TRIES):
            if self._lost or self._is_stale:
                await self._check()
            swaps = self._swaps
            self._waiting += 1
            try:
                reply = await self._traffic.send(request)
            finally:
                self._waiting -= 1
            await self._check()
            if self._swaps == swaps:
                return reply
        raise RequestFailed(
            "weights changed", f"{self._model.label} keeps switching between different weights"
        )

    @property
    def _is_stale(self) -> bool:
        return time.monotonic() - self._checked_at > _STALE_SECONDS

    async def _during_long_requests(self) -> None:
        while not self._lost:
            await asyncio.sleep(_STALE_SECONDS / 2)
            if self._waiting and self._is_stale:
                with contextlib.suppress(RequestFailed):
                    await self._check()

    async def _check(self) -> None:
        """Waits for a check that begins after this moment, and raises unless it passes."""
        if self._next_check is None:
            self._next_check = asyncio.create_task(self._in_turn())
            self._tasks.add(self._next_check)
            self._next_check.add_done_callback(self._tasks.discard)
        if failure := await asyncio.shield(self._next_check):
            raise RequestFailed(failure.kind, failure.detail)

    async def _in_turn(self) -> Failure | None:
        GOES_FIRST.set(True)  # in this task alone
        async with self._one_at_a_time:
            self._next_check = None
            try:
                if not self._lost and (moved := await self._moved()) is not None:
                    detail = f"{self._model.label} now differs by {moved:.2g} nats per token on a fixed text"
                    self._lost = Failure("weights changed", detail)
            except RequestFailed as error:  # no sign of a change, but nothing is vouched for either
                return Failure(error.failure.kind, f"{error.failure.detail} (in a check of the weights)")
            self._checked_at = time.monotonic()
            return self._lost

    async def _moved(self) -> float | None:
        """How far the model is from its fingerprint, if it is another."""
        traffic, known = self._traffic, self._known
        was_quiet, sent = not traffic.in_flight, traffic.sent
        passes = [await self._pass()]
        first = gap(known.logprobs, passes[0])
        may_be_near = was_quiet and traffic.sent == sent and not self._looked_for_near
        if first <= (FLOOR if may_be_near else known.tolerance):
            return None
        passes += [await self._pass() for _ in range(PASSES - 1)]
        nearest = min(gap(known.logprobs, values) for values in passes)
        beyond_rounding = max(BEYOND_ROUNDING, 2 * known.tolerance)
        match = compare(known, passes)
        if match is Match.OTHER and nearest < beyond_rounding:  # our own batches may be the cause
            async with traffic.stopped():
                match = compare(known, [await self._pass() for _ in range(PASSES)])
            if match is not Match.OTHER:  # they were, and the run need not stop for that again
                self._known = msgspec.structs.replace(known, noise=max(known.noise, nearest))
        elif may_be_near and traffic.sent == sent:
            self._looked_for_near = nearest > FLOOR
            if match is Match.NEAR:
                warn_of_near(self._model.label, nearest)
        if match is Match.OTHER:
            return nearest
        self._swaps += first >= beyond_rounding
        return None

    async def _pass(self) -> Floats:
        """One more try than other requests get, as many replies may depend on it."""
        with contextlib.suppress(RequestFailed):
            return await one_pass(self._model)
        return await one_pass(self._model)
