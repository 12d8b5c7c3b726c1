"""Refuse to resume an output or a journal that was made with other settings."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tokenwin.errors import InputError
from tokenwin.run.fingerprint import key_of
from tokenwin.run.journal import Journal
from tokenwin.run.provenance import FUNCTION_DIGESTS, Provenance
from tokenwin.run.records import json_text
from tokenwin.scoring.output.claim import earlier_output
from tokenwin.scoring.planning.plan import Plan


def check_settings(path: Path, journal: Journal, plan: Plan) -> None:
    """Refuse to touch work that was done with other settings."""
    if plan.options.overwrite:
        return
    if journal and journal.provenance is None:
        raise InputError(
            f"The start of {journal.path} is damaged, so the settings of its work are unknown. To keep that "
            f"work, run `tokenwin convert {journal.path} FILE`. Then start again with --overwrite."
        )
    for holder, provenance in ((path, earlier_output(path, plan.options)), (journal.path, begun(journal))):
        if provenance is not None and (found := changes(provenance, plan)):
            adding = f" To add scores to it, give it as --rollouts {path} too." if plan.given else ""
            raise other_settings(holder, found, adding)


def other_settings(holder: Path, found: list[str], advice: str) -> InputError:
    return InputError(
        f"{holder} holds a run with other settings: {'; '.join(found[:5])}. "
        f"Choose another --output, or replace it with --overwrite.{advice}"
    )


def other_weights(holder: Path, gaps: Mapping[str, float], plan: Plan) -> InputError:
    return InputError(
        f"{holder} holds a run made with other weights: {moved(gaps, plan)}. Serve the earlier weights, in "
        "the same precision, to resume it. Or choose another --output, or replace it with --overwrite."
    )


def moved(gaps: Mapping[str, float], plan: Plan) -> str:
    names = {key_of(None): f"student {plan.student.model.label}"} if plan.student else {}
    return "; ".join(
        f"the {names.get(key, key)} has changed, by {gap:.2g} nats per token" for key, gap in gaps.items()
    )


def begun(journal: Journal) -> Provenance | None:
    return Provenance.of(journal.provenance) if journal and journal.provenance else None


def changes(earlier: Provenance, plan: Plan) -> list[str]:
    now = Provenance.of(json_text(plan.provenance()))
    was, are = earlier.dtypes(), now.dtypes()
    both = [model for model in was if model in are]  # a router does not tell
    return [
        *_differences(_settings(earlier), _settings(now), ""),
        *(change for model in both for change in _differences(was[model], are[model], f"{model}.dtype")),
    ]


def _settings(provenance: Provenance) -> Any:
    """The settings without the digests of functions, since edits.py deals with an edited one."""

    def without_functions(found: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in found.items() if name not in FUNCTION_DIGESTS}

    return json.loads(provenance.text, object_hook=without_functions).get("settings") or {}


def _differences(before: Any, now: Any, name: str) -> Iterator[str]:
    if isinstance(before, Mapping) and isinstance(now, Mapping):
        for key in {**before, **now}:
            yield from _differences(before.get(key), now.get(key), f"{name}.{key}" if name else key)
    elif isinstance(before, Mapping) or isinstance(now, Mapping):
        yield f"{name} is {'new' if before is None else 'gone'}"
    elif before != now:
        short = max(len(str(before)), len(str(now))) < 100 and not name.endswith("digest")
        before, now = ("not set" if value is None else value for value in (before, now))
        yield f"{name} was {before} and is now {now}" if short else f"{name.removesuffix('_digest')} changed"
