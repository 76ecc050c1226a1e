"""Resumes an interrupted run from the ledger, and reuses baselines that are stored there."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import islice
from typing import get_args

from evolve.common.errors import EvolveError
from evolve.events import records
from evolve.events.records import Event, RunStarted
from evolve.experiments.base import PairedExperiment
from evolve.proof.plans import Sizes, sizes_of
from evolve.store.history import History
from evolve.store.ledger import LedgerError, LedgerRow, discarded_among
from evolve.store.run import Run
from evolve.workspace.contract import BudgetLimits, Promotion
from evolve.workspace.epoch import without
from evolve.workspace.loading import Workspace

# The keys of the contract that have a part in the epoch, and those that a run keeps to its end.
MEASURING = ("audit", "models", "sampling", "runtime")
FIXED_FOR_A_RUN = ("baseline", "promotion")


def run_to_resume(
    history: History,
    fresh: RunStarted,
    asked: Mapping[str, int | None],
    new: bool | Callable[[str], bool],
) -> tuple[Run | None, Run | None]:
    """The unfinished run to resume, or else the one to abandon. Both are None if there is none."""
    searching = fresh.arms[0] in get_args(records.SearchArm)
    alike = [
        r for r in history.runs.values() if (r.is_search if searching else r.arms == fresh.arms)
    ]
    if fresh.arms == ["compare"]:
        # Comparisons change nothing, so any number may wait to be resumed.
        waiting = (run for run in reversed(alike) if run.resumable)
        return next((r for r in waiting if not _obstacle(history, r, fresh, asked)), None), None
    if not alike or (run := alike[-1]).ended:
        return None, None
    if not run.resumable:
        return None, run
    if not (
        obstacle := "you asked for a new one"
        if new is True
        else _obstacle(history, run, fresh, asked)
    ):
        return run, None
    explanation = f"Run {run.id} is unfinished, and cannot be resumed: {obstacle}."
    if not searching or (new(explanation) if callable(new) else new):
        return None, run
    raise EvolveError(
        f"{explanation} Undo that to resume it, or start a new run from the current prompt "
        "with `evolve run --new`, or in Python with `new=True`."
    )


def _obstacle(
    history: History, run: Run, fresh: RunStarted, asked: Mapping[str, int | None]
) -> str:
    started = run.started
    if run.fork:
        return "it was resumed on two git branches, which were then merged"
    if started.goal != fresh.goal:
        return f"its goal is {started.goal}"
    same = fresh.measurement == started.measurement if started.measurement else None
    if not (started.contract == fresh.contract if same is None else same):
        changed = [key for key in _differences(started, fresh) if key in MEASURING]
        changed += ["the rubric"] if started.rubric != fresh.rubric else []
        if not changed and started.contract != fresh.contract:
            changed = ["the cases or the evaluation's code"]
        what = "; ".join(changed + run.upgrades)
        return f"what is measured has changed ({what})"
    for name, value in fresh.audit_settings.items():
        if started.audit_settings.get(name, value) != value:
            return f"`{name}` has changed (if that changes no score, pass `same_audit=True`)"
    if (started.arms, started.subject) != (fresh.arms, fresh.subject):
        return f"it was started with --arm {started.arms[0] if len(started.arms) == 1 else 'all'}"
    if started.inquiry != fresh.inquiry:
        return "it was started with other arguments"
    for option, number in asked.items():
        if number not in (None, before := getattr(started, option)):
            return f"it was started with --{option} {before}"
    own = [r.data["policy"] for r in history.change_rows if r.run == run.id and r.type == "changed"]
    if not run.is_read_only and fresh.policy.hash != (own[-1] if own else started.policy.hash):
        return "state/policies was edited after it stopped"
    return ""


def _differences(started: RunStarted, fresh: RunStarted) -> list[str]:
    keys = started.settings | fresh.settings
    changed = [key for key in keys if started.settings.get(key) != fresh.settings.get(key)]
    return changed + ["the text of program.md"] * (started.prose != fresh.prose)


def resumption(run: Run, fresh: RunStarted) -> tuple[records.Resumed, str]:
    """The row that resumes a run under the present contract, and what to tell the user."""
    started, said = run.started, f"Resuming run {run.id}."
    if started.contract == fresh.contract:
        return records.Resumed(), said
    changed = _differences(started, fresh)
    if taken := [key for key in changed if key not in FIXED_FOR_A_RUN]:
        said += f" It uses the new settings of: {', '.join(taken)}."
    if left := [key for key in changed if key in FIXED_FOR_A_RUN]:
        said += f" The changes to {' and '.join(left)} apply from the next run."
    settings = without(fresh.settings, *FIXED_FOR_A_RUN)
    settings |= {key: started.settings[key] for key in FIXED_FOR_A_RUN if key in started.settings}
    return records.Resumed(contract=fresh.contract, settings=settings, prose=fresh.prose), said


def with_original_rules(workspace: Workspace, run: Run) -> Workspace:
    """The workspace with the `baseline` and `promotion` that the run began with.

    Otherwise a test that is going badly could be eased, and so get a second chance.
    """
    settings = run.started.settings
    rules = {
        "baseline": settings.get("baseline", 1),
        "promotion": Promotion.model_validate(settings.get("promotion", {})),
    }
    if all(getattr(workspace.contract, key) == rules[key] for key in FIXED_FOR_A_RUN):
        return workspace
    return replace(workspace, contract=workspace.contract.model_copy(update=rules))


def first_sizes(workspace: Workspace, run: Run) -> Sizes | None:
    """The sizes under the run's first budget, which fixed its seeds. None if that is unchanged."""
    first, contract = run.first_settings, workspace.contract
    budget, worst = BudgetLimits.model_validate(first["budget"]), first["audit"].get("worst_usd")
    if (budget, worst) == (contract.budget, contract.audit.worst_usd):
        return None
    then = {"budget": budget, "audit": contract.audit.model_copy(update={"worst_usd": worst})}
    return sizes_of(replace(workspace, contract=contract.model_copy(update=then)))


