"""Run model-written Python under bubblewrap. Nothing here can run it unconfined."""

import asyncio
import importlib.util
import os
import platform
import selectors
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO

from tokenwin.errors import InputError
from tokenwin.scoring.environments.clock import not_counted
from tokenwin.scoring.environments.system_calls import MACHINES, seccomp_filter

PACKAGES = ("numpy", "scipy", "sympy", "mpmath")
INSTALL = "`apt-get install bubblewrap`, or without root `conda install -c conda-forge bubblewrap`"
_SYSTEM_LIBRARIES = ("/usr/lib", "/usr/lib64", "/lib", "/lib64")
_MOST_AT_ONCE = 16
_WAITING = 3  # code that sleeps, or shares its core, may take this many times its seconds of CPU
_MEGABYTE = 1 << 20


@dataclass(frozen=True)
class Bounds:
    seconds: int = 10  # of CPU, so that a busy machine seldom changes the outcome
    memory_mb: int = 1024
    disk_mb: int = 64
    output_bytes: int = 1 << 16


@dataclass(frozen=True)
class Outcome:
    output: str  # what it printed, then its error or the limit that it met
    failed: bool


class CannotConfine(InputError):
    def __init__(self, why: str) -> None:
        super().__init__(f"The python environment runs the model's code only in a sandbox. {why}")


def check() -> None:
    """Raises unless a sandbox starts here, and can import what a model expects."""
    outcome = run(f"import {', '.join(PACKAGES)}", Bounds(seconds=60))
    if outcome.failed:
        raise CannotConfine(
            f"The sandbox cannot import its packages ({_last_line(outcome.output)}). Install "
            f"{', '.join(PACKAGES)} from wheels or conda-forge, into the same Python as tokenwin."
        )


async def run_when_free(code: str) -> Outcome:
    """`run`, once a core is free. The wait counts towards neither the code's time nor the episode's."""
    started: Future[None] = Future()

    def work() -> Outcome:
        if started.set_running_or_notify_cancel():
            started.set_result(None)
        return run(code, Bounds())

    outcome = asyncio.wrap_future(_workers().submit(work))
    try:
        with not_counted():
            await asyncio.wrap_future(started)
        return await outcome
    finally:
        outcome.cancel()


def run(code: str, bounds: Bounds) -> Outcome:
    bwrap = _bubblewrap()
    with (
        _holding(seccomp_filter(platform.machine())) as rules,
        _holding(code.encode(errors="replace")) as text,
    ):
        command = [bwrap, "--seccomp", str(rules.fileno()), *_confinement(bounds), *_python(bounds)]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, stdin=text, stdout=pipe, stderr=pipe, env={}, pass_fds=[rules.fileno()]
        ) as process:
            try:
                return _outcome(process, bounds)
            finally:
                process.kill()  # and with it the sandbox, by --die-with-parent


def _outcome(process: "subprocess.Popen[bytes]", bounds: Bounds) -> Outcome:
    assert process.stdout and process.stderr
    deadline, printed = time.monotonic() + _WAITING * bounds.seconds, bytearray()
    too_slow = f"TimeoutError: the code ran for more than {bounds.seconds} s"

    def stopped(why: str) -> Outcome:
        text = printed[: bounds.output_bytes].decode(errors="replace").rstrip("\n")
        return Outcome(f"{text}\n{why}".lstrip("\n"), failed=True)

    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while True:
            if (left := deadline - time.monotonic()) <= 0 or not selector.select(left):
                return stopped(too_slow)
            if not (more := os.read(process.stdout.fileno(), 1 << 16)):
                break  # bwrap holds the pipe until it ends, whatever the code closes
            printed += more
            if len(printed) > bounds.output_bytes:
                return stopped(f"RuntimeError: the code printed more than {bounds.output_bytes} bytes")
    status = process.wait()
    if status and (complaint := process.stderr.read().decode(errors="replace").strip()):
        raise CannotConfine(_why_it_failed(_last_line(complaint)))
    if status == 128 + signal.SIGXCPU:
        return stopped(too_slow)
    if status and (status > 128 or not printed):
        return stopped(f"RuntimeError: Python ended with status {status}")
    return Outcome(printed.decode(errors="replace"), failed=status != 0)


def _bubblewrap() -> str:
    if sys.platform != "linux" or platform.machine() not in MACHINES:
        raise CannotConfine(f"The sandbox needs Linux on {' or '.join(MACHINES)}.")
    # Also beside Python, for a conda environment that is used without being activated.
    found = shutil.which("bwrap") or shutil.which("bwrap", path=os.path.join(sys.base_prefix, "bin"))
    if not found:
        raise CannotConfine(
            f"The sandbox needs bubblewrap, but `bwrap` is not on PATH. Install it with {INSTALL}."
        )
    return found


