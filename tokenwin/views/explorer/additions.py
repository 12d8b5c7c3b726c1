"""Add the live explorer's work to a run, in memory or in its file. Nothing that the run holds is changed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tokenwin import files
from tokenwin.errors import InputError
from tokenwin.run import store
from tokenwin.run.contents import Contents
from tokenwin.run.provenance import Provenance
from tokenwin.run.records import Detail, Entry, Rollout

# The rest describes the call that scored one rollout, or a view of the run, and not the run.
_OF_MODELS = ("teachers", "fingerprints", "typed_hints")


def grown(contents: Contents, worked: Sequence[Rollout]) -> Contents:
    """With the scores and continuations that only `worked` has, and the same windows, loss and control."""
    provenance, pairs, records = contents.provenance, list(contents.pairs), []
    for new in worked:
        old = contents.entry(new.rollout)
        records.append(_merged(old, new))
        provenance = _with_models(provenance, Provenance.of(new.provenance))
        for pair in (score.pair for score in records[-1].scores if old.score(score.pair) is None):
            # Under `minus`, a teacher without that control has nothing to be set against.
            if pair not in pairs and not pair.is_student and new.score(contents.signal.baseline(pair)):
                pairs.append(pair)
    index = [
        msgspec.structs.replace(entry, provenance=provenance.text)
        for entry in contents.with_rollouts(records).index
    ]
    contents = replace(contents, index=index, pairs=pairs, provenance=provenance)
    return contents.with_signal(contents.signal.control, contents.signal.loss)


def add_to_file(path: Path, worked: Sequence[Rollout], opened: Contents) -> None:
    """It is read again, as another command may have added to it. If there is none, `opened` starts it."""
    with files.locked(path):
        contents = Contents.of(store.index(path)) if path.exists() else opened
        store.write(grown(contents, worked).index, path)


def _merged(entry: Entry, new: Rollout) -> Rollout:
    old = entry.read(Detail.TOP_TOKENS)
    if any(getattr(old, name) != getattr(new, name) for name in ("data", "n_tokens", "messages", "images")):
        raise InputError(f"Rollout {new.rollout} has changed in the file since this page was opened.")
    scores = {score.pair: score for score in old.scores}
    scores |= {s.pair: s for s in new.scores if s.holds("logprob") and old.why_missing(s.pair)}
    known = {branch.key for branch in old.branches}
    branches = [*_with_texts(old), *(each for each in _with_texts(new) if each[0].key not in known)]
    pieces = dict(sorted((_pieces(new) | _pieces(old)).items()))
    return msgspec.structs.replace(
        old,
        scores=list(scores.values()),
        branches=[branch for branch, _ in branches],
        branch_texts=[text for _, text in branches] or None,
        piece_ids=np.array(list(pieces), np.int32) if pieces else None,
        piece_texts=list(pieces.values()) or None,
    )


def _with_texts(record: Rollout) -> list[tuple[Any, str]]:
    return list(zip(record.branches, record.branch_texts or [""] * len(record.branches), strict=True))


def _pieces(record: Rollout) -> dict[int, str]:
    ids = [] if record.piece_ids is None else record.piece_ids.tolist()
    return dict(zip(ids, record.piece_texts or (), strict=True))


def _with_models(old: Provenance, new: Provenance) -> Provenance:
    mine, theirs = old.as_dict(), new.as_dict()
    for name, text in (theirs.get("typed_hints") or {}).items():
        if (mine.get("typed_hints") or {}).get(name, text) != text:
            raise InputError(f"Another explorer has saved a different hint under the name {name}.")
    added = {name: theirs[name] for name in _OF_MODELS if theirs.get(name)}
    if teachers := (theirs.get("settings") or {}).get("teachers"):
        added["settings"] = {"teachers": teachers}
    return old.updated(**_filled(mine, added))


def _filled(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return old
    return old | {k: _filled(old[k], v) if old.get(k) is not None else v for k, v in new.items()}
