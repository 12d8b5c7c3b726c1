"""Runs the installers of the programs that tests need."""

import os
import subprocess

INSTALL_TIMEOUT_S = 600


def attempt(command: list[str]) -> str:
    """Run an installer and say how it went."""
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=INSTALL_TIMEOUT_S
        )
        outcome = (done.stdout + done.stderr)[-1000:]
    except subprocess.TimeoutExpired:
        outcome = f"Timed out after {INSTALL_TIMEOUT_S} s."
    return f"$ {' '.join(command)}\n{outcome}"
