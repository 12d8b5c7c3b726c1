"""A pool of grading processes. Only a process can be stopped in the middle of 9^9^9^9."""

import asyncio
import contextlib
import json
import math
import os
import pickle
import signal
import sys
from asyncio.subprocess import PIPE, Process
from dataclasses import replace

import cloudpickle
import msgspec

from tokenwin.errors import InputError, TokenwinError, gist
from tokenwin.run.journal import Grade
from tokenwin.run.problem import Problem
from tokenwin.scoring.grading.reasons import Unknown
from tokenwin.scoring.options import Reward

# Not multiprocessing, which would run the user's script again in each worker.
_START = """
import sys
sys.path[:] = sys.argv[2:]
from tokenwin.scoring.grading.worker import serve
serve(int(sys.argv[1]))
"""


class Graders:
    """Processes start when there is work for them. `reward` replaces the built-in comparison."""

    def __init__(self, reward: Reward | None = None, seconds: float = 10) -> None:
        self._seconds = seconds
        self._has_reward = reward is not None
        try:
            self.pickled_reward = cloudpickle.dumps(reward)  # plain pickle cannot send a notebook's function
        except Exception as error:
            raise InputError(
                f"The reward function cannot be sent to a grading process ({gist(error)}). "
                "Put it in a module, and name it as module:function."
            ) from error
        self._slots = asyncio.Semaphore(max(1, min(8, (os.cpu_count() or 2) // 2)))
        self._idle: list[Process] = []
        self._started: list[Process] = []

    async def check(self) -> None:
        """Load the user's reward function now, so that a wrong name fails before any sampling."""
        if self._has_reward:
            self._idle.append(await self._start())

    async def grade(self, text: str, problem: Problem) -> Grade:
        """`text` is the whole response for a reward function, and else its extracted answer."""
        if not self._has_reward:  # a pickle would hold each image whole
            problem = replace(problem, images=[], image_columns={})
        async with self._slots:
            worker = self._idle.pop() if self._idle else await self._start()
            assert worker.stdin and worker.stdout
            worker.stdin.write(pickle.dumps((text, problem)))
            try:
                reply = await asyncio.wait_for(worker.stdout.readline(), self._seconds)
            except asyncio.TimeoutError:
                await self._stop(worker)
                return Grade(None, Unknown.TIMED_OUT.reason(f"after {self._seconds:g} s (--grade-timeout)"))
            if not reply:
                await self._stop(worker)
                return Grade(None, Unknown.FAILED.reason("its process ended"))
            self._idle.append(worker)
            return msgspec.json.decode(reply, type=Grade)

    async def close(self) -> None:
        for worker in list(self._started):
            await self._stop(worker)

    async def _start(self) -> Process:
        worker = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", _START, str(math.ceil(self._seconds)), *sys.path),
            stdin=PIPE,
            stdout=PIPE,
            limit=sys.maxsize // 2,  # a reply is one line, and its feedback may be long
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )
        self._started.append(worker)
        assert worker.stdin and worker.stdout
        worker.stdin.write(self.pickled_reward)
        if not (ready := await worker.stdout.readline()):
            raise TokenwinError("The grading process did not start. Its error is printed above, on stderr.")
        if refusal := json.loads(ready):
            raise InputError(refusal)
        return worker

    async def _stop(self, worker: Process) -> None:
        """With its children: a reward that runs code leaves some, and they hold the pipe open."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                worker.kill()
            else:
                os.killpg(worker.pid, signal.SIGKILL)
        await worker.communicate()
        self._started.remove(worker)
