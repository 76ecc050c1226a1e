"""`compare` and `trim`."""

from pathlib import Path
from typing import Annotated

import typer

from evolve.cli.common import Approve, AsJson, workspace_root
from evolve.cli.run import Seed
from evolve.common.errors import InputError

WORSE = 4

commands = typer.Typer()

_SIDE = "A prompt file, a folder of policy files, a git revision, REVISION:FILE, or `live`."


@commands.command()
def compare(
    context: typer.Context,
    a: Annotated[str, typer.Argument(metavar="A", help=f"What you have. {_SIDE}")],
    b: Annotated[str, typer.Argument(metavar="B", help="What you might ship, named likewise.")],
    model_a: Annotated[
        str | None, typer.Option(metavar="M", help="The model that answers for A.")
    ] = None,
    model_b: Annotated[
        str | None, typer.Option(metavar="M", help="The model that answers for B.")
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(metavar="X", help="A difference too small to matter: 0.05 is 5 points."),
    ] = None,
    fail_if_worse: Annotated[
        bool, typer.Option("--fail-if-worse", help="Exit with status 4 if B is worse.")
    ] = False,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a summary for a pull request.")
    ] = None,
    holdout: Annotated[
        bool,
        typer.Option("--holdout", help="Use the unseen cases. Each use makes them a weaker test."),
    ] = False,
    approve: Approve = None,
    seed: Seed = None,
    as_json: AsJson = False,
) -> None:
    """Tell whether prompt B is better than A, worse, or as good. Changes nothing."""
    from evolve.cli.running import run_compare
    from evolve.commands import compare_trim
    from evolve.commands.run import RunRequest
    from evolve.workspace.loading import load_workspace
    from evolve.workspace.source import source_file

    if markdown and (markdown.is_dir() or not markdown.absolute().parent.is_dir()):
        raise InputError(
            markdown, "no file can be written there", "Name one in a folder that exists."
        )
    workspace = load_workspace(workspace_root(context))
    inquiry = compare_trim.comparison(workspace, (a, b), (model_a, model_b), tolerance, holdout)
    layout = workspace.layout
    prompts = (source_file(layout, name) for name in layout.prompts)
    own = filter(None, (layout.program, layout.state, *prompts, Path(a), Path(b)))
    if (
        markdown
        and markdown.exists()
        and any(markdown.resolve().is_relative_to(p.resolve()) for p in own)
    ):
        raise InputError(markdown, "the summary would replace this file", "Name another.")
    request = RunRequest(["compare"], seed, approval=approve, inquiry=inquiry)
    verdict = run_compare(workspace, request, as_json=as_json, markdown=markdown)
    if fail_if_worse and verdict == "worse":
        raise typer.Exit(WORSE)


@commands.command()
def trim(
    context: typer.Context,
    tolerance: Annotated[
        float | None,
        typer.Option(metavar="X", help="The most score that may be lost: 0.05 is 5 points."),
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run", help="Show what would go. Change nothing, and use no unseen case."
        ),
    ] = False,
    yes: Annotated[
        bool, typer.Option("--yes", help="Remove sections that you wrote, without asking of each.")
    ] = False,
    approve: Approve = None,
    seed: Seed = None,
    as_json: AsJson = False,
) -> None:
    """Remove sections of the prompt that do nothing. A test must first show that it is safe."""
    from evolve.cli.running import run_trim
    from evolve.commands import compare_trim
    from evolve.commands.run import RunRequest
    from evolve.workspace.loading import load_workspace

    workspace = load_workspace(workspace_root(context))
    inquiry = compare_trim.trimming(workspace, tolerance, dry_run)
    request = RunRequest(["trim"], seed, approval=approve, inquiry=inquiry)
    run_trim(workspace, request, as_json=as_json, yes=yes)
