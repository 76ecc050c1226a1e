"""`evolve export`."""

from typing import Annotated

import typer

from evolve.cli.common import AsJson, say, say_json, workspace_root

commands = typer.Typer()


@commands.command()
def export(
    context: typer.Context,
    surface: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this surface, such as `prompt`.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print the champion, to take into production."""
    from evolve.export import champion_data, champion_text

    root = workspace_root(context)
    if as_json:
        say_json(champion_data(root, surface))
    elif text := champion_text(root, surface):
        say(text)
    else:
        say(f"The champion's {surface or 'policy'} is empty.", error=True)
