"""Opening and following a synthetic log of 1,000 training steps: `python -m benchmarks.steps`."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.measure import TOKENWIN, Results, cost_of, data_folder, peak_megabytes, start

SHORT, TENTH, LONG, ADDED = 10, 100, 1000, 21
_QUIET_SECONDS = 2.5  # after a change, the folder is listed at each look for this long


def step_files() -> list[Path]:
    folder = data_folder() / "steps"
    if len(list(folder.glob("*.parquet"))) < LONG + ADDED:
        subprocess.run(
            [sys.executable, "-m", "benchmarks.steps_workload", folder, str(LONG + ADDED)], check=True
        )
    return sorted(folder.glob("*.parquet"))


def linked(files: list[Path], folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    for file in files:
        os.link(file, folder / file.name)
    return folder


class Page:
    """Starts `plot --follow`, and asks it what the page asks."""

    def __init__(self, folder: Path) -> None:
        started, self.folder = time.perf_counter(), folder
        self.server = start(*TOKENWIN, "plot", "--serve", "--follow", folder)
        assert self.server.stdout
        self._url = self.server.stdout.readline().strip()
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self._opener.open(self._url).read()
        self.seconds_to_page = time.perf_counter() - started
        self._serial, self._shown = 0, self._latest()
        self._catch_up()
        self.seconds_to_curves = time.perf_counter() - started

    def time_new_step(self, file: Path, step: int) -> float:
        """Its points on the curves, then its list of rollouts and its heatmap."""
        linked([file], self.folder)
        started = time.perf_counter()
        self._catch_up()
        self._shown = self._latest()
        seconds = time.perf_counter() - started
        if self._shown["step"] != step:
            raise SystemExit(f"Step {step} did not reach the page.")
        return seconds

    def time_no_news(self) -> float:
        started = time.perf_counter()
        self._catch_up()
        return time.perf_counter() - started

    def _latest(self) -> Any:
        return self._ask({"type": "opening"})["manifest"]["timeline"]["shown"]

    def _catch_up(self) -> None:
        while True:
            news = self._ask({"type": "news", "since": self._serial, "shown": self._shown})
            self._serial = news["serial"]
            if news["trouble"]:
                raise SystemExit(news["trouble"])
            if not news["pending"]:
                return

    def _ask(self, question: dict[str, Any]) -> Any:
        reply = self._opener.open(self._url.replace("/?", "/ask?"), json.dumps(question).encode()).read()
        data = zlib.decompress(reply)
        return json.loads(data[4 : 4 + int.from_bytes(data[:4], "little")])


def following(files: list[Path], folder: Path, results: Results) -> None:
    with ExitStack() as stack:
        pages = {}
        for n in (SHORT, TENTH, LONG):
            pages[n] = Page(linked(files[:n], folder / f"follow-{n}"))
            stack.callback(pages[n].server.terminate)
        new, idle = ({n: list[float]() for n in (SHORT, LONG)} for _ in range(2))
        for i in range(ADDED):  # by turns, so that both meet the same load
            for n, times in new.items():
                times.append(pages[n].time_new_step(files[n + i], n + i))
        time.sleep(_QUIET_SECONDS)
        for _ in range(50):
            for n, times in idle.items():
                times.append(pages[n].time_no_news())
    megabytes = {n: peak_megabytes(page.server, exit_code=128 + 15) for n, page in pages.items()}
    long, tenth = pages[LONG], pages[TENTH]
    results.ratio("the page of 1,000 steps, to 100", long.seconds_to_page, tenth.seconds_to_page)
    results.ratio("and all its curves, likewise", long.seconds_to_curves, tenth.seconds_to_curves)
    results.amount("the server's memory, to the end", megabytes[LONG], "MB")
    ms = {n: [1000 * statistics.median(times[n]) for times in (new, idle)] for n in (SHORT, LONG)}
    results.ratio("a new step at step 1,000, to one at step 10", ms[LONG][0], ms[SHORT][0], "ms")
    results.ratio("a look with no news at step 1,000, to a new step", ms[LONG][1], ms[LONG][0], "ms")


def reporting(files: list[Path], folder: Path, results: Results) -> None:
    tenth, long = (
        cost_of(*TOKENWIN, "report", linked(files[:n], folder / f"report-{n}")) for n in (TENTH, LONG)
    )
    results.ratio("`report` on 1,000 steps, to 100", long.seconds, tenth.seconds)
    results.amount("its memory", long.megabytes, "MB")


def main() -> None:
    files, results = step_files(), Results()
    with tempfile.TemporaryDirectory(dir=data_folder()) as folder:
        following(files, Path(folder), results)
        reporting(files, Path(folder), results)


if __name__ == "__main__":
    main()
