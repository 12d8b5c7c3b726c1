"""Run the `tokenwin` command in this process, which spares each test the import of transformers."""

import os
import signal
import sys
from dataclasses import dataclass
from unittest import mock

import pytest

from tokenwin.cli.app import main


@dataclass(frozen=True)
class Finished:
    code: int
    stdout: str
    stderr: str


def run_command(capture, *arguments):
    """`capture` is pytest's capsys. An error that would show a traceback fails the test."""
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        with (
            mock.patch.object(sys, "argv", ["tokenwin", *map(str, arguments)]),
            mock.patch.dict(os.environ),
            pytest.raises(SystemExit) as ended,
        ):
            main()
    finally:
        signal.signal(signal.SIGTERM, on_terminate)
    return Finished(ended.value.code, *capture.readouterr())
