"""What the commands share: the workspace, `--json`, and safe output."""

import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evolve.common.errors import EvolveError
from evolve.common.masking import Masker, printable

if TYPE_CHECKING:
    from evolve.report.model import Report

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Approve = Annotated[
    str | None,
    typer.Option(metavar="HASH", help="Approve the settings that have this hash, without asking."),
]
InputColumn = Annotated[
    str | None, typer.Option("--input", metavar="COLUMN", help="The column with the questions.")
]
ExpectedColumn = Annotated[
    str | None,
    typer.Option(
        "--expected",
        metavar="COLUMN",
        help="The column with the right answers, or one for each field: `name,total`.",
    ),
]


def workspace_root(context: typer.Context) -> Path:
    """The folder that `-C` names, else the current one."""
    return Path(context.find_root().obj or ".").resolve()


def say(text: str = "", *, error: bool = False) -> None:
    """Print text as text: no markup, no control codes, no credentials."""
    print(printable(Masker().text(text)), file=sys.stderr if error else sys.stdout, flush=True)


def say_json(value: object) -> None:
    print(json.dumps(Masker().data(value), indent=2, allow_nan=False), flush=True)


def show(report: "Report", as_json: bool = False, *, error: bool = False) -> None:
    from evolve.report.render.data import as_data
    from evolve.report.render.text import as_text

    if as_json:
        say_json(as_data(report))
    else:
        say(as_text(report), error=error)


def ask(question: str) -> bool:
    """A yes or no from the user. With nobody at a terminal, the answer is no."""
    return sys.stdin.isatty() and typer.confirm(printable(question), err=True)


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Ctrl-C, SIGTERM and a closed terminal all unwind the work, and end as a halt."""
    stops = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    # Under nohup SIGHUP is ignored, and must stay so.
    heeded = [s for s in stops if s != signal.SIGHUP or signal.getsignal(s) != signal.SIG_IGN]
    before = {stop: signal.signal(stop, signal.default_int_handler) for stop in heeded}
    try:
        yield
    except KeyboardInterrupt:
        raise EvolveError("Stopped. Run the same command again to resume.") from None
    finally:
        for stop, handler in before.items():
            signal.signal(stop, handler)
