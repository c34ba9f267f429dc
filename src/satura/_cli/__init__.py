"""The `satura` command. Each command imports what it needs, so that all of them start quickly."""

from __future__ import annotations

import logging
import sys
from typing import Annotated

import typer

import satura
from satura._cli import bench, calibrate, inspect, optimize, rules, run, serve
from satura._cli.console import errors, printable

app = typer.Typer(
    help="Optimize ONNX models, and compile them to native CPU code.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(optimize.optimize)
app.command()(run.run)
app.command()(bench.bench)
app.command()(inspect.inspect)
app.add_typer(rules.app, name="rules")
app.command()(calibrate.calibrate)
app.command()(serve.serve)
app.command()(serve.worker)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"satura {satura.__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0 on success, 1 when the job fails and 2 for a wrong command line."""
    # The commands print what the library would warn of. The service sets up its own logs.
    logging.getLogger("satura").addHandler(logging.NullHandler())
    try:
        app(arguments, prog_name="satura")
    except (satura.Error, OSError, MemoryError) as error:
        errors.print(printable(f"error: {str(error) or 'out of memory'}"))
        sys.exit(1)
