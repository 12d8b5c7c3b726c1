"""`score`: sample from a student, and have the student and its teachers score the same tokens."""

import asyncio
import concurrent.futures
import contextlib
import inspect
import sys
import tempfile
import threading
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from tokenwin.run import store
from tokenwin.run.journal import Journal, journal_path
from tokenwin.run.run import Run
from tokenwin.scoring.grading import Graders
from tokenwin.scoring.options import Options
from tokenwin.scoring.output.claim import claimed, output_path
from tokenwin.scoring.output.files import complete
from tokenwin.scoring.output.settings import check_settings
from tokenwin.scoring.output.tally import Tally, warn_of_gaps
from tokenwin.scoring.planning.preflight import preflight
from tokenwin.scoring.planning.prompt_checks import first_prompts
from tokenwin.text.literal import literal

P = ParamSpec("P")
T = TypeVar("T")


def _with_arguments_of(source: Callable[P, Any]) -> Callable[[Callable[..., T]], Callable[P, T]]:
    """Let help(), completion and type checkers see the options, which are declared once."""

    def decorate(function: Callable[..., T]) -> Callable[P, T]:
        signature = inspect.signature(source).replace(return_annotation=function.__annotations__["return"])
        function.__signature__ = signature  # type: ignore[attr-defined]
        return function

    return decorate


@_with_arguments_of(Options)
def score(**given: Any) -> Run:
    """Sample from `student`, then score those tokens under it and under each teacher and context.

    Takes each flag of `tokenwin score` in snake case, with `teachers` and `contexts` as lists. `dataset` may
    also be a list of problems. With `output`, the run is saved, and an interrupted call goes on where it
    stopped. Missing scores give a warning. `dry_run` prints the first prompts and returns an empty run.
    """
    options = Options.of(given)
    with tempfile.TemporaryDirectory(prefix="tokenwin-", ignore_cleanup_errors=True) as scratch:
        path = output_path(options, Path(scratch, "run.parquet"))
        return Run([] if score_to_file(options, path) is None else store.index(path))


def score_to_file(options: Options, path: Path) -> Tally | None:
    """Holds only the rollouts in flight in memory. Returns None for a dry run."""
    _allow_many_connections()
    with claimed(path, options), Journal(journal_path(path)) as journal:
        try:
            tally = _run_in_thread(_score(options, path, journal))
        finally:
            if not journal and not options.dry_run:  # it holds no work
                journal.close()
                journal.path.unlink(missing_ok=True)
    if tally is not None:
        warn_of_gaps(tally)
    return tally


async def _score(options: Options, path: Path, journal: Journal) -> Tally | None:
    async with AsyncExitStack() as stack:
        plan = await preflight(options, stack, path)
        if options.dry_run:  # first, as they are worth seeing even if the output is in the way
            print(literal("\n".join(first_prompts(plan))))
        check_settings(path, journal, plan)
        graders = Graders(options.reward, options.grade_timeout)
        stack.push_async_callback(graders.close)
        await graders.check()
        if options.dry_run:
            return None
        return await complete(path, journal, plan, graders)


def _run_in_thread(work: Coroutine[Any, Any, T]) -> T:
    """On a loop of its own, since Jupyter's is already running. Ctrl-C cancels it and waits for that."""
    interrupted = threading.Event()

    async def until_interrupted() -> T:
        task = asyncio.ensure_future(work)
        while not task.done() and not interrupted.is_set():
            await asyncio.wait([task], timeout=0.1)
        task.cancel()
        return await task

    with concurrent.futures.ThreadPoolExecutor(1, "tokenwin") as thread:
        try:
            return thread.submit(asyncio.run, until_interrupted()).result()
        finally:
            interrupted.set()


def _allow_many_connections() -> None:
    """256 requests to each of several servers pass the usual limit on open files."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 8192 if hard == resource.RLIM_INFINITY else min(8192, hard)
        if 0 <= soft < wanted:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
