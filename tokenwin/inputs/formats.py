"""The rollout files of other tools. A new one is a module with these two functions, and an entry here."""

import os
from pathlib import Path
from typing import Protocol

from tokenwin import files
from tokenwin.inputs import eval_jsonl
from tokenwin.run.records import Rollout


class Format(Protocol):
    def recognises(self, first_row: bytes) -> bool:
        """The row is not parsed, so that `read` can name it if it is broken."""

    def read(self, path: Path, tokenizer: files.PathLike | None) -> list[Rollout]: ...


FORMATS: tuple[Format, ...] = (eval_jsonl,)


def recognise(path: Path) -> Format | None:
    if not os.path.isfile(path):  # a pipe would lose its start
        return None
    _, first_row = next(files.lines(path), (0, b""))
    return next((known for known in FORMATS if known.recognises(first_row)), None)
