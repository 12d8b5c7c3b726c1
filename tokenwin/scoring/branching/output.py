"""Check that saving a branched run over an existing file would lose none of that file's results."""

from pathlib import Path

from tokenwin.errors import InputError
from tokenwin.run import store
from tokenwin.run.contents import Contents
from tokenwin.run.journal import journal_path
from tokenwin.run.records import Entry


def check_output(path: Path, contents: Contents, *, with_branches: bool) -> None:
    """Before sampling, leave `with_branches` off: the same call would make the same continuations again."""
    if journal_path(path).exists():  # `score` will write it anew from there
        raise InputError(
            f"{path} is unfinished. Repeat its `score` command to finish it, or give another --output."
        )
    if not (path.exists() and path.stat().st_size):
        return
    try:
        stored = store.index(path)
    except InputError as error:
        raise InputError(f"{path} is not a run that tokenwin can add to. Choose another --output.") from error
    given = {entry.rollout: entry for entry in contents.index}
    for old in stored:
        if old.rollout not in given or not _work(old, with_branches) <= _work(
            given[old.rollout], with_branches
        ):
            raise InputError(
                f"{path} holds results for rollout {old.rollout} that this run lacks, and they would be "
                "lost. To add to that file, load it and branch from that. Or choose another --output."
            )


def _work(entry: Entry, with_branches: bool) -> set[object]:
    return {
        (entry.messages, entry.seed),
        *([entry.n_tokens] if entry.outline.has_ids else []),
        *(score.pair for score in entry.scores if score.holds("logprob")),
        *(branch.key for branch in entry.branches if with_branches),
    }
