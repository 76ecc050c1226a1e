"""The tools of an MCP server, in a form that every provider accepts."""

import json
import re
from typing import Any

from inspect_ai.model import ContentImage, ContentText
from inspect_ai.tool import ToolDef, ToolError, ToolParams, ToolResult
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from evolve.common.files import digest
from evolve.models.inspect_internals import resolve_schema_references

LONGEST_NAME = 64
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_PARAMETER = re.compile(r"[A-Za-z0-9_.-]{1,64}")


async def listed_tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    seen: set[str | None] = set()
    cursor = None
    while cursor not in seen:
        seen.add(cursor)
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        cursor = page.next_cursor
    return tools


def provider_name(name: str) -> str:
    """Providers take up to 64 letters, digits, `_` and `-`, where MCP allows more."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name) or "tool"
    return (
        plain if len(plain) <= LONGEST_NAME else f"{plain[: LONGEST_NAME - 7]}_{digest(name)[:6]}"
    )


def as_tool(client: Client, tool: types.Tool) -> ToolDef:
    """Raises a `ValueError` for a schema that would fail every request that offers it."""
    parameters = ToolParams.model_validate(resolve_schema_references(tool.input_schema))
    for name, parameter in parameters.properties.items():
        if not _PARAMETER.fullmatch(name):
            raise ValueError(f"providers refuse a parameter named {name!r:.80}")
        parameter.description = parameter.description or name

    async def execute(**kwargs: Any) -> ToolResult:
        try:
            result = await client.call_tool(tool.name, kwargs)
        except ConnectionClosedError:
            raise
        except MCPError as error:
            raise ToolError(error.message) from None
        return _result(result)

    description = (tool.description or "").strip() or tool.title or tool.name
    return ToolDef(execute, provider_name(tool.name), description, parameters)


def _result(result: types.CallToolResult) -> ToolResult:
    parts = [_part(block) for block in result.content]
    has_text = any(block.type == "text" and block.text.strip() for block in result.content)
    if result.structured_content is not None and not has_text:
        parts.insert(0, json.dumps(result.structured_content, ensure_ascii=False))
    text = "\n".join(part for part in parts if isinstance(part, str))
    if result.is_error:
        raise ToolError(text or "The tool failed, and gave no reason.")
    images = [part for part in parts if isinstance(part, ContentImage)]
    return [*([ContentText(text=text)] if text else []), *images] if images else text


def _part(block: types.ContentBlock) -> str | ContentImage:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return _binary(block.data, block.mime_type)
        case types.ResourceLink():
            return f"{block.description or block.name} ({block.uri})"
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return resource.text
    return _binary(resource.blob, resource.mime_type, f" at {resource.uri}")


def _binary(base64: str, mime_type: str | None, where: str = "") -> str | ContentImage:
    """Images are the only media that every provider takes in a tool's result."""
    if mime_type in IMAGE_TYPES:
        return ContentImage(image=f"data:{mime_type};base64,{base64}")
    size = len(base64.rstrip("=")) * 3 // 4
    return f"[The tool gave {size:,} bytes of {mime_type or 'data'}{where}, which cannot be shown.]"
