"""Bring an output up to the plan: go on from what it and its journal hold, and write it at the end."""

from collections.abc import Mapping
from pathlib import Path

from tokenwin.errors import InputError, count
from tokenwin.run import store
from tokenwin.run.fingerprint import Fingerprint, key_of
from tokenwin.run.journal import Journal
from tokenwin.run.provenance import Provenance
from tokenwin.run.records import json_text
from tokenwin.scoring.grading import Graders
from tokenwin.scoring.output import settings
from tokenwin.scoring.output.claim import earlier_output
from tokenwin.scoring.output.edits import Edits
from tokenwin.scoring.output.progress import ProgressReport, note
from tokenwin.scoring.output.publishing import publish
from tokenwin.scoring.output.tally import Tally
from tokenwin.scoring.pipeline import Pipeline
from tokenwin.scoring.planning.plan import Plan
from tokenwin.scoring.planning.probes import probe
from tokenwin.scoring.weights.fingerprints import Measured, changed, measure
from tokenwin.scoring.weights.watch import watching

_Models = Mapping[str, Measured | None]


async def complete(path: Path, journal: Journal, plan: Plan, graders: Graders) -> Tally:
    """For an output and a journal that have passed `check_settings`."""
    models = await measure(plan)
    stored = earlier_output(path, plan.options)
    unfinished = _to_go_on_from(journal, plan, models)
    if stored and (gaps := changed(stored.fingerprints, models)):
        raise settings.other_weights(path, gaps, plan)
    if stored and not unfinished and (tally := _finished_already(path, stored, plan)):
        note(f"{path} is already complete, with these settings.")
        for key in (key for key in models if not (models[key] and key in stored.fingerprints)):
            note(f"The weights of its {key} could not be checked against the present ones.")
        return tally
    if earlier := unfinished or stored:
        fingerprints = _with_unknown(earlier.fingerprints, models, set(models), "The earlier work")
        provenance = _with_digests(earlier, plan)
    else:
        fingerprints = _of_a_new_run(plan, models)
        dated = [scorer for scorer in plan.scorers if scorer.model.tokenizer.prints_date]
        day = {"template_date": dated[0].day} if dated else {}
        provenance = Provenance.of(json_text(plan.provenance() | day | await probe(plan)))
    _begin(path, journal, plan, provenance.updated(fingerprints=fingerprints), unfinished, stored)
    samples = plan.n_rollouts + len(plan.rows) * len(plan.teachers) * plan.options.teacher_samples
    async with watching(plan, {key: fingerprints[key] for key in models if key in fingerprints}) as watched:
        with ProgressReport(samples, plan.n_rollouts * len(plan.scorers)) as progress:
            unsampled = await Pipeline(watched, journal, graders, progress).run()
    return publish(path, journal, plan, unsampled)


def _to_go_on_from(journal: Journal, plan: Plan, models: _Models) -> Provenance | None:
    """With --overwrite too, if the journal holds the start of this very run."""
    if (begun := settings.begun(journal)) is None or settings.changes(begun, plan):
        return None
    gaps = changed(begun.fingerprints, models)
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


def _of_a_new_run(plan: Plan, models: _Models) -> dict[str, Fingerprint]:
    """A label that --rollouts already has stands for the weights that it had."""
    given = plan.earlier
    in_use = {key_of(None)} if given.settings.student else set()
    for entry in plan.given or ():
        labels = [score.teacher for score in entry.scores if score.holds("logprob")]
        labels += [sample.teacher for sample in entry.teacher_samples if sample.n_tokens]
        in_use.update(key_of(label) for label in labels if label in given.settings.teachers)
    known = {key: fingerprint for key, fingerprint in given.fingerprints.items() if key in in_use}
    if gaps := changed(known, models):
        advice = (
            "Give that as a --teacher, or leave --student out: its scores are stored."
            if key_of(None) in gaps
            else "They are kept, so label the new teacher: --teacher NAME=MODEL."
        )
        raise InputError(
            f"These rollouts hold scores of other weights: {settings.moved(gaps, plan)}. {advice}"
        )
    return _with_unknown(known, models, in_use, "--rollouts")


def _with_unknown(
    known: Mapping[str, Fingerprint], models: _Models, in_use: set[str], holder: str
) -> dict[str, Fingerprint]:
    """A model that has no fingerprint yet is held to its present one from here on."""
    fingerprints = dict(known)
    for key, measured in models.items():
        if key in known:
            continue
        if measured is None:
            note(f"The {key} failed to score a short text, so a change of its weights would go unseen.")
            continue
        fingerprints[key] = measured.fingerprint
        if key in in_use:
            note(f"{holder} has no fingerprint of the {key}, so its weights could not be checked.")
    return fingerprints


def _with_digests(earlier: Provenance, plan: Plan) -> Provenance:
    """Its settings are the plan's, but for the digests of functions."""
    return earlier.updated(settings=plan.provenance()["settings"])


def _begin(
    path: Path,
    journal: Journal,
    plan: Plan,
    provenance: Provenance,
    unfinished: Provenance | None,
    stored: Provenance | None,
) -> None:
    """Make `journal` ready to append to, holding all earlier work that still counts."""
    if (earlier := unfinished or stored) and (edits := Edits.since(earlier, plan)):
        note(f"Since the earlier work, {' and '.join(edits)}. All that came from it is made again.")
    if unfinished:
        if damage := journal.damage():
            note(f"{damage} Any work lost there is done again.")
        journal.resume()
        if edits := Edits.since(unfinished, plan):
            for record in journal:
                journal.add(record.rollout, edits.undo(record))
        journal.amend(provenance.text)  # last, so that a kill cannot leave old grades under the new digest
    else:
        journal.start(provenance.text)
    if stored:
        edits = Edits.since(stored, plan)
        for record in store.read(path):
            if record.rollout not in journal:
                journal.add(record.rollout, edits.undo(record) if edits else record)
    if journal:
        note(f"Going on from {count(len(journal), 'rollout')} already sampled.")
