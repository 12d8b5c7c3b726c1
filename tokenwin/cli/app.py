"""The entry point: the commands, and how errors and warnings reach the user."""

import atexit
import functools
import gc
import os
import signal
import sys
import warnings
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from tokenwin.cli.branch import branch
from tokenwin.cli.compare import compare
from tokenwin.cli.convert import convert
from tokenwin.cli.demo import demo
from tokenwin.cli.plot import plot
from tokenwin.cli.report import report
from tokenwin.cli.score import score
from tokenwin.cli.show import show
from tokenwin.errors import InputError, TokenwinError, TokenwinWarning, without_secrets
from tokenwin.flags import in_shell
from tokenwin.text.literal import literal
from tokenwin.version import __version__


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """The parser's complaint quotes the word that is wrong, which may be an address with its password."""
        try:
            return super().invoke(ctx)
        except Exception as error:
            if hasattr(error, "message") and hasattr(error, "format_message"):
                error.message = without_secrets(error.message)
            raise


_UNBREAKABLE_HYPHEN = "\u2011"


class _Command(TyperCommand):
    def get_help(self, ctx: Any) -> str:
        return super().get_help(ctx).replace(_UNBREAKABLE_HYPHEN, "-")

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Under their headings, which typer's plain help would drop."""
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if row := parameter.get_help_record(ctx):
                if parameter.param_type_name == "argument":  # without its Python type, such as <list[str]>
                    row = (parameter.metavar or row[0], row[1])
                heading = getattr(parameter, "rich_help_panel", None)
                sections.setdefault(heading or f"{parameter.param_type_name.title()}s", []).append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                # A line would otherwise break inside a name to be typed, such as trl-gkd or --top-logprobs.
                formatter.write_dl([(name, text.replace("-", _UNBREAKABLE_HYPHEN)) for name, text in rows])


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    rich_markup_mode=None,  # drawing the help with rich doubles its time
    pretty_exceptions_enable=False,  # they print local variables, and one of those may be a key
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (score, plot, report, compare, show, branch, convert, demo):
    # The list of commands would otherwise cut each summary short.
    app.command(cls=_Command, short_help=(command.__doc__ or "").partition("\n\n")[0])(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tokenwin {__version__}")
        raise typer.Exit


@app.callback()
def tokenwin(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """See, token by token, what a teacher model would teach a student.

    `score` samples responses (rollouts) from a student, and saves each model's log-probs of their tokens in
    a file called a run. The other commands read a run. To try them without a model, use the bundled run:

    \b
      tokenwin report --sample
      tokenwin plot --sample --open
    """


def main() -> None:
    atexit.register(gc.freeze)  # a last collection of transformers and pandas would take half a second
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # it complains of a missing torch
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")  # a terminal may lack UTF-8
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwind, as for Ctrl-C
    with warnings.catch_warnings(), in_shell():
        warnings.simplefilter("always", TokenwinWarning)
        warnings.showwarning = functools.partial(_print_warning, set())
        try:
            app(prog_name="tokenwin")
        except (TokenwinError, OSError) as error:
            print(f"Error: {literal(str(error))}", file=sys.stderr)
            sys.exit(2 if isinstance(error, InputError) else 1)
        except MemoryError:
            print("Error: tokenwin ran out of memory. Free some, or raise this job's limit.", file=sys.stderr)
            sys.exit(1)


def _print_warning(printed: set[str], message: Warning | str, *_: Any, **__: Any) -> None:
    if str(message) not in printed:
        printed.add(str(message))
        print(f"Warning: {literal(str(message))}", file=sys.stderr, flush=True)
