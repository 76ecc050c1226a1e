"""A trim goes on from the dry run before it, so that nothing is paid for twice."""

from itertools import takewhile

from evolve.events import records
from evolve.events.records import Event, Rollout
from evolve.store.history import History
from evolve.store.run import Run

_CARRIED = ("baseline", "rollout", "weighed", "trial_opened", "verdict", "search_ended")


def dry_run_before(
    history: History, run: str, started: records.RunStarted, epoch: str
) -> Run | None:
    """The last trim, if it was a dry run of the same question that found a shorter prompt."""
    trims = [each for each in history.runs.values() if each.arms == ["trim"]]
    names = [each.id for each in trims]
    earlier = trims[: names.index(run)] if run in names else trims
    if not earlier or not (asked := started.inquiry) or started.arms != ["trim"]:
        return None
    last = earlier[-1]
    if not (then := last.started.inquiry) or not then.dry_run or "trim" not in last.finished:
        return None
    same = (last.epoch, last.started.contract, then.sides[0].policy.hash, then.tolerance) == (
        epoch,
        started.contract,
        started.policy.hash,
        asked.tolerance,
    )
    same &= not asked.dry_run or last.started.seed == started.seed
    return last if same and last.proofs("trim") else None


def carried_over(history: History, dry_run: Run, own: list[str], spares: bool) -> list[Event]:
    """Its events, free of charge, less those that are recorded already. `own` are their types.

    If the user `spares` a section, another prompt is to be tested, and only the weighing holds.
    """
    events = [row.event for row in history.arm_rows(dry_run, "trim") if row.type in _CARRIED]
    if spares:
        events = list(takewhile(lambda event: event.type != "weighed", events))
    rollouts = [event for event in events if isinstance(event, Rollout)]
    scored = {(r.purpose, r.trial, r.slot) for r in rollouts if r.slot is not None and not r.gap}
    carried = [
        event.model_copy(update={"reused": True}) if isinstance(event, Rollout) else event
        for event in events
        if not (isinstance(event, Rollout) and event.gap)
        or (event.purpose, event.trial, event.slot) not in scored
    ]
    return carried[sum(kind in _CARRIED for kind in own) :]
