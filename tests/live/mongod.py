"""Finds or installs a real MongoDB server, and runs it on loopback."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pymongo
from filelock import FileLock

from tests.live.servers import _run, _stop, free_ports

FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tokenwin" / "mongodb"
INSTALL = (
    "micromamba",
    "create",
    "-y",
    "-p",
    str(FOLDER),
    "--override-channels",
    "-c",
    "conda-forge",
    "mongodb",
)
ABSENT = f"There is no mongod. Put one on PATH, or run: {' '.join(INSTALL)}"
START_TIMEOUT_S = 120


def find_mongod() -> str | None:
    """In CI it is never None: it is installed, into the user's cache."""
    if found := shutil.which("mongod"):
        return found
    program = FOLDER / "bin" / "mongod"
    FOLDER.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{FOLDER}.lock"):
        if not program.exists() and os.environ.get("CI") == "true":
            if not shutil.which("micromamba"):
                raise RuntimeError(f"CI needs mongod or micromamba on PATH. {ABSENT}")
            shutil.rmtree(FOLDER, ignore_errors=True)  # what an interrupted install left
            _run(*INSTALL)
            return str(program)
    return str(program) if program.exists() else None


@contextmanager
def running_mongod(program: str, scratch: Path, *options: str, cache_gb: float = 0.25) -> Iterator[int]:
    """Its port."""
    (port,), log = free_ports(1), scratch / "mongod.log"
    (scratch / "db").mkdir()
    usual = f"--bind_ip 127.0.0.1 --port {port} --nounixsocket --wiredTigerCacheSizeGB {cache_gb}".split()
    with log.open("wb") as output:
        command = [program, "--dbpath", scratch / "db", *usual, *options]
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + START_TIMEOUT_S
        while not _answers(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"mongod did not start:\n{log.read_text(errors='replace')[-4000:]}")
        yield port
    finally:
        _stop(process)


def _answers(port: int) -> bool:
    try:
        with pymongo.MongoClient("127.0.0.1", port, serverSelectionTimeoutMS=500) as client:
            return bool(client.admin.command("ping"))
    except pymongo.errors.ConnectionFailure:
        return False
