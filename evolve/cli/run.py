"""`check`, and the commands that run an audit: `run`, `measure` and `replicate`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from evolve.cli.common import Approve, AsJson, show, workspace_root

commands = typer.Typer()

Seed = Annotated[int | None, typer.Option(help="Seeds the run's random choices. Default: 0.")]
Replicates = Annotated[
    int | None,
    typer.Option(
        "--replicate", min=1, metavar="K", help="Allow no KEEP before K fresh replicates."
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
        float | None, typer.Option(min=0, help="Show the budget that this gain needs.")
    ] = None,
    noise: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Forecast from `evolve noise --json` output."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Validate the workspace offline; show its hash, cost and forecast."""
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
        ArmChoice, typer.Option(help="The search, a control, or all three.")
    ] = ArmChoice.GATE,
    replicate: Replicates = None,
    seed: Seed = None,
    commit: Annotated[
        bool, typer.Option("--commit", help="Commit the policy and the ledger.")
    ] = False,
    new: Annotated[
        bool, typer.Option("--new", help="Abandon an unfinished run, and start anew.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Search for a better policy, or resume the interrupted search."""
    from evolve.cli.running import conduct
    from evolve.commands.run import Request, arms_named

    request = Request(arms_named(arm), seed, replicate, new=new, approval=approve)
    conduct(workspace_root(context), request, as_json=as_json, commit=commit)


@commands.command()
def measure(
    context: typer.Context, approve: Approve = None, seed: Seed = None, as_json: AsJson = False
) -> None:
    """Audit the live policy on the search seeds, and change nothing."""
    from evolve.cli.running import conduct
    from evolve.commands.run import Request

    conduct(workspace_root(context), Request(["measure"], seed, approval=approve), as_json=as_json)


@commands.command()
def replicate(
    context: typer.Context,
    mutation: Annotated[str, typer.Argument(metavar="ID")],
    approve: Approve = None,
    replicate: Replicates = None,
    seed: Seed = None,
    as_json: AsJson = False,
) -> None:
    """Test a mutation afresh. If it was kept and now fails, restore its section."""
    from evolve.cli.running import conduct
    from evolve.commands.run import Request

    request = Request(["replicate"], seed, replicate, subject=mutation, approval=approve)
    conduct(workspace_root(context), request, as_json=as_json)
