"""The `evolve` command."""

import io
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from evolve.cli.common import say
from evolve.common.errors import EvolveError
from evolve.common.version import __version__

# Modules of evolve.cli that have a `commands` Typer, in the order of `--help`.
COMMAND_MODULES: tuple[str, ...] = (
    "init",
    "add",
    "run",
    "compare",
    "results",
    "policy",
    "export",
    "noise",
    "study",
    "ask",
    "review",
    "mcp",
)

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for _name in COMMAND_MODULES:
    app.add_typer(import_module(f"evolve.cli.{_name}").commands)


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"evolve {__version__}")
        raise typer.Exit


@app.callback()
def options(
    context: typer.Context,
    directory: Annotated[
        Path | None, typer.Option("-C", metavar="DIR", help="The workspace. Default: this folder.")
    ] = None,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Improve an LLM's prompt by search, and test the result on cases that it never saw.

    Exit status: 0 done, 1 failed or halted, 2 bad input, 3 approval needed, 4 `compare
    --fail-if-worse` found B worse.
    """
    context.obj = directory


def main(arguments: list[str] | None = None) -> None:
    # Between small fits, NumPy's idle threads would spin for a quarter of a run's CPU.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(arguments, prog_name="evolve")
    except EvolveError as error:
        say(f"evolve: {error}", error=True)
        sys.exit(error.exit_status)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        say(f"evolve: {place}{error.strerror or error}. Fix that and run again.", error=True)
        sys.exit(1)
