"""Real tools for the runtime: the given ones, and those of the workspace's MCP servers."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from inspect_ai.model import ChatMessage, ModelOutput, execute_tools
from inspect_ai.tool import ToolCall, ToolDef, ToolInfo
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.oauth import BearerAuth

from evolve.ask.mcp_tools import as_tool, listed_tools, provider_name
from evolve.common.errors import EvolveError, InputError
from evolve.decide.decision import describe
from evolve.policy.runtime_settings import McpServer
from evolve.runtime.skills import USE_SKILL
from evolve.runtime.subagents import DELEGATE

START_SECONDS = 60
MAX_RESULT_BYTES = 64_000


class ServerUnavailable(EvolveError):
    pass


@dataclass(frozen=True)
class Toolbox:
    tools: Sequence[ToolDef]
    warnings: Sequence[str] = ()

    def infos(self) -> list[ToolInfo]:
        return [
            ToolInfo(name=tool.name, description=tool.description, parameters=tool.parameters)
            for tool in self.tools
        ]

    async def execute(self, output: ModelOutput, calls: list[ToolCall]) -> list[ChatMessage]:
        asking = output.message.model_copy(update={"tool_calls": calls})
        return (await execute_tools([asking], self.tools, MAX_RESULT_BYTES)).messages


def check_variables(settings: Mapping[str, McpServer], program: Path) -> None:
    for name, server in settings.items():
        for variable in filter(None, (*server.env, server.token)):
            if variable not in os.environ:
                key = f"runtime.mcp_servers.{name}"
                raise InputError(program, f"{variable} is not set", "Set that variable.", key)


@asynccontextmanager
async def open_toolbox(
    own: Sequence[ToolDef], servers: Mapping[str, McpServer], root: Path
) -> AsyncIterator[Toolbox]:
    """Starts the servers and lists their tools. One whose name is taken becomes `server_tool`."""
    tools, warnings = {tool.name: tool for tool in own}, list[str]()
    failure = None
    async with AsyncExitStack() as running:
        for name, server in servers.items():
            try:
                async with asyncio.timeout(START_SECONDS):
                    client = await _connect(server, root, running)
                    listed = await listed_tools(client)
            except Exception as error:
                failure = f"the MCP server `{name}` did not start: {describe(error)}"
                break
            for entry in listed:
                try:
                    tool = as_tool(client, entry)
                except (ValueError, RecursionError) as error:
                    cause = describe(error)
                    warnings.append(f"The tool `{entry.name}` of `{name}` is skipped. {cause}")
                    continue
                while tool.name in (*tools, USE_SKILL, DELEGATE):
                    tool.name = provider_name(f"{re.sub(r'[^A-Za-z0-9]', '_', name)}_{tool.name}")
                tools[tool.name] = tool
        else:
            yield Toolbox(list(tools.values()), warnings)
    if failure:  # raised out here, where no server's task group can wrap it
        raise ServerUnavailable(failure)


async def _connect(server: McpServer, root: Path, running: AsyncExitStack) -> Client:
    """Connects to a server. A `command` gets a few basic variables and those that `env` names."""
    if server.command:
        env = {variable: os.environ[variable] for variable in server.env}
        start = StdioServerParameters(
            command=server.command, args=[*server.args], cwd=root, env=env
        )
        unread = running.enter_context(Path(os.devnull).open("w", encoding="utf-8"))  # noqa: SIM115
        client = Client(stdio_client(start, unread), mode="legacy", validate_tool_results=False)
    else:
        auth = BearerAuth(os.environ[server.token]) if server.token else None
        client = Client(str(server.url), mode="legacy", validate_tool_results=False, auth=auth)
    return await running.enter_async_context(client)
