"""evolve as an MCP server. No tool here starts or approves a run, or decides a held answer."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from evolve.commands.check import check_workspace
from evolve.common.errors import EvolveError, InputError
from evolve.common.masking import Masker
from evolve.common.version import __version__
from evolve.policy.runtime_settings import EngineName
from evolve.store import history
from evolve.workspace.contract import load_contract
from evolve.workspace.layout import Layout

_READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)


def build_server(
    root: Path,
    folder: Path,
    fixed_model: str | None = None,
    fixed_judge: str | None = None,
    engine: EngineName | None = None,
) -> MCPServer:
    """The workspace is read anew for each call. The tools' docstrings are what a client reads."""
    if not folder.is_dir():
        raise InputError(folder, "no such folder", "Create it, or correct the path.")
    masker = Masker(load_contract(Layout(root).program)[0].credentials)
    server = MCPServer("evolve", version=__version__, log_level="WARNING")

    @contextmanager
    def as_tool_error() -> Iterator[None]:
        try:
            yield
        except (EvolveError, OSError) as error:
            raise ToolError(masker.text(str(error))) from None

    def masked(value: dict[str, Any]) -> dict[str, Any]:
        return dict(masker.data(value))

    @server.tool()
    async def ask(task: str, model: str | None = None, judge: str | None = None) -> dict[str, Any]:
        """Have the workspace's agent do a task. It may read and write files, and costs money.

        `status` is completed, pending_review or stopped, and only completed has an `answer`. A
        held answer waits for the operator's `evolve review`. `model` and `judge` are Inspect
        model names, and default to the server's.
        """
        from evolve.ask.task_runner import TaskRunner

        for asked, fixed in ((model, fixed_model), (judge, fixed_judge)):
            if asked and fixed and asked != fixed:
                raise ToolError(f"The operator chose `{fixed}`. Leave that argument out.")
        with as_tool_error():
            runner, model, judge = TaskRunner(root), fixed_model or model, fixed_judge or judge
            job = runner.start(task, folder, model=model, judge=judge, engine=engine)
            await job.run()
            return dict(runner.masker.data(job.session.outcome()))

    @server.tool(annotations=_READS)
    def check() -> dict[str, Any]:
        """Validate the workspace offline: its settings' hash, cost and detectable effect."""
        with as_tool_error():
            return masked(check_workspace(root))

    @server.tool(annotations=_READS)
    def status() -> dict[str, Any]:
        """The current policy, and the state of the latest run."""
        with as_tool_error():
            return masked(history.status(root))

    @server.tool(annotations=_READS)
    def results(last: Annotated[int, Field(ge=1)] = 50) -> dict[str, Any]:
        """How each of the `last` searches ended, oldest first, and the `total` of searches."""
        with as_tool_error():
            rows = history.results(root)
            return masked({"results": rows[-last:], "total": len(rows)})

    return server