def _why_it_failed(complaint: str) -> str:
    if "Unknown option" in complaint:
        advice = "This version is too old. Get a newer one with `conda install -c conda-forge bubblewrap`."
    elif any(sign in complaint for sign in ("namespace", "uid map", "not permitted", "Permission denied")):
        advice = (
            "It needs user namespaces, which many containers and Ubuntu's AppArmor rules forbid. Ask for "
            "them to be allowed, or run tokenwin on a machine that allows them. The models' servers can "
            "stay where they are."
        )
    else:
        advice = "Use a Python that starts without LD_LIBRARY_PATH, such as the system's or conda-forge's."
    return f"Bubblewrap could not start the sandbox ({complaint}). {advice}"


def _confinement(bounds: Bounds) -> list[str]:
    """There is no /proc or /dev, and only /tmp can be written."""
    return [
        *("--unshare-all", "--unshare-user", "--uid", "65534", "--gid", "65534", "--hostname", "sandbox"),
        *("--die-with-parent", "--new-session", "--cap-drop", "ALL"),
        *("--size", str(bounds.disk_mb * _MEGABYTE), "--tmpfs", "/tmp", "--chdir", "/tmp"),
        *_mounts(),
        *("--remount-ro", "/"),
        *(word for variable in _variables().items() for word in ("--setenv", *variable)),
    ]


@cache
def _mounts() -> list[str]:
    """Never a whole prefix or site-packages: either may be, or hold, the user's own project."""
    own, standard = Path(sys.base_prefix).resolve(), _standard_library()
    folders = [
        *map(Path, _SYSTEM_LIBRARIES),
        *([own / "lib"] if (own / "conda-meta").is_dir() else []),
        standard,
    ]
    # Python may have been built into a home folder, whose lib holds other things too.
    others = [path for path in dict.fromkeys([own / "lib", Path("/usr/local/lib")]) if path not in folders]
    libraries = [*folders, *(found for path in others for found in path.glob("*.so*"))]
    installed = [found for path in folders for found in path.glob("python*/*-packages")]
    installed += standard.glob("*-packages")
    hidden = list(
        dict.fromkeys(str(path) for path in installed if not (path.is_symlink() or path.parent.is_symlink()))
    )
    # Wheels keep their shared libraries in a folder beside the package.
    packages = [path for package in _packages() for path in (package, package.with_suffix(".libs"))]

    def shown(paths: list[Path]) -> list[str]:
        return [word for path in paths for word in ("--ro-bind-try", str(path), str(path))]

    return [
        *shown([*libraries, _interpreter()]),
        *(word for path in hidden for word in ("--tmpfs", path)),
        *shown(packages),
        *(word for path in hidden for word in ("--remount-ro", path)),
        # The loader's index, and the links through which Debian reaches its BLAS.
        *shown([Path("/etc/ld.so.cache"), Path("/etc/alternatives")]),
    ]


@cache
def _packages() -> list[Path]:
    """Each one's own folder, so that an editable install shows nothing of the checkout around it."""
    specs = filter(None, map(importlib.util.find_spec, PACKAGES))
    return [Path(spec.origin).parent.resolve() for spec in specs if spec.origin]


def _variables() -> dict[str, str]:
    own = Path(sys.base_prefix).resolve()
    return {
        "HOME": "/tmp",
        "PYTHONHOME": str(own),
        "PYTHONPATH": os.pathsep.join(dict.fromkeys(str(package.parent) for package in _packages())),
        "PYTHONHASHSEED": "0",  # so that a set prints alike when a branch replays the call
        # Without /proc, the loader cannot tell where Python is.
        "LD_ORIGIN_PATH": str(_interpreter().parent),
        "LD_LIBRARY_PATH": str(own / "lib"),
        # Threads and their arenas would use up the address space on a machine with many cores.
        **dict.fromkeys(
            ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "MALLOC_ARENA_MAX"], "1"
        ),
    }


def _python(bounds: Bounds) -> list[str]:
    """-S keeps .pth files from running."""
    start = Path(__file__).with_name("inside.py").read_text(encoding="utf-8")
    limits = (bounds.seconds, bounds.memory_mb * _MEGABYTE)
    return [str(_interpreter()), "-S", "-B", "-u", "-X", "utf8", "-c", start, *map(str, limits)]


def _interpreter() -> Path:
    return Path(sys.executable).resolve()


def _standard_library() -> Path:
    return Path(sysconfig.get_path("stdlib")).resolve()


def _holding(data: bytes) -> IO[bytes]:
    """Opened only for reading, or the code could fill the real disk through it."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        return open(file.name, "rb")


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


@cache
def _workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_AT_ONCE), "tokenwin-sandbox")
