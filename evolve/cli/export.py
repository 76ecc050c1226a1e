"""`evolve export`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from evolve.cli.common import AsJson, say, say_json, workspace_root
from evolve.errors import InputError
from evolve.masking import Masker

commands = typer.Typer()


@commands.command()
def export(
    context: typer.Context,
    surface: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this surface, such as `prompt`.")
    ] = None,
    write: Annotated[
        bool, typer.Option("--write", help="Put it in the prompt file that `init` was given.")
    ] = False,
    merge: Annotated[
        bool, typer.Option("--merge", help="With --write: keep a newer edit of that file too.")
    ] = False,
    messages: Annotated[
        bool, typer.Option("--messages", help="Print the prompt as JSON chat messages.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Print the champion, to take into production."""
    from evolve.agent import DEMO
    from evolve.export import champion_data, champion_file, champion_messages

    root = workspace_root(context)
    if merge and not write:
        raise InputError("--merge", "it belongs to `--write`", "Give both.")
    if write and (messages or surface not in (None, "prompt")):
        raise InputError("--write", "it writes the prompt's text", "Leave out the other option.")
    text = champion_file(root, surface)
    if write:
        _write_back(root, merge, as_json)
    elif messages or as_json:
        say_json(champion_messages(root) if messages else champion_data(root, surface))
        return
    elif not text:
        say(f"The champion's {surface or 'policy'} is empty.", error=True)
    elif sys.stdout.isatty():
        say(text.replace("\r\n", "\n").removesuffix("\n"))
    else:
        print(Masker().text(text), end="", flush=True)
    if DEMO.search(text):
        say(
            "Note: the <demo> blocks stand for chat turns. `evolve.agent.chat_messages` makes "
            "them so, and `evolve export --messages` prints them so.",
            error=True,
        )


def _write_back(root: Path, merge: bool, as_json: bool) -> None:
    from evolve.workspace.layout import Layout
    from evolve.workspace.lock import sole_writer
    from evolve.workspace.source import write_back

    with sole_writer(layout := Layout(root)):
        path, changed = write_back(layout, merge=merge)
    if as_json:
        say_json({"file": str(path), "changed": changed})
    else:
        say(f"Wrote the champion to {path}." if changed else f"{path} holds the champion already.")
