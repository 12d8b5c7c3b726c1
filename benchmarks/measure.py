"""What the benchmarks share: the workload's files, timing a process, and the table of results."""

import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

# No heavy import here: a child's peak memory starts from that of its parent.
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENWIN = [sys.executable, "-m", "tokenwin"]
REPEATS = 3


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    stdout: str = ""


def data_folder() -> Path:
    folder = Path(os.environ.get("TOKENWIN_BENCHMARK_DIR") or Path(__file__).with_name(".data"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def workload() -> Path:
    """The folder of synthetic files (4 GB), written on first use."""
    folder = data_folder()
    if not (folder / "two-contexts.parquet").exists():
        subprocess.run([sys.executable, "-m", "benchmarks.workload", folder], check=True)
    return folder


def start(*command: object) -> "subprocess.Popen[str]":
    # With its bytecode cached, as in any installed copy.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, env=environment)


def peak_megabytes(process: "subprocess.Popen[str]", exit_code: int = 0) -> float:
    """Waits for the process, which must end with `exit_code`."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != exit_code:
        raise SystemExit(f"{process.args!r} ended with {process.returncode}")
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def cost_of(*command: object) -> Cost:
    started = time.perf_counter()
    process = start(*command)
    assert process.stdout
    stdout = process.stdout.read()
    megabytes = peak_megabytes(process)
    return Cost(time.perf_counter() - started, megabytes, stdout)


def typical(costs: Iterable[Cost]) -> Cost:
    """The median time and the highest memory."""
    costs = list(costs)
    return Cost(statistics.median(c.seconds for c in costs), max(c.megabytes for c in costs))


class Results:
    """Prints a Markdown table as the figures come in."""

    def __init__(self) -> None:
        print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
        print("| | Measured |\n|---|---|", flush=True)

    def ratio(self, what: str, value: float, yardstick: float, unit: str = "s") -> None:
        print(
            f"| {what} | {value / yardstick:.2f} x ({value:.4g} against {yardstick:.4g} {unit}) |", flush=True
        )

    def amount(self, what: str, value: float, unit: str) -> None:
        print(f"| {what} | {value:,.0f} {unit} |", flush=True)
