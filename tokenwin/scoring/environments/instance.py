"""One environment, from its making to its closing: timed, and with all that it returns checked."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import asynccontextmanager, nullcontext
from copy import deepcopy
from dataclasses import replace
from typing import Any

from tokenwin.backends.protocol import RequestFailed
from tokenwin.errors import Failure, InputError, TokenwinError, gist
from tokenwin.run.journal import Grade
from tokenwin.run.problem import Problem
from tokenwin.scoring.environments.calling import Caller, error_text
from tokenwin.scoring.environments.clock import Clock, OutOfTime
from tokenwin.scoring.environments.interface import NO_IMAGES, Factory, Observation, holds_image
from tokenwin.scoring.environments.places import Waiting
from tokenwin.scoring.grading.reasons import Unknown, is_gap
from tokenwin.scoring.grading.worker import as_grade

FAILED = "environment failed"
_CLOSING_SECONDS = 30


class Raised(Exception):
    """`step` raised an exception, whose text the model is to see."""


class Instance:
    def __init__(self, seconds: float, waiting: Waiting) -> None:
        self._seconds, self._clock, self._waiting = seconds, Clock(seconds), waiting
        self._caller = Caller()
        self.environment: Any = None

    @classmethod
    @asynccontextmanager
    async def made(
        cls, factory: Factory, problem: Problem, seconds: float, waiting: Waiting = nullcontext
    ) -> AsyncIterator["Instance"]:
        self = cls(seconds, waiting)
        # A copy, so that what one episode does to its problem reaches no other.
        own = replace(problem, messages=deepcopy(problem.messages), metadata=deepcopy(problem.metadata))
        making = asyncio.ensure_future(self._caller.call(factory, own))
        try:
            try:
                self.environment = await self._timed(asyncio.shield(making))
            except TokenwinError:
                raise
            except OutOfTime:
                raise RequestFailed(FAILED, f"creating it took more than {seconds:g} s") from None
            except Exception as error:
                raise RequestFailed(FAILED, f"creating it raised {_named(error)}") from error
            if not callable(getattr(self.environment, "step", None)):
                raise InputError(
                    f"The function that makes the environment returned {self.environment!r:.80}, which has "
                    "no `step` method. To use functions as tools, give a list of them, or the name of their "
                    "file alone."
                )
            yield self
        finally:
            with waiting():
                await _despite_cancelling(self._close(making))

    @property
    def stop(self) -> tuple[str, ...]:
        stop = getattr(self.environment, "stop", None) or ()
        stop = [stop] if isinstance(stop, str) else stop
        if not (
            isinstance(stop, list | tuple | set) and all(text and isinstance(text, str) for text in stop)
        ):
            raise InputError(f"An environment's `stop` must be a list of strings, not {stop!r:.80}.")
        return tuple(sorted(stop))

    @property
    def tools(self) -> list[Any] | None:
        tools = getattr(self.environment, "tools", None) or []
        if not (isinstance(tools, list | tuple) and all(isinstance(tool, Mapping) for tool in tools)):
            raise InputError(f"An environment's `tools` must be a list of JSON schemas, not {tools!r:.80}.")
        return list(tools) or None

    async def step(self, text: str) -> Observation | None:
        try:
            reply = await self._timed(self._caller.call(self.environment.step, text))
        except (OutOfTime, TokenwinError):
            raise
        except Exception as error:
            raise Raised(error_text(error)) from error
        if reply is None:
            return None
        observation = reply if isinstance(reply, Observation) else Observation(reply)
        content = observation.content
        if holds_image(content):
            raise InputError(f"The environment's `step` returned an image. {NO_IMAGES}")
        if not (isinstance(content, str) or (isinstance(content, list) and all(map(_is_message, content)))):
            raise InputError(
                f"The environment's `step` returned {content!r:.80}. It must return None, text, or a list of "
                "messages that each have text as their `role` and `content`."
            )
        return observation

    async def grade(self) -> Grade | None:
        """None if the environment has no `reward`."""
        if not callable(reward := getattr(self.environment, "reward", None)):
            return None
        if self._clock.has_run_out:  # it may be in the middle of a step
            return Grade(None, Unknown.NOT_GIVEN.reason("it ran out of time"))
        self._clock = Clock(self._seconds)
        try:
            grade = as_grade(await self._timed(self._caller.call(reward)))
        except OutOfTime:
            raise RequestFailed(FAILED, f"`reward` took more than {self._seconds:g} s") from None
        except Exception as error:
            raise RequestFailed(FAILED, f"`reward` raised {_named(error)}") from error
        if is_gap(grade.reason):
            raise RequestFailed(FAILED, f"`reward` failed: {Failure.stored_as(grade.reason or '').detail}")
        grade.reason = None if grade.reward is not None else Unknown.NOT_GIVEN.reason()
        return grade

    async def _timed(self, work: Awaitable[Any]) -> Any:
        with self._waiting():
            return await self._clock.timed(work)

    async def _close(self, making: Awaitable[Any]) -> None:
        try:
            await asyncio.sleep(0)  # a cancelled step lets go of its thread first
            if callable(close := getattr(await making, "close", None)):
                await self._caller.call(close)
        except Exception:  # the episode's result stands, or its failure has been told
            return
        finally:
            self._caller.release()


async def _despite_cancelling(work: Awaitable[None]) -> None:
    """An interrupted run cancels each of its tasks more than once."""
    task, deadline, cancelled = asyncio.ensure_future(work), time.monotonic() + _CLOSING_SECONDS, None
    while not task.done() and (left := deadline - time.monotonic()) > 0:
        try:
            await asyncio.wait([task], timeout=left)
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(value.get(key), str) for key in ("role", "content"))


def _named(error: Exception) -> str:
    return f"{type(error).__name__}: {gist(error)}".encode(errors="replace").decode()
