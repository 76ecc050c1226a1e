"""The tools that cases offer. An argument's description goes by the name `tool:argument`."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from typing import Any

from evolve.datasets.cases import TOOLS
from evolve.datasets.messages import Tool
from evolve.datasets.seed import Seed


def tools_of(seeds: Iterable[Seed]) -> list[Tool]:
    """Of two with one name, the later."""
    offered = (tool for seed in seeds for tool in seed.metadata.get(TOOLS, ()))
    return list({tool["function"]["name"]: tool for tool in offered}.values())


def describable(tools: Iterable[Tool]) -> list[str]:
    return [name for name, _ in _holders(tools)]


def described(tools: list[Tool], describe: Callable[[str, str], str]) -> list[Tool]:
    """A copy. `describe` gets each name with its present description."""
    tools = deepcopy(tools)
    for name, holder in _holders(tools):
        if text := describe(name, holder.get("description", "")):
            holder["description"] = text
    return tools


def _holders(tools: Iterable[Tool]) -> Iterator[tuple[str, dict[str, Any]]]:
    for function in (tool["function"] for tool in tools):
        yield function["name"], function
        yield from _arguments(function["name"], function["parameters"])


def _arguments(path: str, schema: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    own = schema["items"] if isinstance(schema.get("items"), dict) else schema
    for name, argument in own.get("properties", {}).items():
        if isinstance(argument, dict):
            yield f"{path}:{name}", argument
            yield from _arguments(f"{path}:{name}", argument)
