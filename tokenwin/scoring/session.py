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
    """Models that stay connected, with their tokenizers and graders. Get one from `tw.connect`.

    Use it in a `with` block, or call `close` when you are done. If several threads call it at once, each
    waits for the one before.

    Example:
        >>> with tw.connect(student="localhost:30000") as session:  # doctest: +SKIP
        ...     run = session.probe("What is 7 * 8?", "7 * 8 = 56", hints={"told": "It is 56."})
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
        """Score one response under each of several hints, to see what each hint changes.

        If you call it again for the same response, only the hints that changed are scored again. If the
        session has no teacher, the student is its own.

        Args:
            prompt: The question as text, a list of chat messages, or a `tw.Problem`.
            response: The text to score. If it is None, the student writes a response, which is kept for
                later calls with the same prompt and `seed`.
            hints: A dict from names to hints, or a list as for `contexts`. A hint is plain text, a Jinja
                template or a function. By default, the session's contexts are used.
            **options: Options of `tw.score`, for this call only. Those that are about a whole run, such as
                `dataset` and `output`, are refused.

        Returns:
            A run of one rollout, which a notebook shows as coloured text.

        Example:
            >>> session = tw.connect(student="localhost:30000")  # doctest: +SKIP
            >>> hints = {"right": "It is 56.", "wrong": "It is 54."}
            >>> session.probe("What is 7 * 8?", "7 * 8 = 56", hints)  # doctest: +SKIP
        """
        return self._probes.probe(self._options, prompt, response, hints, options)

    @_method_with_arguments_of(Options)
    def score(self, **given: Any) -> Run:
        """Sample and score with the session's models, as `tw.score` does.

        It takes the arguments of `tw.score`. Those given here replace those of `tw.connect` for this call
        only, and None brings back an option's default. A model that is new to the session is connected now.

        Example:
            >>> session = tw.connect(student="localhost:30000", teachers=["self"])  # doctest: +SKIP
            >>> hinted = session.score(contexts=["answer_only"])  # doctest: +SKIP
            >>> with_control = session.score(rollouts=hinted, contexts=["wrong_answer"])  # doctest: +SKIP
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
        """Sample continuations of a rollout, to find where it went wrong and what the teachers would do.

        With a `position`, the rollout is continued from there by the student, by each teacher, and by the
        student again after each of the tokens in question: the one that it sampled, and each teacher's
        likeliest, if the run holds top tokens. Without one, tokenwin searches for the tokens at which the
        student's chance of success changes.

        Args:
            run: The run that holds the rollout. It must have been made with this session's student.
            rollout: The rollout's number. By default, the search picks wrong rollouts of problems that the
                student solved in another rollout.
            position: How many of the rollout's tokens to keep.
            samples: How many continuations of each kind to sample at `position`.
            budget: The most continuations that a search may sample.
            seed: Seeds the sampling, in place of the session's seed. Another seed adds more continuations.
            output: A file in which to save the result. If the call is interrupted, repeating it resumes.

        Returns:
            A copy of `run` with the continuations added. `run.branches()` lists them, and `tw.pivots(run)`
            lists the turning points that a search confirmed.

        Example:
            >>> session = tw.connect(student="localhost:30000")  # doctest: +SKIP
            >>> run = session.branch(tw.load("run.parquet"), rollout=77)  # doctest: +SKIP
            >>> tw.pivots(run)  # doctest: +SKIP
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
        """Free the models and end the grading processes, after any call in another thread has finished."""
        self.runner.close()


@_with_arguments_of(Options)
def connect(**given: Any) -> Session:
    """Connect to models once, and keep them ready to probe, score and branch any number of times.

    It takes the arguments of `tw.score`, which become the defaults of the session's calls. A wrong address,
    tokenizer or reward function fails here.

    Returns:
        A `tw.Session`. Close it, or use it in a `with` block.

    Example:
        >>> with tw.connect(student="localhost:30000", teachers=["self"]) as session:  # doctest: +SKIP
        ...     told = session.score(dataset="math500.jsonl", contexts=["answer_only"])
        ...     shown = session.score(rollouts=told, contexts=["full"])
    """
    return Session(Options.of(given))


@_with_arguments_of(Options)
def score(**given: Any) -> Run:
    """Sample responses from a student, and have it and each teacher score the same tokens.

    The arguments are the flags of `tokenwin score`, in snake case. To score several times with the same
    models, use `tw.connect`.

    Args:
        student: The model that writes the responses: an SGLang or vLLM server's URL, or a Hugging Face
            name or a folder to run in this process. "NAME=MODEL" labels it.
        teachers: The models that score the student's tokens, given in the same way. "self" is the student.
        contexts: What the teachers see that the student did not: a list of built-in contexts such as
            "answer_only", or a dict from your own names to hints, Jinja templates or functions. The default
            is "answer_only" for "self", and "same_as_student" for other teachers.
        templates: Your own contexts by name, for `contexts` and `combinations` to choose from.
        combinations: Dicts with a "teacher", and optionally a "context" and "thinking". Only those are
            scored, instead of every teacher under every context.
        dataset: The problems: a file, a folder, a Hugging Face data set as "name:config@split", a
            DataFrame, or a list of questions, dicts or `tw.Problem`. The default is a bundled set of easy
            arithmetic.
        rollouts: A run, or anything that `tw.load` opens, to score instead of sampling new responses.
        output: A .parquet or .jsonl file in which to save the run. Repeating an interrupted call resumes it.
        overwrite: Replace `output` if it exists.
        max_problems: Use only this many problems, shared evenly among the data sets.
        shuffle: Pick those problems at random, instead of taking the first.
        n_samples_per_prompt: How many rollouts to sample of each problem.
        max_new_tokens: The longest response, in tokens.
        temperature, top_p: How to sample. They do not change the stored log-probs.
        seed: Seeds the sampling, `shuffle`, and the random parts of hints.
        student_thinking, teacher_thinking: "on", "off", or "auto" to let the chat template decide. The
            teachers follow the student by default.
        chat_template_kwargs: More variables for the chat templates.
        answer_format: Ask for the final answer in a box ("boxed") or on a last line ("answer"), and grade
            only that. "auto" asks for a box, and grades any usual format.
        tokenizer, teacher_tokenizer: A Hugging Face name or a folder, for a model whose path exists only on
            its server.
        top_logprobs: Also store this many of each model's likeliest tokens at every position. They give the
            entropy, KL and JSD, and losses that are divergences need them.
        teacher_samples: Have each teacher also answer each problem this many times.
        mask_ratio: The share of the solution's tokens that the context "masked_reasoning" hides.
        reward: Your own grader, `reward(response, problem)`, which returns a score or (score, feedback).
        grade_timeout: The most seconds to spend on grading one response.
        right_above: Count a reward above this as right, if the rewards are not pass or fail.
        shard: "i/n" splits the problems into n parts, and does only part i, counting from 0.
        concurrency, score_concurrency: The most sampling and scoring requests to send to a server at once.
        score_chunk_tokens: The most tokens to score in one request to SGLang.
        retries, timeout: How often to retry a failed request, and how many seconds to wait for a reply.
        input_key, answer_key, solution_key: The columns of the prompt, the correct answer and the reference
            solution, if their names are unusual.
        response_key: The column of the responses in `rollouts`.
        prompt_template: A Jinja template, or its file, that builds the question from a row's columns.
        min_pixels, max_pixels: Resize images to lie within these sizes.
        image_folder: A folder from which images may be read, besides the data set's own.
        fetch_images: Download the images that rows give as URLs.
        environment: Let the model call tools: "python", a list of functions or their file, or a class that
            makes your own environment from a `tw.Problem`.
        max_turns, max_observation_tokens, environment_timeout: End a rollout after this many turns, after
            a tool's output of more tokens than this, or once its tools have taken this many seconds.
        max_open_episodes: The most environments to keep open at once.
        trust_remote_code: Run the Python code that comes with a model or its tokenizer.
        config: A TOML file with any of these options. Arguments override it.
        dry_run: Only print the first problem's prompts and the estimated cost, and return an empty run.

    Returns:
        The run. A score that could not be computed is null, with a reason, and gives a warning.

    Example:
        >>> run = tw.score(  # doctest: +SKIP
        ...     student="localhost:30000",
        ...     teachers=["self"],
        ...     contexts=["answer_only", "wrong_answer"],
        ...     dataset="math500.jsonl",
        ...     max_problems=32,
        ... )
        >>> tw.summary(run)  # doctest: +SKIP
    """
    options = Options.of(given)
    with closing(Runner(lasting=False)) as runner:
        return runner.score(options)


def score_to_file(options: Options, path: Path) -> Tally | None:
    """Holds only the rollouts in flight in memory. Returns None for a dry run."""
    with closing(Runner(lasting=False)) as runner:
        return runner.to_file(options, path)
