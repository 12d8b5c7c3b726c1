"""A pool of grading processes. Only a process can be stopped in the middle of 9^9^9^9."""

import asyncio
import contextlib
import json
import os
import sys
from asyncio.subprocess import PIPE, Process
from typing import Any

from tokenwin.errors import TokenwinError
from tokenwin.run.journal import Grade

SECONDS_PER_GRADE = 10

# Not multiprocessing, which would run the user's script again in each worker.
_START = """
import sys
sys.path[:] = sys.argv[2:]
from tokenwin.scoring.grader import serve
serve(int(sys.argv[1]))
"""


class Graders:
    """Processes start when there is work for them."""

    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(max(1, min(4, (os.cpu_count() or 2) // 2)))
        self._idle: list[Process] = []
        self._started: list[Process] = []

    async def grade(self, **task: Any) -> Grade:
        async with self._slots:
            worker = self._idle.pop() if self._idle else await self._start()
            assert worker.stdin and worker.stdout
            worker.stdin.write(json.dumps(task).encode() + b"\n")
            try:
                reply = await asyncio.wait_for(worker.stdout.readline(), SECONDS_PER_GRADE)
            except asyncio.TimeoutError:
                await _stop(worker)
                return Grade(None, f"grading timed out: after {SECONDS_PER_GRADE} s")
            if not reply:
                return Grade(None, "grader failed: its process ended")
            self._idle.append(worker)
            return Grade(*json.loads(reply))

    async def close(self) -> None:
        for worker in self._started:
            await _stop(worker)

    async def _start(self) -> Process:
        worker = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", _START, str(SECONDS_PER_GRADE), *sys.path),
            stdin=PIPE,
            stdout=PIPE,
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )
        self._started.append(worker)
        assert worker.stdout
        if not await worker.stdout.readline():
            raise TokenwinError("The grader did not start; its error is above. Reinstall math-verify.")
        return worker


async def _stop(worker: Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        worker.kill()
    await worker.communicate()
