"""Finds bubblewrap for the tests of the sandbox. CI installs it, and never skips them."""

import os
import shutil
import sys
from functools import cache
from pathlib import Path

import pytest
from filelock import FileLock

from tests.installing import attempt
from tokenwin.errors import InputError
from tokenwin.scoring.environments import sandbox


def need_sandbox() -> None:
    if why := _why_none():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(why)


@cache
def _why_none() -> str | None:
    attempts = _install() if os.environ.get("CI") == "true" else []
    try:
        sandbox.run("", sandbox.Bounds())
    except InputError as error:
        return "\n\n".join([str(error), *attempts])
    return None


def _install() -> list[str]:
    """Debian's package when root, else conda-forge's, into the virtual environment."""
    folder, installers = Path(sys.prefix) / "bubblewrap", []
    os.environ["PATH"] += f"{os.pathsep}{folder / 'bin'}"
    if shutil.which("apt-get") and os.geteuid() == 0:
        # The browser's tests may be installing too.
        patiently = ["apt-get", "--option", "DPkg::Lock::Timeout=300"]
        installers += [["apt-get", "update"], [*patiently, "install", "--yes", "bubblewrap"]]
    if shutil.which("micromamba"):
        installers.append(
            ["micromamba", "create", "-y", "-p", str(folder), "-c", "conda-forge", "bubblewrap"]
        )
    with FileLock(folder.with_suffix(".lock")):
        return [attempt(command) for command in installers if not shutil.which("bwrap")]
