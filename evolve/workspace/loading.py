"""A workspace, read and validated. Reading one writes nothing and calls no model."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from evolve.common.errors import InputError
from evolve.common.files import digest, read_json_lines
from evolve.common.masking import Masker
from evolve.common.schema import suggest
from evolve.datasets.groups import NO_COLUMN
from evolve.policy import Policy, load_policy
from evolve.policy.store import surface_file
from evolve.scoring.scorer import Scorer
from evolve.workspace.case_facts import CaseFacts, facts_of, labels_of, require_labels, tags_of
from evolve.workspace.contract import Contract, load_contract
from evolve.workspace.credentials import load_env_file
from evolve.workspace.epoch import measurement_of, on_first_libraries, settings_of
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
    def expected(self) -> dict[str, list[str]]:
        return self.contract.audit.right_answers(self.root, self.seeds)

    @cached_property
    def scorer(self) -> Scorer:
        """Of a table of cases."""
        return cast(DatasetAudit, self.contract.audit).scorer_of(self.seeds)

    @cached_property
    def groups(self) -> dict[str, str]:
        """By id, for each case or example that is not alone: the first id in its group."""
        seeds = [*self.seeds, *self.examples]
        names = self.contract.audit.groups_of(self.root, seeds)
        first = dict(sorted(zip(names, (seed.id for seed in seeds), strict=True), reverse=True))
        sizes = Counter(names)
        return {s.id: first[name] for s, name in zip(seeds, names, strict=True) if sizes[name] > 1}

    def apart_from(self, seen: Iterable[str], cases: Iterable[str]) -> list[str]:
        """The ids of the `cases` that share no group with any that was `seen`, or any example."""
        groups = self.groups
        known = {groups.get(name, name) for name in seen}
        known |= {groups[seed.id] for seed in self.examples if seed.id in groups}
        return [name for name in cases if groups.get(name, name) not in known]

    @cached_property
    def unseen(self) -> list[str]:
        """The holdout's ids, less those of cases that have a near copy or the like elsewhere."""
        search, holdout = self.seeds.search, self.seeds.holdout
        return self.apart_from((seed.id for seed in search), (seed.id for seed in holdout))

    @cached_property
    def facts(self) -> dict[str, CaseFacts]:
        seeds, contract = list(self.seeds), self.contract
        fields = {seed.id: contract.audit.fields_of(seed) for seed in seeds}
        return facts_of(seeds, self.expected, fields, self.groups, contract)

    @cached_property
    def named_prompts(self) -> list[str]:
        return self.layout.named_prompts

    @cached_property
    def pinned(self) -> list[Path]:
        """The files and folders of audit code and data that the epoch covers."""
        audit, runtime = self.contract.audit, self.contract.runtime
        return audit.pinned(self.root) + (runtime.pinned(self.root) if audit.built_in else [])

    @cached_property
    def objective(self) -> Objective:
        return Objective(self.contract.goal, self.rubric, self.contract.metric)

    @cached_property
    def measurement(self) -> dict[str, Any]:
        return measurement_of(self.contract, self.rubric, self.seeds, self.pinned)

    @cached_property
    def epoch(self) -> str:
        """The hash of what is measured. A run with a Python audit adds its function to this."""
        return digest(self.measurement)

    @cached_property
    def hash(self) -> str:
        """The contract hash, which covers all that the user approves. No library's version is."""
        return self.hash_under(digest(on_first_libraries(self.measurement, self.contract)))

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
    _check_names(workspace)
    if contract.metric:
        if not workspace.objective.is_share() or workspace.objective.sign < 0:
            remedy = "Choose a `goal` that is 1 for a right answer and 0 for a wrong one."
            raise InputError(layout.program, "it counts right answers", remedy, "metric")
        require_labels(contract.metric, list(seeds), workspace.expected, layout.program)
    return workspace


def _check_names(workspace: Workspace) -> None:
    """A mistyped name would leave its case or group unprotected."""
    promotion, column = workspace.contract.promotion, workspace.contract.audit.group
    seeds, named = list(workspace.seeds), list[tuple[str, str, str, Collection[str]]]()
    if promotion.may_fall:
        labels = {name for seed in seeds for name in (*workspace.expected[seed.id], *tags_of(seed))}
        labels |= set(labels_of(seeds, workspace.expected).values())
        labels |= {name for seed in seeds for name in workspace.contract.audit.fields_of(seed)}
        named += (("promotion.may_fall", "label", name, labels) for name in promotion.may_fall)
    ids = [seed.id for seed in seeds]
    named += (("promotion.must_pass", "id", name, ids) for name in promotion.must_pass)
    if column not in (None, NO_COLUMN):
        columns = {str(name) for seed in seeds for name in seed.metadata}
        named.append(("audit.group", "column", str(column), columns))
    for key, kind, name, known in named:
        if name.casefold() not in map(str.casefold, known):
            cause = f"no case has the {kind} `{name}`"
            raise InputError(workspace.layout.program, cause, suggest(name, sorted(known)), key)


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
