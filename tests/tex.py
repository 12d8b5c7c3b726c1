"""Finds TeX, fonts and pdftotext for the tests of saved figures. CI installs them, and never skips."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from filelock import FileLock

from tests.installing import attempt

PACKAGES = "texlive-latex-recommended texlive-luatex lmodern fonts-wqy-microhei fonts-symbola poppler-utils"
INSTALL = f"apt-get install --yes --no-install-recommends {PACKAGES}"
# Each prints something if what it looks for is there.
_PROBES = (
    "kpsewhich xcolor.sty",
    "kpsewhich luaotfload.sty",
    "kpsewhich t1lmtt.fd",
    "fc-list :lang=zh",
    "fc-list Symbola",
    "pdftotext -listenc",
)


def need_tex() -> None:
    if why := _why_none():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(why)


@cache
def _why_none() -> str | None:
    attempts = _install() if os.environ.get("CI") == "true" else []
    if _is_there():
        return None
    return "\n\n".join([f"These tests need TeX, fonts and pdftotext. Install them: {INSTALL}", *attempts])


def _is_there() -> bool:
    commands = map(str.split, _PROBES)
    return all(shutil.which(c[0]) and subprocess.run(c, capture_output=True).stdout for c in commands)


def _install() -> list[str]:
    """Debian's packages, when root."""
    if not (shutil.which("apt-get") and os.geteuid() == 0):
        return []
    # Other tests may be installing too.
    installers = [["apt-get", "update"], [*INSTALL.split(), "--option", "DPkg::Lock::Timeout=300"]]
    with FileLock(Path(sys.prefix) / "tex.lock"):
        return [attempt(command) for command in installers if not _is_there()]
