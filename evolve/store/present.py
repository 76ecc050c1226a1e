"""The workspace as it is now, beside the one that a run measured."""

from evolve.common.errors import InputError
from evolve.events.records import RunStarted
from evolve.workspace.contract import load_contract
from evolve.workspace.epoch import settings_of, without
from evolve.workspace.kinds.inspect_listing import kept_listing
from evolve.workspace.kinds.inspect_task import InspectAudit
from evolve.workspace.layout import Layout
from evolve.workspace.loading import Workspace, load_workspace
from evolve.workspace.seeds import seeds_digest


def present_workspace(layout: Layout) -> Workspace | None:
    """None if it is invalid, or if reading it would run a task's code, which no view does."""
    try:
        audit = load_contract(layout.program)[0].audit
        if isinstance(audit, InspectAudit) and not kept_listing(
            layout.root, audit.task, audit.args
        ):
            return None
        return load_workspace(layout.root)
    except InputError:
        return None


def changed_since(started: RunStarted, epoch: str, now: Workspace | None) -> list[str]:
    """The parts of the measurement that are no longer as a run had them."""
    if now is None:
        return []
    then, settings = started.settings, settings_of(now.contract)
    old, new = (without(each.get("models", {}), "mutator") for each in (then, settings))
    found = [
        f"the {role} model (from {old.get(role, 'none')} to {new.get(role, 'none')})"
        for role in old | new
        if old.get(role) != new.get(role)
    ]
    parts = {
        "the goal": started.goal != now.contract.goal,
        "the rubric": started.rubric != now.rubric,
        "the unseen cases": started.holdout != seeds_digest(now.seeds.holdout),
    }
    found += [name for name, differs in parts.items() if differs]
    # A Python audit's function is part of its epoch, and only a run is given that.
    if not found and now.contract.audit.kind != "python" and now.epoch != epoch:
        return ["the tuning cases, or the evaluation's settings or code"]
    return found
