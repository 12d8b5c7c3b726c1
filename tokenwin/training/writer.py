"""The logger's background thread, which turns responses into rollouts and saves them."""

import io
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from tokenwin.inputs.arrays.batch import Response
from tokenwin.inputs.arrays.rollouts import Settings, rollouts_of
from tokenwin.run import parquet
from tokenwin.training.folder import Folder

QUEUE_BYTES = 512 << 20
_PAUSE = 5  # seconds, for which a step that is already saved waits for more of its micro-batches


@dataclass
class Job:
    step: int
    settings: Settings
    responses: list[Response] = field(default_factory=list)
    starts_attempt: bool = False

    @property
    def n_bytes(self) -> int:
        return sum(response.n_bytes for response in self.responses)


class LateError(NamedTuple):
    """An error on the background thread, which the logger reports at its next call."""

    error: Exception
    step: int


class Writer:
    """Its thread runs only while there is work, and is no daemon, so Python waits for it before it exits."""

    def __init__(self, folder: Folder, on_error: Callable[[LateError], None]) -> None:
        self._folder, self._on_error = folder, on_error
        self._changed = threading.Condition()
        self._queue: deque[Job] = deque()
        self._queued_bytes = 0
        self._is_running = self._expects_more = False
        self._saved: Job | None = None  # the latest step, which a further micro-batch would add to

    @property
    def is_full(self) -> bool:
        return self._queued_bytes >= QUEUE_BYTES

    def put(self, job: Job) -> None:
        with self._changed:
            last = self._queue[-1] if self._queue else None
            self._queued_bytes += job.n_bytes
            if last and last.step == job.step and not job.starts_attempt:
                last.responses += job.responses
                last.settings = job.settings  # `add` may have brought the tokenizer
            else:
                self._queue.append(job)
            self._expects_more = True
            if not self._is_running:
                threading.Thread(target=self._work, name="tokenwin-logger", daemon=False).start()
                self._is_running = True
            self._changed.notify_all()

    def end_step(self) -> None:
        with self._changed:
            self._expects_more = False
            self._changed.notify_all()

    def wait(self) -> None:
        with self._changed:
            self.end_step()
            self._changed.wait_for(lambda: not self._is_running)

    def _work(self) -> None:
        while job := self._next():
            n_bytes = job.n_bytes
            try:
                self._do(job)
            except Exception as error:
                self._on_error(LateError(error, job.step))
            with self._changed:
                self._queued_bytes -= n_bytes

    def _next(self) -> Job | None:
        with self._changed:
            if self._queue and self._adds_to_saved(self._queue[0]):  # each saving rewrites the step's file
                self._changed.wait_for(lambda: len(self._queue) > 1 or not self._expects_more, _PAUSE)
            if self._queue:
                return self._queue.popleft()
            self._is_running = False
            self._changed.notify_all()
            return None

    def _adds_to_saved(self, job: Job) -> bool:
        return self._saved is not None and self._saved.step == job.step and not job.starts_attempt

    def _do(self, job: Job) -> None:
        earlier = self._saved.responses if self._saved and self._adds_to_saved(job) else []
        if job.starts_attempt:
            self._saved = None
            self._folder.start_at(job.step)
        if job.responses:
            responses = [*earlier, *job.responses]
            records, file = rollouts_of(responses, job.settings, job.step), io.BytesIO()
            self._saved = Job(job.step, job.settings, responses)
            parquet.write_here(records, file)
            self._folder.write(job.step, file.getvalue())
