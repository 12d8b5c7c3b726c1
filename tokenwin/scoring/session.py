"""`connect` and `score`: sample from a student, and have it and its teachers score the same tokens."""

import contextlib
import inspect
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from tokenwin.errors import InputError
from tokenwin.run import store
from tokenwin.run.journal import Journal, journal_path
from tokenwin.run.run import Run
from tokenwin.scoring.grading import Graders
from tokenwin.scoring.grading.reward_state import state_of
from tokenwin.scoring.loop import LoopThread
from tokenwin.scoring.options import Options
from tokenwin.scoring.output import files as output
from tokenwin.scoring.output.progress import ProgressReport, note
from tokenwin.scoring.output.tally import Tally, warn_of_gaps
from tokenwin.scoring.pipeline import Pipeline
from tokenwin.scoring.planning.bill import bill_of, warn_of_disk
from tokenwin.scoring.planning.bill_text import bill_text
from tokenwin.scoring.planning.connections import Cast, Connections
from tokenwin.scoring.planning.preflight import preflight
from tokenwin.scoring.planning.prompt_checks import first_prompts
from tokenwin.text.literal import literal

P = ParamSpec("P")
T = TypeVar("T")


def _with_arguments_of(source: Callable[P, Any]) -> Callable[[Callable[..., T]], Callable[P, T]]:
    """Let help(), completion and type checkers see the options, which are declared once."""

    def decorate(function: Callable[..., T]) -> Callable[P, T]:
        own = inspect.signature(function)
        *before, _ = own.parameters.values()
        parameters = [*before, *inspect.signature(source).parameters.values()]
        function.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
        return function

    return decorate


def _method_with_arguments_of(
    source: Callable[P, Any],
) -> Callable[[Callable[..., T]], Callable[Concatenate[Any, P], T]]:
    return _with_arguments_of(source)


class Session:
    """Models that stay connected, with their tokenizers and graders. Get one from `connect`.

    Use it in a `with` block, or call `close`. Calls from several threads take turns.
    """

    def __init__(self, options: Options, *, lasting: bool) -> None:
        _allow_many_connections()
        self._options = options
        self._worker = _Worker(Connections(lasting=lasting))
        self._loop = LoopThread(self._worker.close)
        self._turn = threading.Lock()
        self._stop = weakref.finalize(self, self._loop.stop)  # also when Python exits
        self._models = ""

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Session{'' if self._loop.is_running else ', closed'}: {self._models or 'no model yet'}>"

    @_method_with_arguments_of(Options)
    def score(self, **given: Any) -> Run:
        """Like `tokenwin.score`, with the options of `connect`. Those given here win, for this call only.

        None brings back an option's default. A model that is new to the session is connected now.
        """
        return self._score(self._options.overridden(given))

    def close(self) -> None:
        """Free the models and end the grading processes, once a call in another thread has finished."""
        self._refuse_own_thread()
        with self._turn:
            self._stop()

    def _connect(self) -> None:
        with self._in_turn():
            options, cast = self._options, Cast.of(self._options)
            self._models = self._loop.run(lambda: self._worker.connect(cast, options))

    def _score(self, options: Options) -> Run:
        with tempfile.TemporaryDirectory(prefix="tokenwin-", ignore_cleanup_errors=True) as scratch:
            path = output.output_path(options, Path(scratch, "run.parquet"))
            with self._in_turn():  # the next call may replace this output
                return Run([] if self._to_file(options, path) is None else store.index(path))

    def _to_file(self, options: Options, path: Path) -> Tally | None:
        options.check_complete()
        with output.claimed(path, options), Journal(journal_path(path)) as journal:
            try:
                tally = self._loop.run(lambda: self._worker.score(options, path, journal))
            finally:
                if not journal and not options.dry_run:  # it holds no work
                    journal.close()
                    journal.path.unlink(missing_ok=True)
        if tally is not None:
            warn_of_gaps(tally)
        return tally

    @contextlib.contextmanager
    def _in_turn(self) -> Iterator[None]:
        self._refuse_own_thread()
        with self._turn:
            if not self._loop.is_running:
                raise InputError("This session is closed. Open another with tw.connect.")
            yield

    def _refuse_own_thread(self) -> None:
        if self._loop.is_current:
            raise InputError("A context's function cannot use the session that calls it. Open another.")


