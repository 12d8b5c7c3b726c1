"""The entry point, as a real process."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("command", [[], ["score"]])
def test_help_imports_nothing_heavy(command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tokenwin", *command, "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "Usage" in done.stdout
    assert "typer" in imported
    assert not imported & {"torch", "transformers", "pandas"}
