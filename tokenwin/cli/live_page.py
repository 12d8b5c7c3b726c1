"""Where `tokenwin plot` saves the continuations and hints that are added in a live page."""

import contextlib
import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tokenwin.cli.options import Source
from tokenwin.errors import InputError, TokenwinError, warn
from tokenwin.text.literal import literal

if TYPE_CHECKING:
    from tokenwin.run.records import Rollout
    from tokenwin.run.run import Run
    from tokenwin.views.explorer.live import Live, Session


@contextlib.contextmanager
def saving_live(run: "Run", session: "Session", whole: "Run", source: Source | None) -> Iterator["Live"]:
    """`run` is the view of `whole` that the page shows. No `source` stands for the bundled sample."""
    from tokenwin.views.explorer.additions import add_to_file
    from tokenwin.views.explorer.live import Live

    path = source if isinstance(source, Path) and _can_add_to(source) else _copy_of(source)

    def save(worked: Sequence["Rollout"]) -> str:
        add_to_file(path, worked, whole.contents)
        return str(path)

    print(literal(f"What you add in the page is saved to {path}."), file=sys.stderr)
    live = Live(run, session, save)
    try:
        yield live
    finally:
        live.close()
        if unsaved := list(live.unsaved.values()):
            try:
                save(unsaved)
            except TokenwinError as error:
                path = _copy_of(source)
                warn(f"{error} The run and your additions are saved to {save(unsaved)} instead.")


def _can_add_to(path: Path) -> bool:
    """Not to another program's file, a folder, or a run that `score` will write anew from its journal."""
    from tokenwin.run import store
    from tokenwin.run.journal import journal_path

    if not (store.has_run_suffix(path) and os.path.isfile(path)) or journal_path(path).exists():
        return False
    try:
        return next(store.read(path)).outline.has_texts  # or --tokenizer may have changed what is shown
    except InputError:
        return False


def _copy_of(source: Source | None) -> Path:
    """A free name in the current folder."""
    stem = source.resolve().stem if isinstance(source, Path) else source.database if source else "sample"
    names = (f"{stem}-live{f'-{n}' if n > 1 else ''}.parquet" for n in itertools.count(1))
    return next(Path(name) for name in names if not os.path.lexists(name))
