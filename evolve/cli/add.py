"""`evolve add`."""

from pathlib import Path
from typing import Annotated

import typer

from evolve.cli.common import AsJson, ExpectedColumn, InputColumn, say, say_json, workspace_root

commands = typer.Typer()


@commands.command()
def add(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="CSV, TSV, JSON, Excel or Parquet.")],
    input_column: InputColumn = None,
    expected: ExpectedColumn = None,
    split: Annotated[
        bool,
        typer.Option(
            "--split", help="Treat them as ordinary cases, and keep a share of them unseen."
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Add cases, or correct their answers. The next run works on new cases first."""
    from dataclasses import asdict

    from evolve.commands.add import add_cases
    from evolve.common.words import counted
    from evolve.datasets.columns import Columns

    added = add_cases(workspace_root(context), file, Columns(input_column, expected), split=split)
    if as_json:
        say_json(asdict(added))
        return
    roles = {"input": "the questions", "expected": "the right answers"}
    if read := [f"`{name}` as {roles[role]}" for role, name in added.read.items()]:
        say(f"Read {' and '.join(read)}.")
    for name, (old, new) in added.corrected.items():
        say(f"Corrected {name}: from {old} to {new}")
    if not added.new:
        done = f"Corrected {counted(len(added.corrected), 'case')}. Next: `evolve run`."
        say(done if added.corrected else "Nothing was corrected: no row has a new `expected`.")
        return
    sides = {"search": "tuning cases", "holdout": "unseen cases", "examples": "examples"}
    dealt = ", ".join(
        f"{count:,} to the {sides[side]}" for side, count in added.new.items() if count
    )
    say(f"Added cases: {dealt or 'none'}.")
    if known := [f"{count:,} in the {sides[side]}" for side, count in added.known.items() if count]:
        say(f"Already there, and left as they are: {', '.join(known)}.")
    for note in added.notes:
        say(f"Note: {note}")
    if added.priority:
        say(f"The next `evolve run` works on {added.priority:,} first, and says how many it fixed.")
