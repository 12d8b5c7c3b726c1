"""Installs, starts and stops real SGLang servers on the CPU."""

import json
import os
import random
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from filelock import FileLock

SCRIPTS = Path(__file__).parent / "sglang_cpu"
START_TIMEOUT_S = 900  # the first start also compiles bytecode and downloads the model
STOP_TIMEOUT_S = 30


def installed_venv() -> Path:
    """SGLang's own environment, kept in the user's cache because it takes minutes to install."""
    venv = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tokenwin" / "sglang-cpu"
    venv.parent.mkdir(parents=True, exist_ok=True)
    requirements, stamp = SCRIPTS / "requirements.txt", venv / "installed-requirements.txt"
    wanted = requirements.read_text()
    with FileLock(f"{venv}.lock"):
        if not (venv / "bin" / "python").exists():
            _run(_python_3_11(), "-m", "venv", "--clear", venv)
        if not stamp.exists() or stamp.read_text() != wanted:
            install = (venv / "bin" / "python", "-m", "pip", "install", "--no-compile")
            _run(*install, "--no-deps", "-r", requirements)
            # Where pip picked a CUDA build of torch, it cannot be imported without its own dependencies.
            _run(*install, "torch")
            stamp.write_text(wanted)
    return venv


@contextmanager
def running_servers(count: int, scratch: Path, options: Sequence[str] = ()) -> Iterator[tuple[str, ...]]:
    """The URLs of healthy servers. Their logs and temporary files go in `scratch`."""
    environment = os.environ | {"V": str(installed_venv()), "TMPDIR": str(scratch)}
    with ExitStack() as cleanup:
        started = {}
        for port in free_ports(count):
            log = scratch / f"{port}.log"
            with log.open("wb") as output:
                process = subprocess.Popen(
                    ["bash", SCRIPTS / "serve.sh", str(port), *options],
                    env=environment,
                    stdout=output,
                    stderr=output,
                )
            cleanup.callback(_stop, process)
            started[f"http://127.0.0.1:{port}"] = process, log
        deadline = _deadline()
        for url, (process, log) in started.items():
            _wait_until(partial(_is_healthy, url), process, log, deadline)
        yield tuple(started)


@contextmanager
def running_router(workers: Sequence[str], scratch: Path) -> Iterator[str]:
    """The URL of a round-robin sglang-router. It and its metrics listen on loopback only."""
    port, metrics_port = free_ports(2)
    options = (
        f"--host 127.0.0.1 --port {port} --prometheus-host 127.0.0.1 --prometheus-port {metrics_port} "
        "--policy round_robin --worker-urls"
    )
    command = [installed_venv() / "bin" / "python", "-m", "sglang_router.launch_router", *options.split()]
    url, log = f"http://127.0.0.1:{port}", scratch / "router.log"
    with log.open("wb") as output:
        process = subprocess.Popen([*command, *workers], stdout=output, stderr=output)
    try:
        # It is healthy before it has found its workers.
        _wait_until(lambda: _healthy_workers(url) == len(workers), process, log, _deadline())
        yield url
    finally:
        _stop(process)


def _python_3_11() -> str:
    python = sys.executable if sys.version_info[:2] == (3, 11) else shutil.which("python3.11")
    if python is None:
        raise RuntimeError(
            "SGLang's pinned requirements need python3.11 on PATH. "
            "Install it, or set TOKENWIN_TEST_SERVERS to the URLs of two running servers."
        )
    return python


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise RuntimeError(f"`{' '.join(map(str, command))}` failed:\n{done.stdout[-4000:]}")


def free_ports(count: int) -> list[int]:
    """Below the ephemeral range, from which another socket could take one while SGLang starts."""
    ports: set[int] = set()
    while len(ports) < count:
        port = random.randrange(20000, 30000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        ports.add(port)
    return sorted(ports)


def _deadline() -> float:
    return time.monotonic() + START_TIMEOUT_S


def _wait_until(is_ready: Callable[[], bool], process: subprocess.Popen, log: Path, deadline: float) -> None:
    while not is_ready():
        if process.poll() is not None:
            problem = f"exited with code {process.returncode}"
        elif time.monotonic() > deadline:
            problem = f"was not healthy after {START_TIMEOUT_S} s"
        else:
            time.sleep(1)
            continue
        raise RuntimeError(f"SGLang {problem}. The end of {log}:\n{log.read_text(errors='replace')[-6000:]}")


def _is_healthy(url: str) -> bool:
    return _get(f"{url}/health") is not None


def _healthy_workers(url: str) -> int:
    return sum(
        worker["is_healthy"] for worker in json.loads(_get(f"{url}/workers") or "{}").get("workers", [])
    )


def _get(url: str) -> bytes | None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(url, timeout=30) as reply:
            return reply.read()
    except OSError:
        return None


def _stop(process: subprocess.Popen) -> None:
    """SGLang's workers end with their parent, even when it is killed."""
    process.terminate()
    try:
        process.wait(STOP_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
