"""The `gpurt` command. Each subcommand is one function in a file of its own."""

import importlib.metadata
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from gpurt.cli.commands.bench import bench
from gpurt.cli.commands.build import build
from gpurt.cli.commands.calibrate import calibrate
from gpurt.cli.commands.compare import compare
from gpurt.cli.commands.doctor import doctor
from gpurt.cli.commands.execute import execute
from gpurt.cli.commands.export import export
from gpurt.cli.commands.inspect import inspect
from gpurt.cli.commands.run import run
from gpurt.cli.commands.serve import serve
from gpurt.cli.commands.tune import tune
from gpurt.support.errors import Error

__all__ = ["main"]

app = typer.Typer(
    help="Run ONNX and Paddle models on an NVIDIA GPU, or on the CPU.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Paths and tensor names may hold square brackets.
)
for command in (doctor, inspect, run, compare, bench, tune, calibrate, build, export, serve):
    app.command()(command)
app.command("exec", context_settings={"allow_interspersed_args": False})(execute)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print("gpurt", importlib.metadata.version("gpurt"))
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", help="Print gpurt's version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    """Always exits: with 0, with 1 after a `gpurt.Error`, or with 2 after a mistake in the command line."""
    try:
        app(arguments, prog_name="gpurt")
    except Error as error:
        print(f"gpurt: error: {error}", file=sys.stderr)
        sys.exit(1)
