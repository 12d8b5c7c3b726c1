"""Complete an output: start from what it and its journal hold, do the rest of the plan, and write it."""

from pathlib import Path

from tokenwin.errors import count
from tokenwin.run import store
from tokenwin.run.fingerprint import Fingerprint
from tokenwin.run.journal import Journal
from tokenwin.run.provenance import Provenance
from tokenwin.run.records import json_text
from tokenwin.scoring.grading import Graders
from tokenwin.scoring.output.earlier import Earlier
from tokenwin.scoring.output.edits import Edits
from tokenwin.scoring.output.progress import ProgressReport, note
from tokenwin.scoring.output.publishing import publish
from tokenwin.scoring.output.tally import Tally
from tokenwin.scoring.pipeline import Pipeline
from tokenwin.scoring.planning.plan import Plan
from tokenwin.scoring.planning.trial_passes import run_trial_passes
from tokenwin.scoring.weights.watch import watching


async def complete(path: Path, journal: Journal, plan: Plan, earlier: Earlier, graders: Graders) -> Tally:
    models, stored, unfinished = earlier.models, earlier.stored, earlier.unfinished
    if earlier.finished:
        note(f"{path} is already complete, with these settings.")
        for key in (key for key in models if not (models[key] and key in earlier.fingerprints)):
            note(f"It could not be checked that the {key} still has the same weights.")
        return earlier.finished
    fingerprints = _fingerprints(earlier)
    if begun := unfinished or stored:
        provenance = _with_digests(begun, plan)
    else:
        dated = [scorer for scorer in plan.scorers if scorer.model.tokenizer.prints_date]
        day = {"template_date": dated[0].day} if dated else {}
        provenance = Provenance.of(json_text(plan.provenance() | day | await run_trial_passes(plan)))
    _begin(path, journal, plan, provenance.updated(fingerprints=fingerprints), unfinished, stored)
    samples = plan.n_rollouts + len(plan.rows) * len(plan.teachers) * plan.options.teacher_samples
    async with watching(plan, {key: fingerprints[key] for key in models if key in fingerprints}) as watched:
        with ProgressReport(samples, plan.n_rollouts * len(plan.scorers)) as progress:
            unsampled = await Pipeline(watched, journal, graders, progress).run()
    return publish(path, journal, plan, unsampled)


def _fingerprints(earlier: Earlier) -> dict[str, Fingerprint]:
    """A model that has no fingerprint yet is held to its present one from here on."""
    holder = "The earlier work" if earlier.unfinished or earlier.stored else "--rollouts"
    fingerprints = dict(earlier.fingerprints)
    for key, measured in earlier.models.items():
        if key in fingerprints:
            continue
        if measured is None:
            note(f"The {key} failed to score a short text, so a change of its weights would not be noticed.")
            continue
        fingerprints[key] = measured.fingerprint
        if key in earlier.in_use:
            note(
                f"{holder} has no fingerprint of the {key} (its log-probs on a fixed text), so a small "
                "change of its weights would not be noticed."
            )
    return fingerprints


def _with_digests(earlier: Provenance, plan: Plan) -> Provenance:
    """The earlier provenance with the plan's settings, which differ only in the digests of functions."""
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
        note(
            f"Since this run was started, {' and '.join(edits)}. The results that depend on that are "
            "computed again."
        )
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
        note(f"Resuming from {count(len(journal), 'rollout')} already sampled.")
