"""Changes to the live policy by hand: apply and revert."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any, cast

from evolve.common.errors import EvolveError, InputError
from evolve.common.files import parse_json, read_text, read_yaml
from evolve.common.schema import parse, suggest
from evolve.engine.recorder import Recorder, new_run_id, unsettled_error
from evolve.events import changes, records
from evolve.events.records import Changed, Proposed
from evolve.mutators.guards import Guards, proposal
from evolve.mutators.queue import read_queue
from evolve.policy import Mutation, Policy, load_policy
from evolve.policy.store import surface_file
from evolve.store.history import History, load_history
from evolve.store.run import Run
from evolve.store.writer import Ledger
from evolve.workspace.loading import Workspace
from evolve.workspace.lock import sole_writer


def apply_file(workspace: Workspace, path: Path) -> list[Changed]:
    """Apply each mutation of the file, unmeasured. If one is refused, none is applied."""
    mutations, guards = _read_mutations(path), Guards(workspace)
    with _writing(workspace) as recorder:
        settle_first(workspace, recorder.ledger)
        policy, steps = load_policy(workspace.layout.policies), []
        for where, mutation in mutations:
            if objection := guards.objection(mutation, policy, any_surface=True):
                raise InputError(where, objection, "Nothing was applied.", "value")
            proposed = proposal(mutation, policy)
            change = changes.making(proposed, policy, "apply", live=True)
            if change.policy != policy.hash:
                steps.append((proposed, change))
                policy = changes.applied(change, policy)
        for proposed, change in steps:
            recorder.record(proposed)
            recorder.record_all([change])
    return [change for _, change in steps]


def revert(workspace: Workspace, name: str, *, keep_file: bool = False) -> Changed | None:
    """Restore the section that a mutation changed. None if the file stays as it is."""
    layout = workspace.layout
    with _writing(workspace) as recorder:
        recorder.ledger.files.put_back()
        history = load_history(layout)
        if keep_file:
            if name not in history.unsettled:
                raise InputError(
                    name,
                    "it has no failed write or revert to settle",
                    "Leave out `--keep-file` to revert it.",
                )
            recorder.record(records.Settled(id=name))
            return None
        pending = history.unwritten
        recorder.write(pending)
        change, policy = _last_change(history, name), load_policy(layout.policies)
        if change.kind == "revert" and change in pending:
            return change
        if change.kind == "revert":
            raise InputError(name, "it has been reverted already", "See `evolve log`.")
        undo = _undoing(history, change, policy)
        if _is_overwritten(change, policy):
            _refuse_to_overwrite(recorder, history, change, policy)
        recorder.record_all([undo])
        return undo


def revert_set(workspace: Workspace, name: str) -> list[Changed]:
    """Restore what is left of a kept set. If one member cannot be restored, none is."""
    with _writing(workspace) as recorder:
        history = settle_first(workspace, recorder.ledger)
        live = history.live_policy()
        sets = {proof.id: proof for proof in live.proofs if proof.is_set}
        if name not in sets:
            raise InputError(name, "no set with this id was kept", suggest(name, sets))
        made = [live.latest[each] for each in sets[name].ids if each in live.latest]
        policy, undone = live.policy, []
        for change in (change for change in reversed(made) if change.kind != "revert"):
            if _is_overwritten(change, policy):
                _refuse_to_overwrite(recorder, history, change, policy)
            undone.append(_undoing(history, change, policy))
            policy = changes.applied(undone[-1], policy)
        if not undone:
            raise InputError(name, "it has been reverted already", "See `evolve log`.")
        recorder.record_all(undone)
        return undone


def settle_first(workspace: Workspace, ledger: Ledger) -> History:
    """Finish pending writes and return the history. Raises if a change is still unsettled."""
    ledger.files.put_back()
    history = load_history(workspace.layout)
    if history.unwritten:
        _recorder(workspace, ledger).write(history.unwritten)
        history = load_history(workspace.layout)
    for name, reason in history.unsettled.items():
        raise unsettled_error(name, reason)
    return history


def find_subject(
    history: History, name: str, policy: Policy, resumed: Run | None
) -> Changed | Proposed:
    """A mutation to replicate: its change if the policy holds it, else its proposal."""
    rows = [r for r in history.change_rows if r.type == "changed" and r.id == name]
    made = [cast(Changed, row.event) for row in rows if not resumed or row.run != resumed.id]
    if made and made[-1].kind != "revert" and changes.stands(made[-1], policy):
        return made[-1]
    proposed = {row.id: row for row in history.rows("mutations", ("proposed",))}
    if name not in proposed:
        raise InputError(name, "no change has this id", suggest(name, proposed))
    return cast(Proposed, proposed[name].event)


def _last_change(history: History, name: str) -> Changed:
    made = {change.id: change for change in history.changes}
    if name not in made:
        raise InputError(name, "no change with this id was kept or applied", suggest(name, made))
    return made[name]


def _undoing(history: History, change: Changed, policy: Policy) -> Changed:
    """The change that reverts this one.

    An empty list of allowed tools differs from no list, so the earlier empty value is restored.
    """
    before = (c.previous for c in reversed(history.changes) if c.place == change.place)
    empty = next((value for value in before if not value), None)
    placed = change.model_copy(update={"position": _position(history, change, policy)})
    return changes.undoing(placed, policy, "Reverted with `evolve revert`.", empty)


def _position(history: History, change: Changed, policy: Policy) -> int | None:
    """Where to restore a removed section: after those that came before it when its run began."""
    made = (row for row in reversed(history.change_rows) if row.event == change)
    run = history.runs.get(next(made).run)
    if change.value is not None or change.set_size == 1 or not run:
        return change.position
    before = set(takewhile(lambda name: name != change.section, run.started.policy.prompt))
    return max((at for at, name in enumerate(policy.prompt, 1) if name in before), default=0)


def _is_overwritten(change: Changed, policy: Policy) -> bool:
    return any(
        policy.get(*part.place) != part.previous and not changes.stands(part, policy)
        for part in changes.parts(change)
    )


def _refuse_to_overwrite(
    recorder: Recorder, history: History, change: Changed, policy: Policy
) -> None:
    where = f"{surface_file(recorder.layout.policies, change.surface)}: {change.section}"
    places = {part.place for part in changes.parts(change)}
    latest = {c.id: c for c in history.changes for part in changes.parts(c) if part.place in places}
    for later in reversed(latest.values()):
        if later.id != change.id and later.kind != "revert" and changes.stands(later, policy):
            raise EvolveError(f"{where}: {later.id} has replaced {change.id}. Revert that first.")
    recorder.flag(change.id, f"{where}: it was edited after {change.id}, so it was not restored")


def _read_mutations(path: Path) -> list[tuple[str, Mutation]]:
    if path.suffix == ".jsonl":
        found = read_queue(path)
    else:
        data: Any = parse_json(read_text(path), path) if path.suffix == ".json" else read_yaml(path)
        found = [
            (str(path), parse(Mutation, item, path))
            for item in (data if isinstance(data, list) else [data])
        ]
    if not found:
        remedy = "Give `surface`, `section`, `value` and `hypothesis`."
        raise InputError(path, "it holds no change", remedy)
    return found


def _recorder(workspace: Workspace, ledger: Ledger) -> Recorder:
    return Recorder(workspace, ledger, new_run_id(), workspace.epoch)


@contextmanager
def _writing(workspace: Workspace) -> Iterator[Recorder]:
    with (
        sole_writer(workspace.layout),
        closing(Ledger(workspace.layout, workspace.masker)) as ledger,
    ):
        yield _recorder(workspace, ledger)
