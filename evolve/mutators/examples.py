"""Adds a labelled request to a tool's hints, most often for the tools that are failing."""

import random
from collections import Counter
from collections.abc import Container
from pathlib import Path

from pydantic import Field

from evolve.common.errors import InputError
from evolve.common.files import read_json_lines
from evolve.common.schema import Strict, parse, suggest
from evolve.mutators.base import Brief, Mutator, Offer
from evolve.mutators.guards import proposal
from evolve.policy import Mutation, Policy
from evolve.policy.surfaces import Name
from evolve.workspace.loading import Workspace
from evolve.workspace.seeds import normalised


class Example(Strict):
    text: str = Field(min_length=1)
    tool: Name


class ExamplesMutator(Mutator):
    listed = True

    def __init__(self, path: Path, workspace: Workspace, rng: random.Random) -> None:
        self._examples = _read_examples(path, workspace)
        self._rng = rng
        self._tried: Container[str] = ()
        self.resume(0, ())

    def resume(self, offered: int, tried: Container[str]) -> None:
        self._tried = tried
        self._left: dict[str, list[str]] = {}
        for example in self._rng.sample(self._examples, len(self._examples)):
            self._left.setdefault(example.tool, []).append(example.text)

    def propose(self, brief: Brief) -> Offer:
        failing = Counter(
            tool for failure in brief.worst for tool in _expected(failure.seed.metadata)
        )
        offered: list[Mutation] = []
        while len(offered) < brief.count and self._left:
            (tool,) = self._rng.choices(
                list(self._left), [2 + failing[name] for name in self._left]
            )
            mutation = _with_hint(brief.champion, tool, self._left[tool].pop(), failing[tool])
            if not self._left[tool]:
                del self._left[tool]
            if mutation and proposal(mutation, brief.champion).key not in self._tried:
                offered.append(mutation)
        return Offer(offered, exhausted=not self._left)


def _with_hint(champion: Policy, tool: str, text: str, failures: int) -> Mutation | None:
    hints = champion.get("tool_descriptions", f"{tool}.hints") or []
    if text in hints:
        return None
    return Mutation(
        surface="tool_descriptions",
        section=f"{tool}.hints",
        value=[*hints, text],
        hypothesis=f"With this example, more requests like it go to {tool}.",
        evidence=f"{failures} of the worst cases should have called {tool}." if failures else "",
    )


def _expected(metadata: dict[str, object]) -> list[str]:
    expect = metadata.get("expect")
    called = expect.get("called") if isinstance(expect, dict) else None
    return [called] if isinstance(called, str) else called if isinstance(called, list) else []


def _read_examples(path: Path, workspace: Workspace) -> list[Example]:
    seeds = {normalised(seed.text): seed for seed in workspace.seeds}
    tools, examples = workspace.inventory.tools, []
    for where, line in read_json_lines(path):
        example = parse(Example, line, where)
        if tools is not None and example.tool not in tools:
            cause = f"the agent has no tool `{example.tool}`"
            raise InputError(where, cause, suggest(example.tool, sorted(tools)), "tool")
        if seed := seeds.get(normalised(example.text)):
            cause = f"this is the text of the case at {seed.source}"
            raise InputError(
                where, cause, "Remove one: an example must not be a tuning or unseen case.", "text"
            )
        examples.append(example)
    return examples