def replay(experiment: PairedExperiment, rows: list[LedgerRow]) -> list[Event]:
    """Rebuild the state. Returns the events that settle the work which the stop cut short."""
    void = discarded_among(rows)
    for row in rows:
        experiment.budget.seconds = max(experiment.budget.seconds, row.used.get("seconds", 0))
        try:
            event = row.event
            experiment.apply(event.voided() if event.type == "rollout" and void(row) else event)
        except (KeyError, ValueError, IndexError):
            raise LedgerError(
                row.where, "this row depends on an earlier one that is missing"
            ) from None
    events: list[Event] = []
    if experiment.budget.running > 0:
        events.append(records.Lost(count=experiment.budget.running))
    if experiment.budget.asking is not None:
        events.append(records.Answered(usd=experiment.budget.asking))
    return events


def reusable_baseline(history: History, experiment: PairedExperiment) -> list[Event]:
    """The scored rollouts of the latest baseline with this epoch and policy, free of charge."""
    setup, have = experiment.setup, experiment.baseline_block.results
    wanted = (setup.epoch, setup.start.hash)
    rows = [
        row for row in history.rows("baseline") if (row.data["epoch"], row.data["policy"]) == wanted
    ]
    if not rows or not experiment.baseline_block.size:
        return []
    source = history.rollouts(rows[-1].run, rows[-1].arm)
    stored = (rollout for rollout in source if rollout.purpose == "baseline" and not rollout.gap)
    return [
        rollout.model_copy(update={"reused": True, "case": setup.workspace.facts.get(rollout.seed)})
        for rollout in islice(stored, rows[-1].data["rollouts"])
        if (slot := rollout.slot) is not None and slot < setup.sizes.baseline and slot not in have
        if rollout.seed == setup.panel[slot % len(setup.panel)]
    ]
