"""Finds a Chromium for the tests of the page, and installs one if there is none."""

import os
import shutil
import sys
from pathlib import Path

from playwright.sync_api import Playwright

from tests.installing import attempt

NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")


def find_chromium(playwright: Playwright) -> str:
    """Chromium from PATH, else Playwright's own, else Debian's package when root."""
    own = Path(playwright.chromium.executable_path)
    installers = [[sys.executable, "-m", "playwright", "install", "--no-shell", "chromium"]]
    if shutil.which("apt-get") and os.geteuid() == 0:
        installers += [
            ["apt-get", "update"],
            ["apt-get", "install", "--yes", "--no-install-recommends", "chromium", "fonts-dejavu-core"],
        ]
    attempts = []
    while not (found := _on_path() or (own.exists() and str(own))):
        if not installers:
            raise RuntimeError(
                "The browser tests need Chromium, and none could be installed. Put `chromium` on PATH, or "
                "run `.venv/bin/playwright install chromium`. Tried:\n\n" + "\n\n".join(attempts)
            )
        attempts.append(attempt(installers.pop(0)))
    return found


def _on_path() -> str | None:
    return next(filter(None, map(shutil.which, NAMES)), None)