@_with_arguments_of(Options)
def connect(**given: Any) -> Session:
    """Connect to the models now, and keep them ready for any number of calls of `Session.score`.

    Takes the options of `score`, which then hold for each call that does not give its own:

        with tw.connect(student="localhost:30000", teachers=["self"]) as session:
            hinted = session.score(dataset="math500.jsonl", contexts=["answer_only"])
            solved = session.score(dataset="math500.jsonl", contexts=["full"])
    """
    session = Session(Options.of(given), lasting=True)
    try:
        session._connect()
    except BaseException:
        session.close()
        raise
    return session


@_with_arguments_of(Options)
def score(**given: Any) -> Run:
    """Sample from `student`, then score those tokens under it and under each teacher and context.

    Takes each flag of `tokenwin score` in snake case, with `teachers` and `contexts` as lists. `dataset` may
    also be a list of problems. With `output`, the run is saved, and an interrupted call goes on where it
    stopped. Missing scores give a warning. `dry_run` prints the first prompts and what the job would cost,
    and returns an empty run. To score several times with the same models, see `connect`.
    """
    options = Options.of(given)
    with Session(options, lasting=False) as session:
        return session._score(options)


def score_to_file(options: Options, path: Path) -> Tally | None:
    """Holds only the rollouts in flight in memory. Returns None for a dry run."""
    with Session(options, lasting=False) as session:
        return session._to_file(options, path)


class _Worker:
    """What lives on a session's loop. It never refers to the session, which can thus be freed."""

    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self._graders: Graders | None = None
        self._graded_with: Hashable = None

    async def connect(self, cast: Cast, options: Options) -> str:
        """Returns the models, in words."""
        student, teachers = await self._connections.models(cast, options)
        await self._graders_for(options)
        roles = {"student": [student] if student else [], "teachers": list(teachers.values())}
        return "; ".join(f"{role} {', '.join(m.label for m in of)}" for role, of in roles.items() if of)

    async def score(self, options: Options, path: Path, journal: Journal) -> Tally | None:
        plan = await preflight(options, self._connections, path)
        if options.dry_run:  # first, as they are worth seeing even if the output is in the way
            print(literal("\n".join(first_prompts(plan))))
        output.check_settings(path, journal, plan)
        graders = await self._graders_for(options)
        bill = bill_of(plan, path, journal)
        warn_of_disk(bill, path, options)
        if options.dry_run:
            print(literal(await bill_text(bill, plan)))
            return None
        try:
            if tally := output.finished_already(path, journal, plan):
                note(f"{path} is already complete, with these settings.")
                return tally
            await output.begin(path, journal, plan)
            samples = plan.n_rollouts + len(plan.rows) * len(plan.teachers) * options.teacher_samples
            with ProgressReport(samples, plan.n_rollouts * len(plan.scorers)) as progress:
                unsampled = await Pipeline(plan, journal, graders, progress).run()
            return output.publish(path, journal, plan, unsampled)
        except BaseException:
            await self._close_graders()  # some may be in the middle of a response
            raise

    async def close(self) -> None:
        try:
            await self._close_graders()
        finally:
            await self._connections.close()

    async def _graders_for(self, options: Options) -> Graders:
        """A process keeps the reward function that it loaded, so another or an edited one needs new ones."""
        graders = Graders(options.reward, options.grade_timeout)  # which starts no process yet
        wanted = options.reward and state_of(options.reward), options.grade_timeout
        if self._graders is None or self._graded_with != wanted:
            await self._close_graders()
            self._graders = graders
            await graders.check()
            self._graded_with = wanted
        return self._graders

    async def _close_graders(self) -> None:
        self._graded_with = None
        if self._graders is not None:
            await self._graders.close()
            self._graders = None


def _allow_many_connections() -> None:
    """256 requests to each of several servers pass the usual limit on open files."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 8192 if hard == resource.RLIM_INFINITY else min(8192, hard)
        if 0 <= soft < wanted:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
