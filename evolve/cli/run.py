"""`check`, and the commands that run an audit: `run`, `measure` and `replicate`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from evolve.cli.common import Approve, AsJson, show, workspace_root

commands = typer.Typer()

Seed = Annotated[int | None, typer.Option(help="The seed for random choices. Default: 0.")]
Replicates = Annotated[
    int | None,
    typer.Option(
        "--replicate",
        min=1,
        metavar="K",
        help="Keep a change only after K passes over its test's cases.",
    ),
]


class ArmChoice(StrEnum):
    GATE = "gate"
    NEVER = "never"
    RANDOM = "random"
    ALL = "all"


@commands.command()
def check(
    context: typer.Context,
    gain: Annotated[
        float | None,
        typer.Option(min=0, help="Show the budget that this gain needs: 0.05 is 5 points."),
    ] = None,
    noise: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Take the noise from the output of `evolve noise --json`."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show the cost, and the smallest gain that a run can confirm. Also validates the files."""
    from evolve.commands.check import checked
    from evolve.report.views.check import check_report
    from evolve.workspace.loading import load_workspace

    workspace = load_workspace(workspace_root(context))
    found = checked(workspace, gain=gain, noise=noise)
    show(check_report(found, workspace.objective, advise=True), as_json)


@commands.command()
def run(
    context: typer.Context,
    approve: Approve = None,
    arm: Annotated[
        ArmChoice, typer.Option(help="`gate` is the search. `never` and `random` are controls.")
    ] = ArmChoice.GATE,
    replicate: Replicates = None,
    seed: Seed = None,
    commit: Annotated[
        bool, typer.Option("--commit", help="Then commit the result to git.")
    ] = False,
    new: Annotated[
        bool, typer.Option("--new", help="Abandon an unfinished run, and start anew.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Search for a better prompt, or resume an interrupted search."""
    from evolve.cli.running import run_and_report
    from evolve.commands.run import RunRequest, arms_named

    request = RunRequest(arms_named(arm), seed, replicate, new=new, approval=approve)
    run_and_report(workspace_root(context), request, as_json=as_json, commit=commit)


@commands.command()
def measure(
    context: typer.Context, approve: Approve = None, seed: Seed = None, as_json: AsJson = False
) -> None:
    """Score the current prompt on the tuning cases. Changes nothing."""
    from evolve.cli.running import run_and_report
    from evolve.commands.run import RunRequest

    run_and_report(
        workspace_root(context), RunRequest(["measure"], seed, approval=approve), as_json=as_json
    )


@commands.command()
def replicate(
    context: typer.Context,
    mutation: Annotated[str, typer.Argument(metavar="ID")],
    approve: Approve = None,
    replicate: Replicates = None,
    seed: Seed = None,
    as_json: AsJson = False,
) -> None:
    """Test one change again. If it was kept and now fails, undo it."""
    from evolve.cli.running import run_and_report
    from evolve.commands.run import RunRequest

    request = RunRequest(["replicate"], seed, replicate, subject=mutation, approval=approve)
    run_and_report(workspace_root(context), request, as_json=as_json)
