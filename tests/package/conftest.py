"""The three installs under test. Each is made once, when a test first asks for it."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import pytest

from tests.package.environment import CHECKOUT, Environment, run


@pytest.fixture(scope="session")
def wheel(tmp_path_factory) -> Path:
    """`build` makes the sdist, and the wheel from that."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--installer", "uv", "--outdir", folder, CHECKOUT, cwd=folder)
    (path,) = folder.glob("*.whl")
    return path


@pytest.fixture(scope="session")
def newest(tmp_path_factory, wheel) -> Environment:
    environment = Environment(tmp_path_factory.mktemp("newest"))
    environment.install(wheel)
    return environment


@pytest.fixture(scope="session")
def from_git(tmp_path_factory) -> Environment:
    """Holds the last commit, not the working tree."""
    environment = Environment(tmp_path_factory.mktemp("from_git"))
    environment.pip_install("--no-compile", f"git+{CHECKOUT.as_uri()}")
    return environment


@pytest.fixture(scope="session")
def oldest(tmp_path_factory, wheel) -> Environment:
    environment = Environment(tmp_path_factory.mktemp("oldest"), oldest_python())
    environment.install(wheel, *lower_bounds(wheel))
    return environment


def lower_bounds(wheel: Path) -> list[str]:
    (distribution,) = distributions(path=[str(wheel)])
    pins = []
    for line in distribution.requires:
        if "extra ==" not in line:
            requirement, semicolon, marker = line.partition(";")
            assert ">=" in requirement, f"{line} declares no lower bound"
            pins.append(requirement.replace(">=", "==") + semicolon + marker)
    return pins


def oldest_python() -> str | Path:
    """Python 3.10, or else this one. A pyenv shim may be on PATH and yet refuse to run."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    for python in (shutil.which("python3.10"), *pyenv.glob("versions/3.10.*/bin/python")):
        if python and subprocess.run([python, "--version"], capture_output=True).returncode == 0:
            return python
    return sys.executable
