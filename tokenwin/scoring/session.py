"""`connect` and `score`: sample from a student, and have it and its teachers score the same tokens."""

import inspect
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from tokenwin.run.run import Run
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
        self._options, self._runner = options, Runner(lasting=True)
        self._probes = Probes(self._runner)
        try:
            self._models = self._runner.connect(options)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Session{'' if self._runner.is_open else ', closed'}: {self._models or 'no model yet'}>"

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
        return self._runner.score(self._options.overridden(given))

    def close(self) -> None:
        """Free the models and end the grading processes, once a call in another thread has finished."""
        self._runner.close()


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
