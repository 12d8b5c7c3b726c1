"""The live explorer's work: continue from a token, seek turning points, or score a typed hint.

The page names a rollout and gives bounded numbers or a plain text. It cannot name a model, a context, a
file or an option: those are the session's, which the command or the notebook hands in.
"""

import itertools
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Protocol

import msgspec

from tokenwin.errors import Cancelled, InputError, TokenwinError, count, gist
from tokenwin.run.contents import rescoring
from tokenwin.run.records import Detail, Entry, Rollout
from tokenwin.run.run import Run
from tokenwin.text.plain_hint import PlainHint
from tokenwin.views.explorer import branches
from tokenwin.views.explorer.additions import grown

MAX_SAMPLES, MIN_BUDGET, MAX_BUDGET = 64, 16, 2048
MAX_HINT_CHARACTERS, MAX_HINTS = 8000, 100
LIMITS = {"samples": [1, MAX_SAMPLES], "budget": [MIN_BUDGET, MAX_BUDGET], "characters": MAX_HINT_CHARACTERS}
# A session may have been opened with these, for a job of its own.
_NO_JOB = dict.fromkeys(
    ["dataset", "output", "overwrite", "shard", "max_problems", "teacher_samples", "dry_run", "right_above"]
)


class Runner(Protocol):
    @property
    def status(self) -> str | None: ...

    def cancel(self) -> None: ...


class Session(Protocol):
    """What the explorer needs of `tokenwin.Session`."""

    @property
    def runner(self) -> Runner: ...

    @property
    def branch(self) -> Callable[..., Run]: ...

    @property
    def score(self) -> Callable[..., Run]: ...


class _Work(msgspec.Struct, forbid_unknown_fields=True):
    row: Annotated[int, msgspec.Meta(ge=0)]


class Continue(_Work, tag="continue"):
    position: Annotated[int, msgspec.Meta(ge=0)]
    samples: Annotated[int, msgspec.Meta(ge=1, le=MAX_SAMPLES)]


class FindPivots(_Work, tag="find pivots"):
    budget: Annotated[int, msgspec.Meta(ge=MIN_BUDGET, le=MAX_BUDGET)]


class TryHint(_Work, tag="hint"):
    text: Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_HINT_CHARACTERS)]


class Status(msgspec.Struct, tag="status"):
    pass


class Cancel(msgspec.Struct, tag="cancel"):
    job: int


Work = Continue | FindPivots | TryHint
Request = Work | Status | Cancel


@dataclass
class _Job:
    number: int
    doing: str
    began: float = field(default_factory=time.monotonic)
    cancelled: bool = False
    stage: str = "working"  # then saving, and done; or cancelled or failed
    outcome: str | None = None
    context: str | None = None  # the name that a hint got


