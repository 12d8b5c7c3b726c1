"""`tokenwin score`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from tokenwin.cli.options import DEFAULT_RUN, READABLE

INCOMPLETE = 3  # the exit code of a run that was saved with gaps

_MODELS, _PROBLEMS, _SAMPLING, _PROMPTS, _OUTPUT, _SERVERS = (
    "Models",
    "Problems",
    "Sampling",
    "Prompts",
    "Output",
    "Servers",
)


def _option(panel: str, help: str, default: str = "", *names: str, metavar: str | None = None) -> Any:
    """Every flag defaults to None, which leaves the choice to the library."""
    return typer.Option(
        *names,
        help=f"{help} Default: {default}." if default else help,
        rich_help_panel=panel,
        show_default=False,
        metavar=metavar,
    )


def score(
    student: Annotated[
        str | None,
        _option(
            _MODELS,
            "A server's URL, a Hugging Face name or a folder. NAME= in front labels it.",
            metavar="MODEL",
        ),
    ] = None,
    teacher: Annotated[
        list[str] | None,
        _option(_MODELS, "Like --student, or 'self'. Repeat it for several.", metavar="MODEL"),
    ] = None,
    context: Annotated[
        list[str] | None,
        _option(
            _MODELS,
            "What the teachers see: same_as_student, answer_only, full, masked_reasoning, hidden_think, "
            "hidden_think_full, pi, conciseness, wrong_answer, other_solution, feedback, sibling_solution, "
            "or your own as NAME=FILE.j2 or NAME=module:function. Repeat it for several.",
            "same_as_student, and answer_only for self",
            metavar="NAME",
        ),
    ] = None,
    tokenizer: Annotated[
        str | None,
        _option(_MODELS, "The student's tokenizer, if its path exists only on the server.", metavar="NAME"),
    ] = None,
    teacher_tokenizer: Annotated[
        str | None, _option(_MODELS, "The same for the teachers.", metavar="NAME")
    ] = None,
    trust_remote_code: Annotated[
        bool | None, _option(_MODELS, "Let a model run code of its own.", "", "--trust-remote-code")
    ] = None,
    dataset: Annotated[
        list[str] | None,
        _option(
            _PROBLEMS,
            "A JSONL, JSON, Parquet or CSV file, a folder, or a Hugging Face data set as NAME:CONFIG@SPLIT. "
            "Repeat it for several. With --rollouts, it supplies their prompts.",
            "the bundled problems",
            metavar="PATH",
        ),
    ] = None,
    rollouts: Annotated[
        Path | None,
        _option(_PROBLEMS, f"Score these rollouts, keeping their scores, and sample none. {READABLE}"),
    ] = None,
    shard: Annotated[
        str | None, _option(_PROBLEMS, "Do part I of N, from 0, into the folder --output.", metavar="I/N")
    ] = None,
    max_problems: Annotated[
        int | None, _option(_PROBLEMS, "Take the first N, shared evenly among the data sets.", metavar="N")
    ] = None,
    shuffle: Annotated[
        bool | None, _option(_PROBLEMS, "Make --max-problems a seeded draw.", "", "--shuffle")
    ] = None,
    input_key: Annotated[
        str | None,
        _option(
            _PROBLEMS, "The prompt's column, or fall-backs: problem,question.", "detected", metavar="KEY"
        ),
    ] = None,
    answer_key: Annotated[
        str | None,
        _option(
            _PROBLEMS, "The answer's column, such as reward_model.ground_truth.", "detected", metavar="KEY"
        ),
    ] = None,
    solution_key: Annotated[
        str | None, _option(_PROBLEMS, "The solution's column.", "detected", metavar="KEY")
    ] = None,
    response_key: Annotated[
        str | None, _option(_PROBLEMS, "The response's column in --rollouts.", "detected", metavar="KEY")
    ] = None,
    prompt_template: Annotated[
        str | None,
        _option(
            _PROBLEMS,
            "Build the question from a row's columns with Jinja, given as text or as a file: "
            "'{{ context }} {{ question }}'.",
            metavar="TEMPLATE",
        ),
    ] = None,
    n_samples_per_prompt: Annotated[int | None, _option(_SAMPLING, "Rollouts per problem.", "1")] = None,
    max_new_tokens: Annotated[
        int | None, _option(_SAMPLING, "Lowered to what the model can hold.", "8192")
    ] = None,
    temperature: Annotated[
        float | None, _option(_SAMPLING, "For sampling only; scores are always raw.", "1")
    ] = None,
    top_p: Annotated[float | None, _option(_SAMPLING, "For sampling only.", "1")] = None,
    seed: Annotated[int | None, _option(_SAMPLING, "Seeds the sampling and the draw.", "0")] = None,
    student_thinking: Annotated[
        str | None,
        _option(_PROMPTS, "on, off or auto, which leaves it to the chat template.", "auto", metavar="MODE"),
    ] = None,
    teacher_thinking: Annotated[
        str | None, _option(_PROMPTS, "on, off or auto.", "as the student", metavar="MODE")
    ] = None,
    chat_template_kwargs: Annotated[
        str | None, _option(_PROMPTS, "More variables for the chat template.", metavar="JSON")
    ] = None,
    answer_format: Annotated[
        str | None,
        _option(_PROMPTS, "boxed, answer or auto: what is asked for and graded.", "auto", metavar="FORMAT"),
    ] = None,
    mask_ratio: Annotated[
        float | None, _option(_PROMPTS, "The share of tokens that masked_reasoning hides.", "0.5")
    ] = None,
    reward: Annotated[
        str | None,
        _option(
            _PROMPTS,
            "Grade with your own f(response, problem), which may add feedback to its score.",
            metavar="MODULE:F",
        ),
    ] = None,
    grade_timeout: Annotated[float | None, _option(_PROMPTS, "Seconds to grade one response.", "10")] = None,
    right_above: Annotated[
        float | None,
        _option(_PROMPTS, "Where rewards are not pass or fail, count those above X as right.", metavar="X"),
    ] = None,
    top_logprobs: Annotated[
        int | None, _option(_OUTPUT, "Keep each model's top K tokens, entropy, KL and JSD.", metavar="K")
    ] = None,
    teacher_samples: Annotated[
        int | None, _option(_OUTPUT, "Have each teacher answer each problem N times.", metavar="N")
    ] = None,
    config: Annotated[
        Path | None, _option(_OUTPUT, "A TOML file with any of these options. Flags win.")
    ] = None,
    output: Annotated[
        Path | None,
        _option(_OUTPUT, "A .parquet or .jsonl file. The same settings fill its gaps.", str(DEFAULT_RUN)),
    ] = None,
    overwrite: Annotated[
        bool | None, _option(_OUTPUT, "Replace an existing output.", "", "--overwrite")
    ] = None,
    dry_run: Annotated[
        bool | None,
        _option(_OUTPUT, "Check everything, print the first problem's prompts and stop.", "", "--dry-run"),
    ] = None,
    concurrency: Annotated[int | None, _option(_SERVERS, "Sampling requests in flight.", "256")] = None,
    score_concurrency: Annotated[
        int | None, _option(_SERVERS, "Scoring requests in flight, per server.", "--concurrency")
    ] = None,
    score_chunk_tokens: Annotated[
        int | None, _option(_SERVERS, "Score this many tokens per request.", "all")
    ] = None,
    retries: Annotated[int | None, _option(_SERVERS, "More tries for a failed request.", "5")] = None,
    timeout: Annotated[float | None, _option(_SERVERS, "Seconds to wait for one reply.", "3600")] = None,
) -> None:
    """Sample from a student, and have it and its teachers score the same tokens."""
    if not score_and_print(dict(locals())):
        raise typer.Exit(INCOMPLETE)


def score_and_print(given: dict[str, Any]) -> bool:
    """Returns whether nothing is missing."""
    from tokenwin.inputs.problem_sets.sources import Name
    from tokenwin.scoring.options import Options
    from tokenwin.scoring.output.claim import output_path
    from tokenwin.scoring.session import score_to_file

    options = Options.of(given | {"dataset": [Name(name) for name in given.get("dataset") or []] or None})
    path = output_path(options, DEFAULT_RUN)
    try:
        tally = score_to_file(options, path)
    except (KeyboardInterrupt, SystemExit):
        print("Stopped. Finished work is kept: the same command goes on from here.", file=sys.stderr)
        raise
    if tally is not None:
        from tokenwin.views.terminal import print_saved_run

        print_saved_run(path)
    return tally is None or tally.is_whole
