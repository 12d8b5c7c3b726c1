"""`tokenwin plot`."""

import contextlib
import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tokenwin.cli.live_page import saving_live
from tokenwin.cli.options import (
    DEFAULT_RUN,
    DEFAULT_TIE,
    READABLE,
    LossName,
    Minus,
    ResponseKey,
    RightAbove,
    Tie,
    Tokenizer,
    UseSample,
    chosen_source,
    source_of,
    viewed,
)
from tokenwin.errors import InputError, count, warn
from tokenwin.files import but_near, check_writable, expanded
from tokenwin.text.literal import literal

if TYPE_CHECKING:
    from tokenwin.inputs.following import Follower
    from tokenwin.run.run import Run
    from tokenwin.views.explorer.server import Server

DEFAULT_PAGE = Path("token_winner_interactive.html")
_PAGE_SUFFIXES = (".html", ".htm")
_SECONDS_BETWEEN_LOOKS = 0.5


def _option(help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, show_default=False, **more)


def plot(
    run_file: Annotated[
        str | None,
        typer.Argument(metavar="RUN", help=f"{READABLE} Default: {DEFAULT_RUN}.", show_default=False),
    ] = None,
    input: Annotated[str | None, _option("This is another way to give RUN.", metavar="RUN")] = None,
    use_sample: UseSample = False,
    output: Annotated[
        Path | None,
        _option(
            "Write the page to this .html file, or only the heatmap to a .png, .svg or .pdf file. "
            f"Default: {DEFAULT_PAGE}."
        ),
    ] = None,
    loss: LossName = None,
    minus: Minus = None,
    n_bins: Annotated[int, typer.Option(min=1, help="Divide the heatmap into this many columns.")] = 200,
    align: Annotated[
        str | None,
        _option(
            "Line the rollouts up at their start or their end, or stretch them to one width (relative). "
            "Default: relative.",
            metavar="relative|start|end",
        ),
    ] = None,
    show_last_k_tokens: Annotated[
        int | None, _option("Open the page on each rollout's last K tokens.", metavar="K", min=1)
    ] = None,
    show_first_k_tokens: Annotated[
        int | None, _option("Open the page on each rollout's first K tokens.", metavar="K", min=1)
    ] = None,
    tie: Tie = DEFAULT_TIE,
    max_requests: Annotated[
        int | None, _option("Keep only the first N rollouts.", metavar="N", min=1)
    ] = None,
    tokenizer: Tokenizer = None,
    response_key: ResponseKey = None,
    right_above: RightAbove = None,
    serve: Annotated[
        bool | None,
        _option("Serve the page on 127.0.0.1 instead of writing it. This suits a run of any size."),
    ] = None,
    follow: Annotated[
        bool,
        _option("Serve the page, and update it as training steps or scored rollouts arrive.", "--follow"),
    ] = False,
    port: Annotated[int | None, _option("Serve on this port. Default: a free one.", min=0, max=65535)] = None,
    open_browser: Annotated[bool, _option("Open the result in a browser.", "--open")] = False,
    student: Annotated[
        str | None,
        _option(
            "Serve a live page, in which this student can continue a rollout from any token.", metavar="MODEL"
        ),
    ] = None,
    teacher: Annotated[
        list[str] | None,
        _option(
            "Serve a live page, in which this teacher scores hints that you type. Repeat it for several.",
            metavar="MODEL",
        ),
    ] = None,
    reward: Annotated[
        str | None,
        _option("For a live page, name the reward function that graded the run.", metavar="MODULE:F"),
    ] = None,
    environment: Annotated[
        str | None,
        _option("For a live page, name the environment that the run was sampled in.", metavar="NAME"),
    ] = None,
    config: Annotated[
        Path | None, _option("For a live page, read the models and limits from this TOML file of `score`.")
    ] = None,
) -> None:
    """Write or serve an interactive page with a heatmap of the run and every rollout's coloured text.

    \b
    For example:
      tokenwin plot run.parquet --open
      tokenwin plot run.parquet --output heatmap.pdf
      tokenwin plot runs/training --follow
    """
    from tokenwin.inputs.following import Follower
    from tokenwin.inputs.load import load
    from tokenwin.inputs.rows.columns import Keys
    from tokenwin.run.run import Run
    from tokenwin.views import image
    from tokenwin.views.explorer.page import write_page
    from tokenwin.views.explorer.server import Server
    from tokenwin.views.explorer.viewer import Explorer

    if run_file and input:
        raise InputError("Name the run once: as an argument, or with --input.")
    if show_last_k_tokens and show_first_k_tokens:
        raise InputError(
            "Give one of --show-last-k-tokens and --show-first-k-tokens, not both. You can switch between "
            "them in the page."
        )
    is_live = bool(student or teacher or config)
    if reward and not is_live:
        raise InputError("--reward is used only by a live page. Give --student too, or leave it out.")
    if environment and not is_live:
        raise InputError("--environment is used only by a live page. Give --student too, or leave it out.")
    if is_live and serve is False:
        raise InputError("Only a served page can call models. Leave out --no-serve, or leave out the models.")
    if follow:
        at_odds: dict[str, object] = {"--no-serve": serve is False, "--sample": use_sample}
        at_odds |= {"--max-requests": max_requests, "--output": output}
        at_odds |= {"--student": student, "--teacher": teacher, "--config": config}
        if flag := next((flag for flag, given in at_odds.items() if given), None):
            raise InputError(
                f"--follow serves a run as it grows, and cannot be combined with {flag}. Leave one out."
            )
    serving = follow or is_live or (port is not None if serve is None else serve)
    source = source_of(run_file or input) if follow else chosen_source(run_file or input, use_sample)
    if follow and not isinstance(source, Path):
        raise InputError("--follow watches files, not a database. Leave it out to read what is there now.")
    target = expanded(output) if output else None if serving else DEFAULT_PAGE
    if target:
        _check_output(target)

    def shown(whole: Run) -> Run:
        run = viewed(whole, right_above=right_above, minus=minus, loss=loss)
        run = run.last(show_last_k_tokens) if show_last_k_tokens else run
        return run.first(show_first_k_tokens) if show_first_k_tokens else run

    with contextlib.ExitStack() as stack:
        server = stack.enter_context(Server(port or 0)) if serving else None
        follower, notes = None, []
        if follow and isinstance(source, Path):
            follower = Follower(source, tokenizer, Keys(response=response_key), shown)
            whole = run = _first_run(follower)
        else:
            whole = load(source, tokenizer, response_key=response_key)
            run = shown(whole)
        if max_requests and max_requests < len(run):
            notes.append(
                f"--max-requests left out {len(run) - max_requests:,} of {count(len(run), 'rollout')}."
            )
            warn(notes[0])
            run = Run(run.contents.part(run.contents.index[:max_requests]))
        title = f"sample {run_file or input or 'run'}" if use_sample else source.name
        live = None
        if is_live:
            from tokenwin.scoring.session import connect

            given: dict[str, Any] = {"teachers": teacher or None, "reward": reward, "config": config}
            given["environment"] = environment
            session = stack.enter_context(connect(student=student, tokenizer=tokenizer, **given))
            live = stack.enter_context(saving_live(run, session, whole, None if use_sample else source))
        explorer = Explorer(
            run, title=title, n_bins=n_bins, align=align, tie=tie, notes=notes, live=live, follower=follower
        )
        if target:
            if target.suffix.lower() in _PAGE_SUFFIXES:
                write_page(explorer, target)
            else:
                from tokenwin.views.charts.heatmap import heatmap

                image.save_image(heatmap(run, n_bins, align=align, tie=tie), target)
            print(
                literal(f"Wrote {target}: {count(len(run), 'rollout')}, {target.stat().st_size / 1e6:.3g} MB")
            )
        if server:
            server.show(explorer)
            _serve(server, open_browser)
        elif target and open_browser:
            _open(target.resolve().as_uri())


