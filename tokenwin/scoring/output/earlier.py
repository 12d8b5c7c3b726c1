"""Find the work that a command can resume, and check that it was done with the same weights."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tokenwin.run import store
from tokenwin.run.fingerprint import Fingerprint, key_of
from tokenwin.run.journal import Journal
from tokenwin.run.provenance import Provenance
from tokenwin.run.records import Entry
from tokenwin.scoring.output import settings
from tokenwin.scoring.output.claim import earlier_output
from tokenwin.scoring.output.edits import Edits
from tokenwin.scoring.output.tally import Tally
from tokenwin.scoring.planning.plan import Plan
from tokenwin.scoring.planning.rescoring import OtherModel
from tokenwin.scoring.weights.fingerprints import Measured, changed, measure, unlike_stored

Models = Mapping[str, Measured | None]


@dataclass(frozen=True)
class Earlier:
    """The work that is already done, and the models that further work must match."""

    models: Models  # as they are now
    stored: Provenance | None  # of the output
    unfinished: Provenance | None  # of the journal
    finished: Tally | None  # of an output that lacks nothing
    fingerprints: Mapping[str, Fingerprint]  # those that the models are held to
    in_use: set[str]  # the models that the earlier work is of


async def earlier_work(path: Path, journal: Journal, plan: Plan) -> Earlier:
    """For an output and a journal that have passed `check_settings`. It writes nothing."""
    stored = earlier_output(path, plan.options)
    has_use = stored or journal or plan.given or not plan.options.dry_run
    models = await measure(plan) if has_use else {}
    unfinished = await _to_go_on_from(journal, plan, models)
    if stored and (gaps := await _moved(stored.fingerprints, store.read(path), models, plan)):
        raise settings.other_weights(path, gaps, plan)
    finished = _finished_already(path, stored, plan) if stored and not unfinished else None
    if begun := unfinished or stored:
        return Earlier(models, stored, unfinished, finished, begun.fingerprints, set(models))
    return await _of_a_new_run(plan, models)


async def _moved(
    known: Mapping[str, Fingerprint], work: Iterable[Entry], models: Models, plan: Plan
) -> dict[str, float]:
    unknown = {key for key, measured in models.items() if measured and key not in known}
    return changed(known, models) | await unlike_stored(unknown, work, plan)


async def _to_go_on_from(journal: Journal, plan: Plan, models: Models) -> Provenance | None:
    """The journal's provenance, if it holds the start of this very run. Even --overwrite resumes that."""
    if (begun := settings.begun(journal)) is None or settings.changes(begun, plan):
        return None
    gaps = await _moved(begun.fingerprints, journal, models, plan)
    if gaps and not plan.options.overwrite:
        raise settings.other_weights(journal.path, gaps, plan)
    unchecked = any(measured and key not in begun.fingerprints for key, measured in models.items())
    return None if gaps or (unchecked and plan.options.overwrite) else begun


def _finished_already(path: Path, stored: Provenance, plan: Plan) -> Tally | None:
    edits = Edits.since(stored, plan)
    if edits.reward and plan.given is not None:
        return None  # with --rollouts, to grade them is what was asked
    tally = Tally()
    for record in store.read(path):
        tally.add(record, plan)
    if not tally.is_whole or tally.rollouts != plan.n_rollouts:
        return None
    if edits:
        advice = f" To keep its samples, give it as --rollouts {path}, in place of --dataset."
        raise settings.other_settings(path, list(edits), advice if plan.given is None else "")
    # With a new threshold it is written again, and nothing is scored.
    return tally if plan.options.right_above in (None, stored.right_above) else None


async def _of_a_new_run(plan: Plan, models: Models) -> Earlier:
    """With --rollouts, a model whose label they already have must still have the same weights."""
    given = plan.earlier
    in_use = {key_of(None)} if given.settings.student else set()
    for entry in plan.given or ():
        labels = [score.teacher for score in entry.scores if score.holds("logprob")]
        labels += [sample.teacher for sample in entry.teacher_samples if sample.n_tokens]
        in_use.update(key_of(label) for label in labels if label in given.settings.teachers)
    known = {key: fingerprint for key, fingerprint in given.fingerprints.items() if key in in_use}
    if gaps := await _moved(known, plan.given or (), models, plan):
        advice = (
            "To score with the new weights, give that model with --teacher. You can leave --student out, "
            "since its scores are stored."
            if key_of(None) in gaps
            else (
                "Stored scores are never replaced, so give the new teacher another label: --teacher "
                "NAME=MODEL."
            )
        )
        raise OtherModel(
            f"These rollouts were scored with other weights: {settings.moved(gaps, plan)}. {advice}"
        )
    return Earlier(models, None, None, None, known, in_use)
