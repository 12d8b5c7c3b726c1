"""Write the output from the journal."""

import functools
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tokenwin.errors import TokenwinError
from tokenwin.run import store
from tokenwin.run.entries import teacher_samples_by_problem
from tokenwin.run.journal import Journal
from tokenwin.run.records import Rollout, TeacherSample, json_text
from tokenwin.scoring.output.tally import Tally, by_kind
from tokenwin.scoring.planning.plan import Plan
from tokenwin.text.arrays import Ints


def publish(path: Path, journal: Journal, plan: Plan, unsampled: Counter[str]) -> Tally:
    if not journal:
        raise TokenwinError(f"No rollout could be sampled, so nothing was written:{by_kind(unsampled)}")
    # Given rollouts keep their count. Only the first shard has it, as a folder's counts are added up.
    if plan.given is None or plan.options.shard_of[0]:
        journal.provenance = json_text({**json.loads(journal.provenance or "{}"), "unsampled": unsampled})
    if (threshold := plan.options.right_above) is not None:
        journal.provenance = json_text({**json.loads(journal.provenance or "{}"), "right_above": threshold})
    tally = Tally(unsampled=unsampled)
    store.write((tally.add(record, plan) for record in _completed(journal, plan)), path, len(journal))
    journal.close()
    journal.path.unlink()
    return tally


def _completed(journal: Journal, plan: Plan) -> Iterator[Rollout]:
    """The rollouts, each with its problem's teacher samples and its top tokens' text, to stand alone."""
    siblings: dict[int, list[int]] = {}
    for record in journal.unscored() if plan.options.teacher_samples else ():
        siblings.setdefault(record.problem, []).append(record.rollout)
    samples: dict[int, list[TeacherSample]] = {}
    vocabularies = [scorer.model.tokenizer.vocabulary for scorer in plan.scorers if scorer.shares_ids]
    largest = max(vocabularies, key=lambda vocabulary: vocabulary.size, default=None)
    text_of = largest and functools.cache(lambda i: largest.piece(i).decode(errors="backslashreplace"))
    for record in journal:
        if record.problem in samples:
            record.teacher_samples = samples[record.problem]
        elif record.problem in siblings:  # the first alone gets their text
            group = (journal.get(rollout, scored=False) for rollout in siblings[record.problem])
            record.teacher_samples = teacher_samples_by_problem(group, texts=True)[record.problem]
            samples[record.problem] = [sample.without_text() for sample in record.teacher_samples]
        if text_of and (tops := [score.top_ids for score in record.scores if score.top_ids is not None]):
            record.piece_ids = ids = _distinct(np.concatenate(tops))
            record.piece_texts = list(map(text_of, ids.tolist()))
        yield record


def _distinct(ids: Ints) -> Ints:
    """Counting is quicker than sorting where there are more ids than the highest of them."""
    is_dense = ids.max(initial=0) < len(ids)
    return np.flatnonzero(np.bincount(ids)).astype(ids.dtype) if is_dense else np.unique(ids)
