"""Find the steps at which training broke down, as `report` does, for the explorer to mark on its curves."""

import threading
import time
from dataclasses import replace

import msgspec

from tokenwin.errors import TokenwinError
from tokenwin.run.run import Run
from tokenwin.run.signal import PLAIN

_REST = 20  # times as long as a search took. It goes through every step, so it must not follow each new one


class Mark(msgspec.Struct):
    curve: str
    teacher: str | None
    context: str | None
    step: int
    says: str
    text: str  # the report's sentences


class Marks(msgspec.Struct):
    marks: list[Mark]
    current: bool  # or else the run has grown since, and the page should ask again


class Breakdowns:
    def __init__(self) -> None:
        self._marks: list[Mark] = []
        self._searched: Run | None = None
        self._rests_until = 0.0
        self._lock = threading.Lock()

    def of(self, run: Run) -> Marks:
        with self._lock:
            if run is not self._searched and (began := time.monotonic()) >= self._rests_until:
                try:
                    self._marks = _marks(run)
                except TokenwinError:  # a file has gone or is damaged, which the curves report
                    self._marks = []
                self._searched, ended = run, time.monotonic()
                self._rests_until = ended + _REST * (ended - began)
            return Marks(self._marks, run is self._searched)


def _marks(run: Run) -> list[Mark]:
    from tokenwin.analysis.training.changes import Training

    # Under a loss, a control or a window, the search would read every token of the run.
    training = Training.of(Run(replace(run.contents, signal=PLAIN, windows=())))
    return [
        Mark(change.kind.curve, *change.pair, change.step, change.kind.says, change.text)
        for change in (training.changes if training else ())
    ]
