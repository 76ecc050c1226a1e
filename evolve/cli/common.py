"""What the commands share: the workspace, `--json`, and safe output."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from evolve.masking import Masker, printable

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def workspace_root(context: typer.Context) -> Path:
    """The folder that `-C` names, else the current one."""
    return Path(context.find_root().obj or ".").resolve()


def say(text: str = "", *, error: bool = False) -> None:
    """Print text as text: no markup, no control codes, no credentials."""
    print(printable(Masker().text(text)), file=sys.stderr if error else sys.stdout, flush=True)


def say_json(value: object) -> None:
    print(json.dumps(Masker().data(value), indent=2, allow_nan=False), flush=True)
