"""`evolve export`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evolve.cli.common import AsJson, say, say_json, workspace_root
from evolve.common.errors import InputError
from evolve.common.masking import Masker

if TYPE_CHECKING:
    from evolve.policy import Policy

commands = typer.Typer()


@commands.command()
def export(
    context: typer.Context,
    surface: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only this part of the policy, such as `prompt`."),
    ] = None,
    prompt: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this one of several prompts.")
    ] = None,
    write: Annotated[
        bool, typer.Option("--write", help="Put it in the prompt file that `init` was given.")
    ] = False,
    merge: Annotated[
        bool, typer.Option("--merge", help="Keep a newer edit of your prompt file too, untested.")
    ] = False,
    messages: Annotated[
        bool, typer.Option("--messages", help="Print the prompt as JSON chat messages.")
    ] = False,
    tools: Annotated[
        bool, typer.Option("--tools", help="Print the cases' tools, with their tuned descriptions.")
    ] = False,
    best: Annotated[
        bool, typer.Option("--best", help="The last search's best candidate, even if unproved.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Print the current prompt, or write it to your prompt file."""
    from evolve.agent import DEMO
    from evolve.commands.export import (
        champion_data,
        champion_file,
        champion_messages,
        champion_tools,
        prompts_named,
        unproved_best,
    )
    from evolve.policy import load_policy
    from evolve.workspace.layout import Layout
    from evolve.workspace.source import edit_to_export

    root = workspace_root(context)
    if write and (messages or tools or surface not in (None, "prompt")):
        raise InputError("--write", "it writes the prompt's text", "Leave out the other option.")
    leading = unproved_best(root) if best else None
    policy = leading.policy if leading else None
    names, surface = prompts_named(root, prompt), "prompt" if prompt else surface
    text = champion_file(root, surface, policy, prompt or "")
    if surface in (None, "prompt"):
        edit_to_export(Layout(root), policy or load_policy(Layout(root).policies), merge=merge)
    if not write and (secret := Masker().found_in(text)):
        remedy = (
            "Unset it for this command. Masked, the prompt would not be the one that was tested."
        )
        raise InputError(secret, "the prompt holds this variable's value", remedy)
    if leading:
        say(
            "Note: this candidate is not proved. `evolve status` says what is known of it.",
            error=True,
        )
    elif best:
        say(
            "Note: there is no better unproved candidate, so this is the current prompt.",
            error=True,
        )
    if write:
        _write_back(root, names, merge, as_json, policy)
    elif tools:
        say_json(champion_tools(root, policy))
        return
    elif messages or as_json:
        say_json(
            champion_messages(root, policy, prompt or "")
            if messages
            else champion_data(root, surface, policy)
        )
        return
    elif not text:
        say(f"The current {surface or 'policy'} is empty.", error=True)
    elif sys.stdout.isatty():
        say(text.replace("\r\n", "\n").removesuffix("\n"))
    else:
        print(text, end="", flush=True)
    if DEMO.search(text):
        say(
            "Note: send the <demo> blocks as chat turns. `evolve.agent.chat_messages` "
            "converts them, and `evolve export --messages` prints them as JSON.",
            error=True,
        )


def _write_back(
    root: Path, names: list[str], merge: bool, as_json: bool, best: "Policy | None"
) -> None:
    from evolve.commands.export import require_checked
    from evolve.policy import load_policy
    from evolve.workspace.layout import Layout
    from evolve.workspace.lock import sole_writer
    from evolve.workspace.source import write_back

    with sole_writer(layout := Layout(root)):
        require_checked(root)
        files = write_back(layout, names, merge=merge, best=best)
    if as_json:
        told = [{"file": str(path), "changed": changed} for path, changed in files.items()]
        say_json({"files": told} if told[1:] else told[0])
    else:
        what = "the best candidate" if best else "the current prompt"
        for path, changed in files.items():
            say(f"Wrote {what} to {path}." if changed else f"{path} holds {what} already.")
        if (best or load_policy(layout.policies)).tool_descriptions:
            say("Tool descriptions are no part of it. `evolve export` prints those too.")
        if best:
            say("It now counts as your own edit: the next run starts from it, untested.")
