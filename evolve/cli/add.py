"""`evolve add`."""

from pathlib import Path
from typing import Annotated

import typer

from evolve.cli.common import AsJson, ExpectedColumn, InputColumn, say, say_json, workspace_root

commands = typer.Typer()


@commands.command()
def add(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="CSV, TSV, JSON or JSON Lines.")],
    input_column: InputColumn = None,
    expected: ExpectedColumn = None,
    split: Annotated[
        bool,
        typer.Option("--split", help="They are ordinary cases: give the holdout its share too."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Add cases that fail. The next run gives them priority."""
    from dataclasses import asdict

    from evolve.commands.add import add_cases
    from evolve.datasets.columns import Columns

    added = add_cases(workspace_root(context), file, Columns(input_column, expected), split=split)
    if as_json:
        say_json(asdict(added))
        return
    new = ", ".join(f"{count:,} to the {side}" for side, count in added.new.items() if count)
    say(f"Added cases: {new or 'none'}.")
    if known := [f"{count:,} in the {side}" for side, count in added.known.items() if count]:
        say(f"Already there, and left as they are: {', '.join(known)}.")
    for note in added.notes:
        say(f"Note: {note}")
    if added.priority:
        say(f"The next `evolve run` puts {added.priority:,} first, and says how many are fixed.")
