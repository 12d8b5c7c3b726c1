"""The names of the files in a logger's folder: one for each step and rank."""

import re
from typing import NamedTuple

SUPERSEDED = "superseded"  # the sub-folder for steps that a restart has taken back. They are not read
_NAME = re.compile(r"step-(\d+)\.rank-(\d+)\.(\d+)\.parquet")


class StepFile(NamedTuple):
    step: int
    rank: int
    started: int  # when its logger began, in milliseconds since 1970, which tells two attempts apart

    @classmethod
    def named(cls, name: str) -> "StepFile | None":
        match = _NAME.fullmatch(name)
        return cls(*map(int, match.groups())) if match else None

    @property
    def name(self) -> str:
        return f"step-{self.step:06}.rank-{self.rank}.{self.started}.parquet"
