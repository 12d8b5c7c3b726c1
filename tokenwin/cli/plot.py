"""`tokenwin plot`."""

from pathlib import Path
from typing import Annotated

import typer

from tokenwin.cli.score import DEFAULT_RUN
from tokenwin.errors import InputError, count, warn
from tokenwin.text.literal import literal

DEFAULT_PAGE = Path("token_winner_interactive.html")


def plot(
    run_file: Annotated[
        Path | None, typer.Argument(metavar="[RUN]", help=f"Default: {DEFAULT_RUN}.", show_default=False)
    ] = None,
    input: Annotated[Path | None, typer.Option(help="The same as RUN.", show_default=False)] = None,
    output: Annotated[
        Path | None, typer.Option(help=f"An .html file. Default: {DEFAULT_PAGE}.", show_default=False)
    ] = None,
    n_bins: Annotated[int, typer.Option(help="Columns of the heatmap.")] = 200,
    align: Annotated[
        str | None,
        typer.Option(metavar="HOW", help="relative, start or end. Default: relative.", show_default=False),
    ] = None,
    show_last_k_tokens: Annotated[
        int | None,
        typer.Option(metavar="K", help="Open on each rollout's last K tokens.", show_default=False),
    ] = None,
    show_first_k_tokens: Annotated[
        int | None,
        typer.Option(metavar="K", help="Open on each rollout's first K tokens.", show_default=False),
    ] = None,
    tie: Annotated[float, typer.Option(help="Deltas within this many nats of 0 are ties.")] = 0.05,
    max_requests: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Keep only the first N rollouts.", show_default=False),
    ] = None,
) -> None:
    """Write the explorer: a heatmap of the run, and every rollout's coloured text."""
    from tokenwin.files import check_writable, expanded
    from tokenwin.inputs.load import load
    from tokenwin.run.run import Run
    from tokenwin.views.explorer import Explorer
    from tokenwin.views.page import write_page

    if run_file and input:
        raise InputError("Name the run once: as an argument, or with --input.")
    if show_last_k_tokens is not None and show_first_k_tokens is not None:
        raise InputError(
            "Give only one of --show-last-k-tokens and --show-first-k-tokens. The page can switch."
        )
    source, target = expanded(run_file or input or DEFAULT_RUN), expanded(output or DEFAULT_PAGE)
    if target.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The output {target} must end in .html.")
    check_writable(target)
    run, notes = load(source), []
    if max_requests is not None and max_requests < len(run):
        notes.append(
            f"{len(run) - max_requests:,} of {count(len(run), 'rollout')} are left out by --max-requests."
        )
        warn(notes[-1])
        run = Run(run._records[:max_requests])
    if show_first_k_tokens is not None:
        run = run.first(show_first_k_tokens)
    if show_last_k_tokens is not None:
        run = run.last(show_last_k_tokens)
    write_page(Explorer(run, title=source.name, n_bins=n_bins, align=align, tie=tie, notes=notes), target)
    print(literal(f"Wrote {target}: {count(len(run), 'rollout')}, {target.stat().st_size / 1e6:.1f} MB"))
