"""The entry point, as a real process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.in_process import run_command

HEAVY = {"aiohttp", "huggingface_hub", "jinja2", "numpy", "pandas", "plotly", "pyarrow", "scipy"}
HEAVY |= {"rich.markdown", "tokenizers", "torch", "transformers"}

# What bash does when Tab is pressed after the words in "$@".
PRESS_TAB = """
eval "$(tokenwin --show-completion)"
read -r _ _ _ _ function _ < <(complete -p tokenwin)
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
"$function" tokenwin
echo "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize("command", [[], ["score"], ["plot"]])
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
    assert not imported & HEAVY


@pytest.mark.parametrize("command", ["score", "plot", "report", "show"])
def test_help_breaks_no_name_at_its_hyphen(capsys, monkeypatch, command):
    for columns in range(70, 110, 3):
        monkeypatch.setenv("COLUMNS", str(columns))
        options = run_command(capsys, command, "--help").stdout.partition(":\n  -")[2]
        assert options and "-\n" not in options and "\u2011" not in options


def test_help_keeps_the_flags_under_their_headings(capsys):
    assert "\nModels:\n  --student MODEL " in run_command(capsys, "score", "--help").stdout
    plot_help = run_command(capsys, "plot", "--help").stdout
    assert "\nArguments:\n  RUN " in plot_help
    assert "[[RUN]]" not in plot_help


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("tokenwin co", {"compare", "convert"}),
        ("tokenwin score --dry", {"--dry-run"}),
        ("tokenwin plot run.parquet --show", {"--show-first-k-tokens", "--show-last-k-tokens"}),
        ("tokenwin plot ru", set()),  # which leaves bash to offer files
    ],
)
def test_bash_completes_commands_and_flags(typed, offered):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-c", PRESS_TAB, "bash", *typed.split()],
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        check=True,
    )
    assert (set(done.stdout.split()), done.stderr) == (offered, "")
