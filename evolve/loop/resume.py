"""Picking up what the ledger holds: an interrupted run, or a baseline that is paid for."""

from collections.abc import Callable, Mapping
from itertools import islice
from typing import get_args

from evolve.errors import EvolveError
from evolve.events import records
from evolve.events.records import Event, RunStarted
from evolve.loop.state import ArmState
from evolve.store.history import History, Run
from evolve.store.ledger import LedgerError, Row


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
    if not alike or (run := alike[-1]).ended:
        return None, None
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
        f"{explanation} Undo that to resume it, or start a new run from the present policy "
        "with `evolve run --new`."
    )


def _obstacle(
    history: History, run: Run, fresh: RunStarted, asked: Mapping[str, int | None]
) -> str:
    started = run.started
    if started.contract != fresh.contract:
        keys = started.settings | fresh.settings
        changed = [key for key in keys if started.settings.get(key) != fresh.settings.get(key)]
        changed += ["the prose"] if started.prose != fresh.prose else []
        changed += ["the rubric"] if started.rubric != fresh.rubric else []
        what = ", ".join(changed) or "seeds, proposals or audit code"
        return f"the contract has changed ({what})"
    for name, value in fresh.audit_settings.items():
        if started.audit_settings.get(name, value) != value:
            return f"`{name}` has changed (if that changes no score, pass `same_audit=True`)"
    if (started.arms, started.subject) != (fresh.arms, fresh.subject):
        return f"it was started with --arm {started.arms[0] if len(started.arms) == 1 else 'all'}"
    if started.inquiry != fresh.inquiry:
        return "it was asked something else"
    for option, number in asked.items():
        if number not in (None, before := getattr(started, option)):
            return f"it was started with --{option} {before}"
    own = [r.data["policy"] for r in history.change_rows if r.run == run.id and r.type == "changed"]
    if fresh.policy.hash != (own[-1] if own else started.policy.hash):
        return "state/policies was edited, and no longer holds the champion that the ledger names"
    return ""


def replay(state: ArmState, rows: list[Row]) -> list[Event]:
    """Rebuild the state. Returns the events that settle the work which the stop cut short."""
    for row in rows:
        state.budget.seconds = max(state.budget.seconds, row.data.get("used", {}).get("seconds", 0))
        try:
            state.apply(row.event)
        except (KeyError, ValueError, IndexError):
            raise LedgerError(
                row.where, "this row rests on an earlier one that is missing"
            ) from None
    events: list[Event] = [records.Resumed()]
    if state.budget.running > 0:
        events.append(records.Lost(count=state.budget.running))
    if state.budget.asking is not None:
        events.append(records.Answered(usd=state.budget.asking))
    return events


def reusable_baseline(history: History, state: ArmState) -> list[Event]:
    """The scored rollouts of the latest baseline with this epoch and policy, free of charge."""
    setup, have = state.setup, state.baseline_block.results
    wanted = (setup.epoch, setup.start.hash)
    rows = [
        row for row in history.rows("baseline") if (row.data["epoch"], row.data["policy"]) == wanted
    ]
    if not rows or not state.baseline_block.size:
        return []
    source = history.rollouts(rows[-1].run, rows[-1].arm)
    stored = (rollout for rollout in source if rollout.purpose == "baseline" and not rollout.gap)
    return [
        rollout.model_copy(update={"reused": True})
        for rollout in islice(stored, rows[-1].data["rollouts"])
        if (slot := rollout.slot) is not None and slot < setup.sizes.baseline and slot not in have
        if rollout.seed == setup.panel[slot % len(setup.panel)]
    ]
