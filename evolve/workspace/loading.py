"""A workspace, read and validated. Reading one writes nothing and calls no model."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from evolve.common.errors import InputError
from evolve.common.files import digest, read_json_lines
from evolve.common.masking import Masker
from evolve.common.schema import suggest
from evolve.policy import Policy, load_policy
from evolve.policy.store import surface_file
from evolve.workspace.contract import Contract, load_contract
from evolve.workspace.credentials import load_env_file
from evolve.workspace.epoch import measurement_of, settings_of
from evolve.workspace.kinds.base import Inventory
from evolve.workspace.kinds.dataset import DatasetAudit
from evolve.workspace.layout import Layout
from evolve.workspace.rubric import FITNESS, Objective, Rubric, load_rubric
from evolve.workspace.seeds import Seed, Seeds, distinct_seeds, seeds_digest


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
        listed, audit, runtime = self.contract.agent, self.contract.audit, self.contract.runtime
        if not audit.built_in:
            return Inventory(listed.tools, listed.skills, listed.agents)
        return Inventory(
            listed.tools or audit.tools(self.root, self.seeds),
            listed.skills or frozenset(runtime.skill_names(self.root)),
            listed.agents or frozenset({*runtime.agent_names(), *self.policy.agent_contracts}),
        )

    @cached_property
    def examples(self) -> tuple[Seed, ...]:
        """The examples for the demos mutator.

        Raises if one is a copy of a search or holdout seed.
        """
        audit = self.contract.audit
        if "demos" not in self.contract.mutator.kinds:
            return ()
        found = {
            audit.question_of(seed): seed for seed in audit.read_folder(self.layout.examples, [])
        }
        for seed in self.seeds if found else ():
            if copy := found.get(audit.question_of(seed)):
                cause = f"this example has the same text as the case at {seed.source}"
                raise InputError(
                    copy.source,
                    cause,
                    "Remove one: an example must not be a tuning or unseen case.",
                    "text",
                )
        return tuple(found.values())

    @cached_property
    def pinned(self) -> list[Path]:
        """The files and folders of audit code and data that the epoch covers."""
        audit, runtime = self.contract.audit, self.contract.runtime
        return audit.pinned(self.root) + (runtime.pinned(self.root) if audit.built_in else [])

    @cached_property
    def objective(self) -> Objective:
        return Objective(self.contract.goal, self.rubric)

    @cached_property
    def measurement(self) -> dict[str, Any]:
        return measurement_of(self.contract, self.rubric, self.seeds, self.pinned)

    @cached_property
    def epoch(self) -> str:
        """The hash of what is measured. A run with a Python audit adds its function to this."""
        return digest(self.measurement)

    @cached_property
    def hash(self) -> str:
        """The contract hash, which covers all that the user approves."""
        return self.hash_under(self.epoch)

    def hash_under(self, epoch: str) -> str:
        file = self.contract.mutator.file
        ideas = [line for _, line in read_json_lines(self.root / file)] if file else None
        examples = [seeds_digest(self.examples)] if self.examples else []
        return digest([epoch, settings_of(self.contract), self.prose, ideas, *examples])


def load_workspace(root: Path) -> Workspace:
    layout = Layout(root.resolve())
    load_env_file(layout.root)
    contract, prose = load_contract(layout.program)
    rubric = load_rubric(layout.rubric)
    if contract.goal != FITNESS and contract.goal not in rubric:
        cause = f"`{contract.goal}` is not a score in {layout.rubric.name}"
        raise InputError(layout.program, cause, suggest(contract.goal, [*rubric, FITNESS]), "goal")
    if contract.goal == FITNESS and not any(d.weight for d in rubric.values() if d.tier != "info"):
        remedy = "Give a `weight` to a score whose `tier` is `critical` or `auxiliary`."
        raise InputError(layout.rubric, "`goal: fitness` has nothing to weigh", remedy, "weight")
    for path in contract.audit.pinned(layout.root):
        if not path.exists():
            cause = f"{path} does not exist"
            raise InputError(layout.program, cause, "Create it, or correct the path.", "audit")
    seeds = _load_seeds(contract, layout)
    workspace = Workspace(layout, contract, prose, rubric, seeds, load_policy(layout.policies))
    for (surface, section), value in workspace.policy.sections().items():
        if name := workspace.masker.found_in(str(value)):
            remedy = "Remove it: policies are stored in the ledger and sent to models."
            cause = f"it holds the value of {name}"
            raise InputError(surface_file(layout.policies, surface), cause, remedy, section)
    contract.audit.check(layout, seeds, workspace.objective)
    return workspace


def _load_seeds(contract: Contract, layout: Layout) -> Seeds:
    audit = contract.audit
    seeds = audit.load_seeds(layout.root)
    if audit.kind == "inspect":
        # The user cannot move a task's samples, so duplicates are dropped from the holdout.
        searched = set(map(audit.question_of, seeds.search))
        unseen = (seed for seed in seeds.holdout if audit.question_of(seed) not in searched)
        seeds = replace(seeds, holdout=tuple(unseen))
    graded = isinstance(audit, DatasetAudit) and audit.needs_judge(seeds)
    if graded and "judge" not in contract.models:
        cause = "a model grades the replies, and none is named"
        raise InputError(layout.program, cause, "Name one.", "models.judge")
    return distinct_seeds(seeds, layout.seeds, audit.question_of, audit.details_of)
