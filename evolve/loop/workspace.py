"""A workspace, read and validated. Reading one writes nothing and calls no model."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from evolve.errors import InputError
from evolve.loop.contract import Contract, load_contract
from evolve.loop.kinds.base import Inventory
from evolve.loop.rubric import FITNESS, Rubric, load_rubric
from evolve.loop.seeds import Seeds, check_seeds
from evolve.masking import Masker
from evolve.policy import Policy, load_policy
from evolve.schema import suggest


@dataclass(frozen=True)
class Layout:
    """Where things are. `state/` is meant for git; `.evolve/` is not."""

    root: Path

    @property
    def program(self) -> Path:
        return self.root / "program.md"

    @property
    def state(self) -> Path:
        return self.root / "state"

    @property
    def policies(self) -> Path:
        return self.state / "policies"

    @property
    def seeds(self) -> Path:
        return self.state / "seeds"

    @property
    def rubric(self) -> Path:
        return self.state / "rubric.yaml"

    def local(self, name: str) -> Path:
        """A folder under `.evolve/`, which is made on first use and hides itself from git."""
        folder = self.root / ".evolve" / name
        folder.mkdir(parents=True, exist_ok=True)
        if not (ignore := self.root / ".evolve" / ".gitignore").exists():
            ignore.write_text("*\n", encoding="utf-8")
        return folder


@dataclass(frozen=True)
class Workspace:
    layout: Layout
    contract: Contract
    prose: str
    rubric: Rubric
    seeds: Seeds
    policy: Policy

    @property
    def root(self) -> Path:
        return self.layout.root

    @cached_property
    def masker(self) -> Masker:
        return Masker(self.contract.credentials)

    @cached_property
    def inventory(self) -> Inventory:
        listed = self.contract.agent
        offered = self.contract.audit.tools(self.root, self.seeds)
        return Inventory(listed.tools or offered, listed.skills, listed.agents)


def load_workspace(root: Path) -> Workspace:
    layout = Layout(root.resolve())
    contract, prose = load_contract(layout.program)
    rubric = load_rubric(layout.rubric)
    if contract.goal != FITNESS and contract.goal not in rubric:
        cause = f"`{contract.goal}` is not a dimension of {layout.rubric.name}"
        raise InputError(layout.program, cause, suggest(contract.goal, [*rubric, FITNESS]), "goal")
    if contract.goal == FITNESS and not any(d.weight for d in rubric.values() if d.tier != "info"):
        remedy = "Give a critical or auxiliary dimension a weight."
        raise InputError(layout.rubric, "`goal: fitness` has nothing to weigh", remedy, "weight")
    for path in contract.audit.pinned(layout.root):
        if not path.exists():
            cause = f"{path} does not exist"
            raise InputError(layout.program, cause, "Create it, or correct the path.", "audit")
    seeds = contract.audit.load_seeds(layout.root)
    check_seeds(seeds, layout.seeds)
    workspace = Workspace(layout, contract, prose, rubric, seeds, load_policy(layout.policies))
    contract.audit.check(workspace)
    return workspace
