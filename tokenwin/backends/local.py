"""A model in this process: gathers the requests that are waiting into batches for the engine."""

from __future__ import annotations

import asyncio
import importlib.metadata
import importlib.util
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from tokenwin.backends.checkpoint import Checkpoint, find_checkpoint, full_name
from tokenwin.backends.media import Placeholders, room_after
from tokenwin.backends.protocol import ModelInfo, RequestFailed, Sample, SampleRequest, Scored, ScoreRequest
from tokenwin.backends.rope import Rope, rope_of
from tokenwin.errors import TokenwinError, gist, missing_extra

if TYPE_CHECKING:
    from tokenwin.backends.engine import Engine

T = TypeVar("T")
Request = TypeVar("Request", SampleRequest, ScoreRequest)

# One thread for all models, which would only slow each other down side by side.
_THREAD = ThreadPoolExecutor(1, "tokenwin-engine")


class Local:
    """The `Backend` of a model that runs in this process."""

    def __init__(self, name: str, *, trust_remote_code: bool) -> None:
        self._name = os.path.expanduser(name)
        self._trust_remote_code = trust_remote_code
        self._engine: Engine | None = None
        self._to_sample: list[tuple[SampleRequest, asyncio.Future[Any]]] = []
        self._to_score: list[tuple[ScoreRequest, asyncio.Future[Any]]] = []
        self._sampling: list[tuple[SampleRequest, asyncio.Future[Any]]] = []
        self._steps: Iterator[dict[int, Any]] = iter(())
        self._worker: asyncio.Task[None] | None = None

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        return find_checkpoint(self._name)

    @cached_property
    def _placeholders(self) -> Placeholders:
        return Placeholders.of(self._checkpoint.config)

    @property
    def _max_tokens(self) -> int | None:
        config = self._checkpoint.text_config
        return config.get("max_position_embeddings") or config.get("n_positions")

    async def describe(self, *, needs_chosen_ids: bool = False) -> ModelInfo:
        if importlib.util.find_spec("torch") is None:
            raise missing_extra(f"Running {self._name} in this process, not on a server,", "local")
        checkpoint = self._checkpoint
        config, adapter = checkpoint.text_config, checkpoint.adapter
        from tokenwin.backends.engine import dtype_of  # only now, as torch takes seconds

        return ModelInfo(
            name=full_name(self._name),
            tokenizer=checkpoint.tokenizer,
            backend="transformers",
            backend_version=importlib.metadata.version("transformers"),
            weight_version=checkpoint.version,
            dtype=dtype_of(checkpoint.config),
            scores_chosen_ids=True,
            max_tokens=self._max_tokens,
            depends_on_length=rope_of(config) != Rope(),
            base=full_name(checkpoint.source) if adapter else None,
            vocab_size=(adapter.vocab_size or config.get("vocab_size")) if adapter else None,
            sees_images=self._placeholders.image is not None,
            image_token_id=self._placeholders.image,
        )

    async def tokenize(self, text: str) -> None:
        return None

    async def generate(self, request: SampleRequest) -> Sample:
        self._placeholders.check(request.prompt)
        request = replace(request, eos_ids=request.eos_ids | self._checkpoint.eos_ids)
        ids, logprob, finish = await self._submit(self._to_sample, request)
        return Sample(ids, logprob, finish, self._checkpoint.version)

    async def score(self, request: ScoreRequest) -> Scored:
        self._placeholders.check(request.prompt, request.response)
        return Scored(weight_version=self._checkpoint.version, **await self._submit(self._to_score, request))

    async def close(self) -> None:
        if self._worker is not None:
            self._worker.cancel()
            await asyncio.gather(self._worker, return_exceptions=True)
        self._engine, self._steps = None, iter(())

    async def _submit(self, queue: list[tuple[T, asyncio.Future[Any]]], request: T) -> Any:
        result = asyncio.get_running_loop().create_future()
        queue.append((request, result))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await result

    async def _work(self) -> None:
        """Scoring goes between two sampling steps, so that a finished rollout waits for no other."""
        try:
            engine = self._engine = self._engine or await _in_thread(self._load)
            while self._has_work():
                await (self._score_batch(engine) if self._to_score else self._sampling_step(engine))
        except Exception as error:  # torch and transformers raise many kinds; none may leave a caller waiting
            failure = (
                error
                if isinstance(error, TokenwinError)
                else TokenwinError(f"{self._name} failed: {gist(error)}.")
            )
            failure.__cause__ = failure.__cause__ or (None if failure is error else error)
            for queue in (self._to_score, self._sampling, self._to_sample):
                for _, result in queue:
                    _settle(result, failure)
                queue.clear()

    def _has_work(self) -> bool:
        """Forgets the requests of a call that was interrupted."""
        self._to_score[:] = [job for job in self._to_score if not job[1].done()]
        self._to_sample[:] = [job for job in self._to_sample if not job[1].done()]
        return bool(self._to_score or self._sampling or self._to_sample)

    def _load(self) -> Engine:
        from tokenwin.backends.engine import Engine

        found = self._checkpoint
        return Engine(
            found.source,
            trust_remote_code=self._trust_remote_code,
            commit=found.commit,
            adapter=found.adapter,
        )

    async def _ready(
        self,
        engine: Engine,
        queue: list[tuple[Request, asyncio.Future[Any]]],
        fitting: Callable[[list[Request]], int],
    ) -> int:
        """How many requests make the next batch. Only their images are processed, to save memory."""
        size, ready = fitting([request for request, _ in queue]), 0
        while ready < min(size, len(queue)):
            request, result = queue[ready]
            if request.prompt.media:
                try:
                    queue[ready] = await _in_thread(partial(self._expanded, engine, request)), result
                except RequestFailed as failure:
                    _settle(queue.pop(ready)[1], failure)
                    continue
                size = fitting([request for request, _ in queue])
            ready += 1
        return min(size, ready)

    def _expanded(self, engine: Engine, request: Request) -> Request:
        assert self._placeholders.image is not None
        prompt = engine.expand(request.prompt, self._placeholders.image)
        if isinstance(request, ScoreRequest):
            room_after(len(prompt), len(request.response), self._max_tokens)
            return replace(request, prompt=prompt)
        room = room_after(len(prompt), 1, self._max_tokens) or request.max_new_tokens
        return replace(request, prompt=prompt, max_new_tokens=min(room, request.max_new_tokens))

    async def _score_batch(self, engine: Engine) -> None:
        self._to_score.sort(key=lambda job: -len(job[0].prompt) - len(job[0].response))  # least padding
        size = await self._ready(engine, self._to_score, engine.rows_to_score)
        batch = self._to_score[:size]
        try:
            values: list[Any] = await _in_thread(lambda: engine.score([request for request, _ in batch]))
        except MemoryError:
            if engine.shrink(len(batch)):
                return
            values = [RequestFailed("out of memory", "even in a batch of one")]
        del self._to_score[: len(batch)]
        for (_, result), value in zip(batch, values, strict=True):
            _settle(result, value)

    async def _sampling_step(self, engine: Engine) -> None:
        if not self._sampling:
            if not (size := await self._ready(engine, self._to_sample, engine.rows_to_sample)):
                return
            self._sampling, self._to_sample[:size] = self._to_sample[:size], []
            self._steps = engine.sample([request for request, _ in self._sampling])
        try:
            finished = await _in_thread(lambda: next(self._steps))
        except MemoryError:
            unfinished = [job for job in self._sampling if not job[1].done()]
            if engine.shrink(len(unfinished)):
                self._to_sample[:0], self._sampling = unfinished, []
                return
            finished = dict.fromkeys(
                range(len(self._sampling)), RequestFailed("out of memory", "while sampling")
            )
        for row, value in finished.items():
            _settle(self._sampling[row][1], value)
        if all(result.done() for _, result in self._sampling):
            self._sampling, self._steps = [], iter(())


async def _in_thread(work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_THREAD, work)


def _settle(result: asyncio.Future[Any], value: Any) -> None:
    if result.done():
        return
    if isinstance(value, Exception):
        result.set_exception(value)
    else:
        result.set_result(value)
