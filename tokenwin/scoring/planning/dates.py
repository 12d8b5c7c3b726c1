"""Choose the date that chat templates print: the day the run began, even if it is resumed later."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path

from tokenwin.errors import InputError
from tokenwin.run import store
from tokenwin.run.journal import Journal, journal_path
from tokenwin.run.provenance import Provenance, day_of
from tokenwin.run.records import Detail, Rollout
from tokenwin.scoring.planning.models import Model
from tokenwin.scoring.planning.plan import Plan


def day_of_run(plan: Plan, models: Iterable[Model], output: Path) -> date:
    if any(model.tokenizer.prints_date for model in models):
        for record in _first_rollouts(plan, output):
            provenance = Provenance.of(record.provenance)
            # An imported or older run shows its day only in its prompts.
            if day := provenance.template_date or day_of(record):
                return day
            if provenance.created:  # in UTC, where a template's clock is local
                return datetime.fromisoformat(provenance.created).astimezone().date()
    return date.today()


def _first_rollouts(plan: Plan, output: Path) -> Iterator[Rollout]:
    """Of the work that this run goes on from."""
    if not plan.options.overwrite:
        with Journal(journal_path(output)) as journal:
            unfinished = next(iter(journal), None)
        if unfinished:
            yield unfinished
        with suppress(InputError, OSError, StopIteration):  # there is none yet
            yield next(store.read(output))
    yield from (entry.read(Detail.LOGPROBS) for entry in (plan.given or ())[:1])
