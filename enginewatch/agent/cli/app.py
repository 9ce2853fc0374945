"""The `enginewatch` command."""

import atexit
import gc
import os
import sys
from io import TextIOWrapper
from typing import Annotated
lazy from importlib.metadata import version

import typer

from enginewatch.agent.cli import aesim, demo, desk, evaluate, inputs, live, offline, planning, simulate
from enginewatch.agent.cli.options import format_examples
from enginewatch.errors import UserError

# Help is plain text, because importing rich would double its latency.
app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
for group in (demo, offline, live, desk, planning, inputs, evaluate, simulate, aesim):
    # Set `short_help` explicitly, because Typer truncates the default.
    for command in group.commands.registered_commands:
        command.short_help = (command.callback.__doc__ or "").partition("\n")[0]
for group in (demo, offline, live, desk, planning, inputs):
    app.add_typer(group.commands)
app.add_typer(evaluate.commands, name="evaluate", help=evaluate.__doc__, no_args_is_help=True)
simulate.commands.add_typer(aesim.commands)
app.add_typer(simulate.commands, name="simulate", help=simulate.__doc__, no_args_is_help=True)


def print_version(is_requested: bool) -> None:
    """Print the package version and exit, if `is_requested`."""
    if is_requested:
        print("enginewatch", version("enginewatch"))
        raise typer.Exit


@app.callback(
    epilog=format_examples("demo", "replay reports.jsonl --out out/replay", "run --brokers 127.0.0.1:9092")
)
def parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A streaming health monitor for aircraft engines. Start with `enginewatch demo`.

    It advises. It does not replace the manufacturer's limits or an approved maintenance programme.
    """


def main() -> None:
    """Run the command line. A `UserError` or `OSError` prints one line and exits with status 1."""
    # The matrices are small, so additional BLAS threads would only busy-wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    atexit.register(gc.freeze)  # collecting the libraries' objects at exit takes up to half a second
    if isinstance(sys.stdout, TextIOWrapper):  # an ASCII locale has no "°"
        sys.stdout.reconfigure(errors="replace")
    try:
        app()
    except UserError as error:
        sys.exit(f"enginewatch: {error}")
    except OSError as error:
        sys.exit(
            f"enginewatch: {error.filename}: {error.strerror}" if error.filename else f"enginewatch: {error}"
        )