def _first_run(follower: "Follower") -> "Run":
    """Waits, since the page may be started before the training or the job."""
    said = None
    while not follower.run:
        if follower.unready:
            why = f"for more scores in {follower.path}. So far: {follower.unready}"
        elif os.path.exists(follower.path):
            why = f"for the first rollouts in {follower.path}."
        else:
            why = f"for {follower.path}, which does not exist yet{but_near(follower.path)}."
        if why != said:
            print(literal(f"Waiting {why}"), file=sys.stderr, flush=True)
        said = why
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        follower.poll()
    return follower.run


def _check_output(path: Path) -> None:
    from tokenwin.views import image

    if path.suffix.lower() in image.SUFFIXES:
        image.check_can_save(path)
    elif path.suffix.lower() not in _PAGE_SUFFIXES:
        raise InputError(f"The output {path} must end in .html, {', '.join(image.SUFFIXES)}.")
    check_writable(path)


def _serve(server: "Server", open_browser: bool) -> None:
    port = server.server_port
    print(server.url, flush=True)
    tunnel = f"ssh -L {port}:127.0.0.1:{port} THIS_HOST"
    print(
        f"Press Ctrl-C to stop. To open the page from another machine, first run: {tunnel}", file=sys.stderr
    )
    if open_browser:
        _open(server.url)
    with contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()


def _open(url: str) -> None:
    import webbrowser

    if not webbrowser.open(url):
        warn("No browser could be started here. Open the page yourself.")
