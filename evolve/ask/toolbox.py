"""Real tools for the runtime: the given ones, and those of the workspace's MCP servers."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from inspect_ai.model import ChatMessage, ModelOutput, execute_tools
from inspect_ai.tool import (
    MCPServer,
    ToolCall,
    ToolDef,
    ToolInfo,
    mcp_server_http,
    mcp_server_stdio,
)

from evolve.decide.decision import describe
from evolve.errors import EvolveError, InputError
from evolve.runtime.skills import USE_SKILL
from evolve.runtime.subagents import DELEGATE
from evolve.settings import McpServer

START_SECONDS = 60
MAX_RESULT_BYTES = 64_000


class ServerUnavailable(EvolveError):
    pass


@dataclass(frozen=True)
class Toolbox:
    tools: Sequence[ToolDef]

    def infos(self) -> list[ToolInfo]:
        return [
            ToolInfo(name=tool.name, description=tool.description, parameters=tool.parameters)
            for tool in self.tools
        ]

    async def execute(self, output: ModelOutput, calls: list[ToolCall]) -> list[ChatMessage]:
        asking = output.message.model_copy(update={"tool_calls": calls})
        return (await execute_tools([asking], self.tools, MAX_RESULT_BYTES)).messages


def mcp_servers(settings: Mapping[str, McpServer], program: Path) -> dict[str, MCPServer]:
    """Not yet started. A program gets a few basic variables and those that `env` names."""
    servers = {}
    for name, server in settings.items():
        for variable in filter(None, (*server.env, server.token)):
            if variable not in os.environ:
                key = f"runtime.mcp_servers.{name}"
                raise InputError(program, f"{variable} is not set", "Set that variable.", key)
        if server.command:
            env = {variable: os.environ[variable] for variable in server.env}
            servers[name] = mcp_server_stdio(
                name=name, command=server.command, args=[*server.args], cwd=program.parent, env=env
            )
        elif server.url:
            token = os.environ[server.token] if server.token else None
            servers[name] = mcp_server_http(name=name, url=server.url, authorization=token)
    return servers


@asynccontextmanager
async def open_toolbox(
    own: Sequence[ToolDef], servers: Mapping[str, MCPServer]
) -> AsyncIterator[Toolbox]:
    """A server's tool whose name is taken is offered as `server_tool`."""
    tools = {tool.name: tool for tool in own}
    failure = None
    async with AsyncExitStack() as running:
        for name, server in servers.items():
            try:
                async with asyncio.timeout(START_SECONDS):
                    await running.enter_async_context(server)
                    offered = [ToolDef(tool) for tool in await server.tools()]
            except Exception as error:
                failure = f"the MCP server `{name}` did not start: {describe(error)}"
                break
            for tool in offered:
                while tool.name in (*tools, USE_SKILL, DELEGATE):
                    tool.name = f"{re.sub(r'[^A-Za-z0-9]', '_', name)}_{tool.name}"
                tools[tool.name] = tool
        else:
            yield Toolbox(list(tools.values()))
    if failure:  # raised out here, where no server's task group can wrap it
        raise ServerUnavailable(failure)
