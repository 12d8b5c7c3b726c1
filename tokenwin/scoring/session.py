"""`connect` and `score`: sample from a student, and have it and its teachers score the same tokens."""

import inspect
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from tokenwin.errors import InputError
from tokenwin.files import PathLike, expanded, locked
from tokenwin.run import store
from tokenwin.run.run import Run
from tokenwin.scoring.branching.request import Request
from tokenwin.scoring.options import Options
from tokenwin.scoring.output.tally import Tally
from tokenwin.scoring.probing import ProbePrompt, Probes
from tokenwin.scoring.runner import Runner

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

    def __init__(self, options: Options) -> None:
        # `runner` is for the rest of tokenwin. It is no part of the public interface.
        self._options, self.runner = options, Runner(lasting=True)
        self._probes = Probes(self.runner)
        try:
            self._models = self.runner.connect(options)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Session{'' if self.runner.is_open else ', closed'}: {self._models or 'no model yet'}>"

    def probe(
        self, prompt: ProbePrompt, response: str | None = None, hints: Any = None, **options: Any
    ) -> Run:
        """Score one response under each hint. In a notebook, the run shows as coloured text.

            session.probe("What is 7 * 8?", "It is 56.", hints={"a": "It is 56.", "b": "It is 54."})

        `prompt` is text, messages or a `Problem`. With no `response`, the student writes one, and keeps it
        for that `seed`. A hint is plain text, a template or a function, and is scored again only once it
        changes. With no teacher, the student is its own. `options` are those of `score`.
        """
        return self._probes.probe(self._options, prompt, response, hints, options)

    @_method_with_arguments_of(Options)
    def score(self, **given: Any) -> Run:
        """Like `tokenwin.score`, with the options of `connect`. Those given here win, for this call only.

        None brings back an option's default. A model that is new to the session is connected now.
        """
        return self.runner.score(self._options.overridden(given))

    def branch(
        self,
        run: Run,
        rollout: int | None = None,
        position: int | None = None,
        *,
        samples: int = 16,
        budget: int = 512,
        seed: int | None = None,
        output: PathLike | None = None,
    ) -> Run:
        """Continue a rollout, and return `run` with the continuations added. `run.branches()` lists them.

        With `position`, its first that many tokens are kept, and there are `samples` of each kind: by the
        student, by the student after the token that it sampled or a teacher prefers, and by each teacher.
        Without, at most `budget` are spent on finding where the student's chance of success changes, which
        `tw.pivots` lists. With no `rollout`, they are wrong ones of problems that the student can solve.
        Another `seed` adds more. With `output`, the run is saved there, and an interrupted call goes on.
        """
        if not isinstance(run, Run):
            raise InputError(f"branch takes a run, not {run!r:.40}. Open a file with tw.load.")
        request = Request(rollout, position, samples, budget)
        options = self._options.overridden({} if seed is None else {"seed": seed})
        if output is None:
            return self.runner.branch(run, request, options, None)
        store.check_output(path := expanded(output))
        with locked(path):
            return self.runner.branch(run, request, options, path)

    def close(self) -> None:
        """Free the models and end the grading processes, once a call in another thread has finished."""
        self.runner.close()


@_with_arguments_of(Options)
def connect(**given: Any) -> Session:
    """Connect to the models now, and keep them ready for any number of calls of `Session.score`.

    Takes the options of `score`, which then hold for each call that does not give its own:

        with tw.connect(student="localhost:30000", teachers=["self"]) as session:
            hinted = session.score(dataset="math500.jsonl", contexts=["answer_only"])
            solved = session.score(dataset="math500.jsonl", contexts=["full"])
    """
    return Session(Options.of(given))


@_with_arguments_of(Options)
def score(**given: Any) -> Run:
    """Sample from `student`, then score those tokens under it and under each teacher and context.

    Takes each flag of `tokenwin score` in snake case, with `teachers` and `contexts` as lists. `dataset` may
    also be a list of problems. With `output`, the run is saved, and an interrupted call goes on where it
    stopped. Missing scores give a warning. `dry_run` prints the first prompts and what the job would cost,
    and returns an empty run. To score several times with the same models, see `connect`.
    """
    options = Options.of(given)
    with closing(Runner(lasting=False)) as runner:
        return runner.score(options)


def score_to_file(options: Options, path: Path) -> Tally | None:
    """Holds only the rollouts in flight in memory. Returns None for a dry run."""
    with closing(Runner(lasting=False)) as runner:
        return runner.to_file(options, path)