class Live:
    """Does one job at a time, on a thread of its own, so that the page can follow it and go on reading."""

    def __init__(
        self, run: Run, session: Session, save: Callable[[Sequence[Rollout]], str] | None = None
    ) -> None:
        """`save` adds rollouts' new work to a file, and returns its name."""
        self.run, self._session, self._save = run, session, save
        self.places = branches.places(run.contents)
        self._job, self._version = _Job(0, "", stage="done"), 0
        self.hinted = 0  # how often a hint has been scored
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()
        self._saved: str | None = None
        self._why_unsaved: str | None = None
        self.unsaved: dict[int, Rollout] = {}  # by number

    def answer(self, request: Request) -> dict[str, Any]:
        refusal = None
        if isinstance(request, Cancel):
            self._job.cancelled |= request.job == self._job.number
        elif not isinstance(request, Status):
            refusal = self._start(request)
        job = self._job
        if job.cancelled and job.stage == "working":  # each time, as the call may not have begun before
            self._session.runner.cancel()
        return {
            "job": job.number,
            "doing": job.doing,
            # In this order, since the job's thread goes on: a version comes with all that led to it.
            "stage": job.stage,
            "version": self._version,
            "hinted": self.hinted,
            "cancelling": job.cancelled,
            "progress": self._session.runner.status if job.stage == "working" else None,
            "seconds": int(time.monotonic() - job.began),
            "outcome": job.outcome,
            "context": job.context,
            "refusal": refusal,
            "saved": self._saved,
            "whyUnsaved": self._why_unsaved,
            "places": self.places,
            "hints": self._hints(),
        }

    def close(self) -> None:
        """Cancel the present job, or wait until it is saved."""
        while self._thread and self._thread.is_alive():
            self.answer(Cancel(self._job.number))
            self._thread.join(0.1)

    def _start(self, work: Work) -> str | None:
        """Returns why it cannot begin now."""
        index = self.run.contents.index
        if work.row >= len(index) or (
            isinstance(work, Continue) and work.position >= index[work.row].n_tokens
        ):
            raise InputError("The page asked about a rollout or a token that this run lacks. Reload it.")
        if isinstance(work, TryHint) and any("\ud800" <= character <= "\udfff" for character in work.text):
            return "The hint holds half of a character, such as a broken emoji. Remove it."
        with self._starting:
            if self._job.stage in ("working", "saving"):
                return "Other work is under way. Wait for it, or cancel it."
            self._job = _Job(self._job.number + 1, _doing(work, index[work.row].rollout))
            self._thread = threading.Thread(target=self._do, args=[self._job, work], daemon=True)
            self._thread.start()
        return None

    def _do(self, job: _Job, work: Work) -> None:
        contents = self.run.contents
        before = contents.index[work.row]
        try:
            if isinstance(work, TryHint):
                job.context = self._name_for(work.text)
                worked = self._scored(before, job.context, work.text)
            else:
                worked = self._branched(before, work)
            contents = grown(contents, [worked])
            self.run, self.places = Run(contents), branches.places(contents)
            job.outcome = self._outcome(work, before, job.context)
        except Cancelled:
            job.outcome, job.stage = "Cancelled. Nothing was added.", "cancelled"
        except Exception as error:  # whatever it is, the page must not wait for ever
            job.outcome = str(error) if isinstance(error, TokenwinError) else f"It failed: {gist(error)}."
            job.stage = "failed"
        else:
            self.hinted += isinstance(work, TryHint)
            self._version += 1
            job.stage = "saving"  # the page shows the result meanwhile, as a large file takes a while
            self._keep(contents.entry(before.rollout))
            job.stage = "done"

    def _alone(self, entry: Entry) -> Run:
        return Run(self.run.contents.only([entry]))

    def _branched(self, entry: Entry, work: Continue | FindPivots) -> Rollout:
        how = {name: getattr(work, name) for name in work.__struct_fields__ if name != "row"}
        # The count grows with each request, so asking again gives new continuations.
        run = self._session.branch(self._alone(entry), rollout=entry.rollout, seed=len(entry.branches), **how)
        return _whole(run, entry)

    def _scored(self, entry: Entry, name: str, text: str) -> Rollout:
        # Its continuations stay here, whatever function the session grades with.
        bare = msgspec.structs.replace(entry.read(Detail.TOP_TOKENS), branches=[], branch_texts=None)
        run = self._session.score(
            **_NO_JOB,
            rollouts=self._alone(bare),
            contexts=[(name, PlainHint(text))],
            top_logprobs=self.run.contents.provenance.settings.top_logprobs or 0,
        )
        record = _whole(run, entry)
        if record.n_tokens != entry.n_tokens:
            raise InputError(f"This rollout lacks the student's own tokens. Add them first: {rescoring()}")
        reasons = [record.why_missing(score.pair) for score in record.scores if score.context == name]
        if all(reasons):
            raise TokenwinError(
                f"The hint could not be scored: {next(iter(reasons), 'there is no teacher')}."
            )
        provenance = run.contents.provenance.updated(typed_hints={name: text})
        return msgspec.structs.replace(record, provenance=provenance.text)

    def _hints(self) -> dict[str, str]:
        return self.run.contents.provenance.as_dict().get("typed_hints") or {}

    def _name_for(self, text: str) -> str:
        """One name stands for one text, so an edit gets a new one, and the two can be compared."""
        hints = self._hints()
        if name := next((name for name in hints if hints[name] == text), None):
            return name
        if len(hints) >= MAX_HINTS:
            raise InputError(f"This run holds {MAX_HINTS} typed hints, which is the limit.")
        taken = {*hints, *(score.context for entry in self.run.contents.index for score in entry.scores)}
        return next(name for n in itertools.count(1) if (name := f"hint_{n}") not in taken)

    def _outcome(self, work: Work, before: Entry, context: str | None) -> str:
        contents = self.run.contents
        after = contents.entry(before.rollout)
        if isinstance(work, TryHint):
            scored = [score.pair for score in after.scores if score.context == context]
            said = f"Rollout {after.rollout} is scored under {', '.join(map(str, scored))}."
            if hidden := [str(pair) for pair in scored if pair not in contents.pairs]:
                said += (
                    f" Not all can be shown, because these teachers have no scores under "
                    f"{contents.signal.control}: {', '.join(hidden)}."
                )
            return said
        new = after.branches[len(before.branches) :]
        failed = [branch.reason for branch in new if branch.n_tokens is None]
        said = f"Added {count(len(new) - len(failed), 'continuation')} to rollout {after.rollout}."
        if failed:
            said += f" {len(failed):,} more failed: {failed[0]}."
        if isinstance(work, FindPivots):
            found = sum(rollout == after.rollout for rollout, _ in self.places["pivots"])
            none = "No turning point is confirmed. A larger budget can find smaller changes."
            said += f" It has {count(found, 'turning point')}." if found else f" {none}"
        return said

    def _keep(self, entry: Entry) -> None:
        if self._save is None:
            return
        self.unsaved[entry.rollout] = entry.read(Detail.TOP_TOKENS)
        try:
            self._saved, self._why_unsaved = self._save(list(self.unsaved.values())), None
            self.unsaved = {}
        except Exception as error:  # the work is still in memory, and the next save holds it too
            self._why_unsaved = gist(error)


def _whole(run: Run, entry: Entry) -> Rollout:
    return run.contents.entry(entry.rollout).read(Detail.TOP_TOKENS)


def _doing(work: Work, rollout: int) -> str:
    if isinstance(work, Continue):
        return f"Continuing rollout {rollout} from position {work.position:,}"
    if isinstance(work, FindPivots):
        return f"Seeking the turning points of rollout {rollout}"
    return f"Scoring rollout {rollout} under the hint"
