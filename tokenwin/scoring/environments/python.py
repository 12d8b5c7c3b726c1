"""The built-in environment `python`: each block of Python is run, and answered with an `output` block."""

import re
import textwrap

from tokenwin.run.problem import Problem
from tokenwin.scoring.environments import sandbox
from tokenwin.scoring.environments.interface import Observation, Reply

_OPENINGS, _FENCE = ["```python\n", "```python3\n", "```py\n"], "```"
# A fence in the middle of a line may be in a string, and closes nothing.
_BLOCK = re.compile(r"```\w+\n(?P<code>.*?)^[ \t]*```", re.DOTALL | re.MULTILINE)
_SHOWN = 1000  # characters of output


class PythonTool:
    """It stops the model at the opening fence first, as the closing one looks like that of any block."""

    def __init__(self) -> None:
        self._block = ""  # the one that is being written

    @property
    def stop(self) -> list[str]:
        return [_FENCE] if self._block else _OPENINGS

    async def step(self, text: str) -> Reply:
        stops = [text.index(stop) for stop in self.stop if stop in text]
        if not stops:  # the model has ended its turn
            return None
        self._block = self._block + text if self._block else text[min(stops) :]
        if not (block := _BLOCK.match(self._block)):
            return ""
        self._block = ""
        code = textwrap.dedent(block["code"])
        outcome = await sandbox.run_when_free(code)
        gap = "" if text.endswith("\n") else "\n"
        shown = f"{gap}```output\n{_shortened(outcome.output.rstrip())}\n```\n"
        return Observation(shown, error=outcome.failed, call=block.group())


def factory(problem: Problem) -> PythonTool:
    return PythonTool()


def check() -> None:
    sandbox.check()


def _shortened(output: str) -> str:
    """In the middle, as an error or a result comes last."""
    if len(output) <= _SHOWN:
        return output
    half = _SHOWN // 2
    return f"{output[:half]}\n[... {len(output) - _SHOWN} characters left out ...]\n{output[-half:]}"
