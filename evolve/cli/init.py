"""`evolve init`."""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from evolve.cli.common import AsJson, say, say_json, workspace_root

commands = typer.Typer()


class Template(StrEnum):
    ROUTER = "router"
    PETRI = "petri"
    INSPECT = "inspect"
    COMMAND = "command"


@commands.command()
def init(
    context: typer.Context,
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Where to make it.")],
    template: Annotated[Template, typer.Option(help="The kind of audit.")] = Template.ROUTER,
    prompt: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Start from this system prompt, split into sections."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make a workspace from a template."""
    from evolve.scaffold import create_workspace

    root = workspace_root(context) / directory
    created = create_workspace(root, template.value, prompt)
    if prompt and template is Template.ROUTER:
        say(
            "Note: the router reads no system prompt, so this search will not tune yours. "
            "For that, use --template petri, inspect or command.",
            error=True,
        )
    if as_json:
        files = [name.as_posix() for name in created.files]
        made = {"workspace": str(root.resolve()), "template": template.value}
        say_json({**made, "files": files, "sections": created.sections})
        return
    shown = root if context.find_root().obj else directory
    say(f"Made a workspace in {shown} from the {template.value} template.")
    if created.sections:
        say(f"Sections of state/policies/prompt.yaml: {', '.join(created.sections)}")
    say("Read its program.md, then:")
    for command in ("check", "run"):
        say(f"  evolve -C {shlex.quote(str(shown))} {command}")
