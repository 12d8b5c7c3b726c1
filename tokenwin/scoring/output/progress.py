"""Progress on stderr: a bar in a terminal, and a line now and then in a log or a notebook."""

import sys
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from tokenwin.flags import for_caller
from tokenwin.text.literal import literal

_SECONDS_BETWEEN_LINES = 15


def note(message: str) -> None:
    print(literal(for_caller(message)), file=sys.stderr, flush=True)


class ProgressReport:
    """Counts steps: a rollout's sampling, then each of its scores."""

    def __init__(self, samples: int, scores: int, listener: Callable[[str], None] | None = None) -> None:
        self._samples, self._scores, self._listener = samples, scores, listener
        self._sampled = self._scored = self._tokens = self._skipped = 0
        self._started = self._printed = time.monotonic()
        console = Console(stderr=True, force_jupyter=False)
        self._bar = (
            Progress(BarColumn(20), TextColumn("{task.description}"), console=console, redirect_stdout=False)
            if console.is_terminal and sys.stderr.isatty()  # Jupyter forces colour, but keeps every frame
            else None
        )
        if self._bar:
            self._task = self._bar.add_task(self._status(), total=self._samples + self._scores)

    def __enter__(self) -> "ProgressReport":
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: Any) -> None:
        if self._bar:
            self._bar.stop()
        else:
            note(self._status())

    def expect(self, samples: int | None) -> None:
        """None says that no more will come."""
        self._samples = self._sampled if samples is None else samples
        if self._bar:
            self._bar.update(self._task, total=self._samples + self._scores, description=self._status())

    def advance(self, *, sampled: int = 0, scored: int = 0, tokens: int = 0) -> None:
        """Steps with no tokens were done before, or failed, and say nothing about the pace."""
        self._sampled += sampled
        self._scored += scored
        self._tokens += tokens
        self._skipped += 0 if tokens else sampled + scored
        if self._listener:
            self._listener(self._status())
        if self._bar:
            self._bar.update(self._task, completed=self._sampled + self._scored, description=self._status())
        elif time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES:
            self._printed = time.monotonic()
            note(self._status())

    def _status(self) -> str:
        seconds, done = time.monotonic() - self._started, self._sampled + self._scored
        status = f"sampled {self._sampled}/{self._samples}"
        status += f", scored {self._scored}/{self._scores}" if self._scores else ""
        if done == self._skipped:
            return status
        left = (self._samples + self._scores - done) * seconds / (done - self._skipped)
        clock = (
            f"{timedelta(seconds=round(left))} left" if left else f"took {timedelta(seconds=round(seconds))}"
        )
        return f"{status}, {self._tokens / seconds:,.0f} tokens/s, {clock}"
