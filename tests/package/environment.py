"""An empty virtual environment outside the checkout, and commands run in it as a user would."""

import os
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def run(*command, code=0, **options) -> subprocess.CompletedProcess:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=1200, **options)
    assert done.returncode == code, done.stdout + done.stderr
    return done


class Environment:
    def __init__(self, folder: Path, python: str | Path = sys.executable):
        self.folder = folder
        self.bin = folder / "venv" / "bin"
        run(python, "-m", "venv", "--without-pip", self.bin.parent)

    def install(self, *arguments) -> None:
        """With uv, which takes seconds where pip takes a minute."""
        run(sys.executable, "-m", "uv", "pip", "install", "--python", self.bin / "python", *arguments)

    def pip_install(self, *arguments) -> None:
        run(sys.executable, "-m", "pip", "--python", self.bin / "python", "install", *arguments)

    def run(self, program: str, *arguments, code=0) -> subprocess.CompletedProcess:
        return run(self.bin / program, *arguments, code=code, cwd=self.folder, env=self.variables())

    def variables(self) -> dict[str, str]:
        """Offline, with an empty Hugging Face cache, and with no way to import from the checkout."""
        ours = ("PYTHON", "PYTEST", "HF_", "TRANSFORMERS_", "TOKENWIN_")
        variables = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        return variables | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(self.folder / "hf")}

    def python(self, source: str, *arguments, code=0) -> subprocess.CompletedProcess:
        return self.run("python", "-c", source, *arguments, code=code)
