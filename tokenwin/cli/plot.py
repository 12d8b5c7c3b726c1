"""`tokenwin plot`."""

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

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
    viewed,
)
from tokenwin.errors import InputError, count, warn
from tokenwin.files import check_writable, expanded
from tokenwin.text.literal import literal

if TYPE_CHECKING:
    from tokenwin.views.server import Server

DEFAULT_PAGE = Path("token_winner_interactive.html")
_PAGE_SUFFIXES = (".html", ".htm")


def _option(help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, show_default=False, **more)


def plot(
    run_file: Annotated[
        Path | None,
        typer.Argument(metavar="RUN", help=f"{READABLE} Default: {DEFAULT_RUN}.", show_default=False),
    ] = None,
    input: Annotated[Path | None, _option("The same as RUN.")] = None,
    use_sample: UseSample = False,
    output: Annotated[
        Path | None, _option(f"The page, or a .png, .svg or .pdf of the heatmap. Default: {DEFAULT_PAGE}.")
    ] = None,
    loss: LossName = None,
    minus: Minus = None,
    n_bins: Annotated[int, typer.Option(min=1, help="Columns of the heatmap.")] = 200,
    align: Annotated[str | None, _option("relative, start or end. Default: relative.", metavar="HOW")] = None,
    show_last_k_tokens: Annotated[
        int | None, _option("Open on the last K tokens.", metavar="K", min=1)
    ] = None,
    show_first_k_tokens: Annotated[
        int | None, _option("Open on the first K tokens.", metavar="K", min=1)
    ] = None,
    tie: Tie = DEFAULT_TIE,
    max_requests: Annotated[
        int | None, _option("Keep only the first N rollouts.", metavar="N", min=1)
    ] = None,
    tokenizer: Tokenizer = None,
    response_key: ResponseKey = None,
    right_above: RightAbove = None,
    serve: Annotated[bool | None, _option("Serve the page on 127.0.0.1, for runs of any size.")] = None,
    port: Annotated[int | None, _option("Serve on this port. Default: a free one.", min=0, max=65535)] = None,
    open_browser: Annotated[bool, _option("Open the result in a browser.", "--open")] = False,
) -> None:
    """Write the explorer: a heatmap of the run, and every rollout's coloured text."""
    from tokenwin.inputs.load import load
    from tokenwin.inputs.sample import sample
    from tokenwin.run.run import Run
    from tokenwin.views import image
    from tokenwin.views.explorer import Explorer
    from tokenwin.views.page import write_page
    from tokenwin.views.server import Server

    if sum(map(bool, (run_file, input, use_sample))) > 1:
        raise InputError("Name the run once: as an argument, with --input, or with --sample.")
    if show_last_k_tokens and show_first_k_tokens:
        raise InputError("Give one of --show-last-k-tokens and --show-first-k-tokens. The page can switch.")
    serving = port is not None if serve is None else serve
    source = expanded(run_file or input or DEFAULT_RUN)
    if not (run_file or input or use_sample or any(Path().glob(f"{DEFAULT_RUN}*"))):  # its journal would do
        raise InputError(
            f"{DEFAULT_RUN} does not exist. Name a run, make one with `tokenwin score`, or try --sample."
        )
    target = expanded(output) if output else None if serving else DEFAULT_PAGE
    if target:
        _check_output(target)
    with Server(port or 0) if serving else contextlib.nullcontext() as server:
        run = sample() if use_sample else load(source, tokenizer, response_key=response_key)
        run, notes = viewed(run, right_above=right_above, minus=minus, loss=loss), []
        if max_requests and max_requests < len(run):
            notes.append(
                f"--max-requests left out {len(run) - max_requests:,} of {count(len(run), 'rollout')}."
            )
            warn(notes[0])
            run = Run(run.contents.part(run.contents.index[:max_requests]))
        run = run.last(show_last_k_tokens) if show_last_k_tokens else run
        run = run.first(show_first_k_tokens) if show_first_k_tokens else run
        title = "sample run" if use_sample else source.name
        explorer = Explorer(run, title=title, n_bins=n_bins, align=align, tie=tie, notes=notes)
        if target:
            if target.suffix.lower() in _PAGE_SUFFIXES:
                write_page(explorer, target)
            else:
                from tokenwin.views.heatmap import heatmap

                image.save_image(heatmap(run, n_bins, align=align, tie=tie), target)
            print(
                literal(f"Wrote {target}: {count(len(run), 'rollout')}, {target.stat().st_size / 1e6:.3g} MB")
            )
        if server:
            server.show(explorer)
            _serve(server, open_browser)
        elif target and open_browser:
            _open(target.resolve().as_uri())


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
    print(f"Ctrl-C stops it. From another machine: ssh -L {port}:127.0.0.1:{port} THIS_HOST", file=sys.stderr)
    if open_browser:
        _open(server.url)
    with contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()


def _open(url: str) -> None:
    import webbrowser

    if not webbrowser.open(url):
        warn("No browser could be started here. Open the page yourself.")
