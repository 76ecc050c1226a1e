"""`evolve mcp`: the workspace as tools for an MCP client."""

from pathlib import Path

import typer

from evolve.cli.ask import EngineOption, FolderOption, JudgeOption, ModelOption
from evolve.cli.common import workspace_root

commands = typer.Typer()


@commands.command()
def mcp(
    context: typer.Context,
    model: ModelOption = None,
    judge: JudgeOption = None,
    engine: EngineOption = None,
    folder: FolderOption = Path(),
) -> None:
    """Serve ask, check, status and results to an MCP client, on stdio.

    A client cannot approve a run, release a held answer, or replace a model that is named here.
    """
    from evolve.ask.mcp_server import build_server

    build_server(workspace_root(context), folder.resolve(), model, judge, engine).run("stdio")
