"""`evolve noise`."""

from pathlib import Path
from typing import Annotated

import typer

from evolve.cli.common import AsJson, say, say_json

commands = typer.Typer()


@commands.command()
def noise(
    context: typer.Context,
    logs: Annotated[
        list[Path],
        typer.Argument(metavar="LOGS...", help="Inspect or Petri logs, folders, or a workspace."),
    ],
    as_json: AsJson = False,
) -> None:
    """Measure how much scores vary between repeats of a case, and between cases."""
    from evolve.noise.figures import noise_report
    from evolve.noise.sources import read_sources
    from evolve.noise.text import describe_noise

    base = Path(context.find_root().obj or ".")
    report = noise_report(read_sources([base / path for path in logs]))
    if as_json:
        say_json(report)
    else:
        say(describe_noise(report))
