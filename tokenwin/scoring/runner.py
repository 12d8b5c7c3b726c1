"""Run one job after another on models and graders that are kept between them."""

import contextlib
import os
import sys
import tempfile
import threading
import weakref
from collections.abc import Hashable, Iterator
from functools import partial
from pathlib import Path

from tokenwin.errors import InputError
from tokenwin.run import store
from tokenwin.run.contents import Contents
from tokenwin.run.journal import Journal, journal_path
from tokenwin.run.records import Rollout
from tokenwin.run.run import Run
from tokenwin.scoring.branching.cache import Cache
from tokenwin.scoring.branching.job import branched
from tokenwin.scoring.branching.output import check_output
from tokenwin.scoring.branching.planning import options_for, plan_for
from tokenwin.scoring.branching.request import Request
from tokenwin.scoring.function_digests import reward_digest
from tokenwin.scoring.grading import Graders
from tokenwin.scoring.loop import LoopThread
from tokenwin.scoring.options import Options
from tokenwin.scoring.output.claim import claimed, output_path
from tokenwin.scoring.output.completing import complete
from tokenwin.scoring.output.earlier import earlier_work
from tokenwin.scoring.output.settings import check_settings
from tokenwin.scoring.output.tally import Tally, warn_of_gaps
from tokenwin.scoring.planning.bill import bill_of, warn_of_disk
from tokenwin.scoring.planning.bill_text import bill_text
from tokenwin.scoring.planning.connections import Cast, Connections
from tokenwin.scoring.planning.plan import Plan
from tokenwin.scoring.planning.preflight import preflight
from tokenwin.scoring.planning.prompt_checks import first_prompts
from tokenwin.scoring.prompts.contexts import FunctionContext
from tokenwin.text.literal import literal


class Runner:
    """Does a `Session`'s work on its own event loop. Calls from several threads wait for each other."""

    def __init__(self, *, lasting: bool) -> None:
        _allow_many_connections()
        self._worker = _Worker(Connections(lasting=lasting))
        self._loop = LoopThread(self._worker.close)
        self._turn, self._unsaved = threading.Lock(), Cache()
        self._stop = weakref.finalize(self, self._loop.stop)  # also when Python exits

    @property
    def is_open(self) -> bool:
        return self._loop.is_running

    def close(self) -> None:
        self._refuse_own_thread()
        with self._turn:
            self._stop()

    def connect(self, options: Options) -> str:
        """Returns the models, in words."""
        with self._in_turn():
            cast = Cast.of(options)
            return self._loop.run(lambda: self._worker.connect(cast, options))

    def score(self, options: Options) -> Run:
        with tempfile.TemporaryDirectory(prefix="tokenwin-", ignore_cleanup_errors=True) as scratch:
            path = output_path(options, Path(scratch, "run.parquet"))
            with self._in_turn():  # the next call may replace this output
                return Run([] if self.to_file(options, path) is None else store.index(path))

    def branch(self, run: Run, request: Request, options: Options, output: Path | None) -> Run:
        """The caller holds `output` against other processes."""
        options = options_for(run.contents, options)
        replays = bool(options.environment or run.contents.provenance.settings.environment)
        records = request.rollouts(run.contents, any_turn=replays)
        if output:
            check_output(output, run.contents, with_branches=False)
        with self._in_turn():
            cache = Cache(output.with_name(f"{output.name}.branches.journal")) if output else self._unsaved
            try:
                work = partial(self._worker.branch, run.contents, records, request, options, cache)
                contents = self._loop.run(work)
            finally:
                self._worker.status = None
            if output:
                check_output(output, contents, with_branches=True)
                store.write(contents.index, output)
            cache.clear()
        return Run(contents)

    @property
    def status(self) -> str | None:
        """How far a call of `branch` has come, for another thread."""
        return self._worker.status

    def cancel(self) -> None:
        """From another thread. The call in progress raises `Cancelled`, and the same call goes on later."""
        self._loop.cancel()

    def to_file(self, options: Options, path: Path) -> Tally | None:
        options.check_complete()
        with claimed(path, options), Journal(journal_path(path)) as journal:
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
            raise InputError(
                "A context's function cannot use the session that calls it. Open a second session for it "
                "with tw.connect."
            )


class _Worker:
    """What lives on a runner's loop. It never refers to the runner, which can thus be freed."""

    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self._graders: Graders | None = None
        self._graded_with: Hashable = None
        self.status: str | None = None

    async def connect(self, cast: Cast, options: Options) -> str:
        """Returns the models, in words."""
        student, teachers = await self._connections.models(cast, options)
        await self._graders_for(options)
        roles = {"student": [student] if student else [], "teachers": list(teachers.values())}
        return "; ".join(f"{role} {', '.join(m.label for m in of)}" for role, of in roles.items() if of)

    async def score(self, options: Options, path: Path, journal: Journal) -> Tally | None:
        cast = Cast.of(options)
        with contextlib.ExitStack() as stack:
            for context in {id(c.context): c.context for c in cast.teaching}.values():
                if isinstance(context, FunctionContext):
                    stack.enter_context(context.in_use())
            return await self._score(options, cast, path, journal)

    async def _score(self, options: Options, cast: Cast, path: Path, journal: Journal) -> Tally | None:
        plan = await preflight(options, cast, self._connections, path)
        if options.dry_run:  # first, as they are worth seeing even if the output is in the way
            print(literal("\n".join(first_prompts(plan))))
        check_settings(path, journal, plan)
        graders = await self._graders_for(options)
        earlier = await earlier_work(path, journal, plan)
        bill = bill_of(plan, path, journal, earlier)
        warn_of_disk(bill, path, options)
        if options.dry_run:
            print(literal(await bill_text(bill, plan)))
            return None
        try:
            with _playing(plan):
                return await complete(path, journal, plan, earlier, graders)
        except BaseException:
            await self._close_graders()  # some may be in the middle of a response
            raise

    async def branch(
        self, contents: Contents, records: list[Rollout], request: Request, options: Options, cache: Cache
    ) -> Contents:
        teaching = request.position is not None
        plan = await plan_for(contents, records, options, self._connections, teaching=teaching)
        graders, listener = await self._graders_for(options), partial(setattr, self, "status")
        try:
            with _playing(plan):
                return await branched(contents, records, request, plan, graders, cache, listener)
        except BaseException:
            await self._close_graders()
            raise

    async def close(self) -> None:
        try:
            await self._close_graders()
        finally:
            await self._connections.close()

    async def _graders_for(self, options: Options) -> Graders:
        """A process keeps the reward function that it loaded, so another or an edited one needs new ones."""
        graders = Graders(options.reward, options.grade_timeout)  # which starts no process yet
        # The pickle holds what the digest cannot see into, such as a library's object.
        loads = options.reward and (graders.pickled_reward, reward_digest(options.reward), os.getcwd())
        wanted = loads, options.grade_timeout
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


def _playing(plan: Plan) -> contextlib.AbstractContextManager[None]:
    return plan.environment.in_use() if plan.environment else contextlib.nullcontext()


def _allow_many_connections() -> None:
    """256 requests to each of several servers pass the usual limit on open files."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 8192 if hard == resource.RLIM_INFINITY else min(8192, hard)
        if 0 <= soft < wanted:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
