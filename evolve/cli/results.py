"""What happened, and why: `status`, `log`, `diff` and `report`. All work during a run."""

import typer

from evolve.cli.common import AsJson, say, say_json, workspace_root

commands = typer.Typer()


@commands.command()
def status(context: typer.Context, as_json: AsJson = False) -> None:
    """Show the last search, how far it is, and whatever needs attention."""
    from evolve.loop import history

    say_json(history.status(workspace_root(context)))
