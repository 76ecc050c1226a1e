"""Reads the ledger. Needs no lock, and works while a run is writing."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

from evolve.common.errors import InputError
from evolve.common.journal import last_row
from evolve.common.schema import suggest
from evolve.events import records
from evolve.events.records import ArmFinished, Changed, Rollout, RunStarted
from evolve.policy import load_policy
from evolve.store.ledger import (
    CHANGE_TYPES,
    LedgerError,
    LedgerRow,
    counted_rollouts,
    read_rows,
    with_whole_notes,
)
from evolve.store.live_policy import Checked, LivePolicy
from evolve.store.present import changed_since, present_workspace
from evolve.store.run import Run
from evolve.workspace.layout import OPTIMIZE_FOLDER, Layout
from evolve.workspace.loading import Workspace
from evolve.workspace.lock import has_writer


@dataclass
class History:
    """The ledger's runs. If two branches were `merged`, rows are sorted by time."""

    layout: Layout
    runs: dict[str, Run] = field(default_factory=dict)
    torn: list[str] = field(default_factory=list)
    merged: bool = False

    @cached_property
    def change_rows(self) -> list[LedgerRow]:
        """Changes to the live policy, with the rows that acknowledge, flag or settle them."""
        return [row for row in self.rows("mutations", CHANGE_TYPES) if row.data.get("live", True)]

    @property
    def changes(self) -> list[Changed]:
        return [row.event for row in self.change_rows if isinstance(row.event, Changed)]

    @property
    def unwritten(self) -> list[Changed]:
        """Changes that were recorded, and may or may not have reached the policy files."""
        pending: dict[str, LedgerRow] = {}
        for row in self.change_rows:
            if row.type == "changed":
                pending[row.id] = row
            elif row.type != "unsettled":
                pending.pop(row.id, None)
        return [cast(Changed, row.event) for row in pending.values()]

    @property
    def unsettled(self) -> dict[str, str]:
        """Why each flagged mutation is in doubt, by its id."""
        flagged: dict[str, str] = {}
        for row in self.change_rows:
            if isinstance(row.event, records.Unsettled):
                flagged[row.event.id] = row.event.reason
            elif row.type in ("written", "settled"):
                flagged.pop(row.id, None)
        return flagged

    @property
    def ledger_policy(self) -> str | None:
        """The hash of the live policy, as the ledger last knew it."""
        rows = [*(r.rows[0] for r in self.runs.values() if not r.is_read_only), *self.change_rows]
        rows = [row for row in rows if row.type in ("run_started", "changed")]
        if not rows:
            return None
        last = max(rows, key=lambda row: (row.time, row.seq)).event
        return last.policy.hash if isinstance(last, RunStarted) else cast(Changed, last).policy

    def live_policy(self) -> LivePolicy:
        """The ledger's proofs and holdouts, beside the policy that is in the files."""
        rows = (row for row in self.change_rows if row.type == "changed")
        ends = (
            Checked(row.run, row.time, cast(ArmFinished, row.event))
            for run in self.runs.values()
            for row in run.rows
            if row.type == "arm_finished" and row.arm in ("gate", "trim")
        )
        return LivePolicy(
            load_policy(self.layout.policies),
            [(row.time, cast(Changed, row.event)) for row in rows],
            [proof for run in self.runs.values() for proof in run.live_proofs],
            [end for end in ends if end.arm.holdout and end.arm.checked],
        )

    def readable_live_policy(self) -> LivePolicy | None:
        """None while the policy files are invalid, which must not hide the ledger."""
        try:
            return self.live_policy()
        except InputError:
            return None

    @cached_property
    def workspace(self) -> Workspace | None:
        return present_workspace(self.layout)

    def stale(self, run: Run) -> list[str]:
        """What has changed in the measurement since this run."""
        found = changed_since(run.started, run.epoch, self.workspace)
        return found and found + run.upgrades

    def last_search(self) -> Run | None:
        return next((run for run in reversed(self.runs.values()) if run.is_search), None)

    def last_change_of_policy(self) -> Run | None:
        """The last search, or a later trim that removed something."""
        return next((r for r in reversed(self.runs.values()) if r.is_search or r.live_proofs), None)

    def last_reported(self) -> Run | None:
        """The last search, comparison or trim."""
        return next(
            (r for r in reversed(self.runs.values()) if r.is_search or r.is_compare_or_trim), None
        )

    def run(self, name: str) -> Run:
        if name not in self.runs:
            raise InputError(
                self.layout.state, f"there is no run `{name}`", suggest(name, self.runs)
            )
        return self.runs[name]

    def rows(self, name: str, only: Collection[str] | None = None) -> Iterator[LedgerRow]:
        """The rows of `baseline`, `results` or `mutations`, read as they are asked for."""
        rows = read_rows(self.layout.ledger(name), self.torn, only)
        return iter(sorted(rows, key=_time)) if self.merged else rows

    def rollouts(self, run: str, arm: str, purpose: str | None = None) -> Iterator[Rollout]:
        rows = self.rollout_rows(run, arm)
        return (cast(Rollout, r.event) for r in rows if purpose in (None, r.data.get("purpose")))

    def rollout_rows(self, run: str, arm: str) -> Iterator[LedgerRow]:
        rows = counted_rollouts(self.layout.rollouts(run, arm), self.torn)
        return with_whole_notes(self.layout, run, rows)

    def used(self, run: Run, arm: str) -> dict[str, float]:
        """Rollouts, dollars and seconds so far. Every row carries them, so the last is enough."""
        rows = [row.data for row in run.rows if row.arm == arm]
        rows.append(last_row(self.layout.rollouts(run.id, arm)) or {})
        latest = max((row for row in rows if "used" in row), key=lambda r: r["seq"], default={})
        return dict(latest.get("used", {}))

    def arm_rows(self, run: Run, arm: str) -> list[LedgerRow]:
        """All that an arm recorded, from every file, in the order in which it happened."""
        files = (run.rows, self.rows("baseline"), self.rows("mutations"))
        own = [row for rows in files for row in rows if row.run == run.id and row.arm == arm]
        rollouts = read_rows(self.layout.rollouts(run.id, arm), self.torn)
        own += with_whole_notes(self.layout, run.id, rollouts)
        return sorted(own, key=lambda row: row.seq)


def load_history(layout: Layout) -> History:
    history = History(layout)
    for row in history.rows("results"):
        if row.type == "run_started":
            history.runs[row.run] = Run([row])
        elif row.run in history.runs:
            history.runs[row.run].rows.append(row)
        else:
            raise LedgerError(row.where, f"the row that starts run {row.run} is missing")
    ordinals = [run.rows[0].data.get("ordinal", 0) for run in history.runs.values()]
    if any(earlier >= later for earlier, later in pairwise(ordinals)):
        history.merged = True
        history.runs = dict(sorted(history.runs.items(), key=lambda each: _time(each[1].rows[0])))
    return history


def siblings(layout: Layout) -> list[History]:
    """Of a workspace that `optimize` made, the others: one with other ideas may share its cases."""
    folder = layout.root.parent
    if folder.name != OPTIMIZE_FOLDER or not (folder / ".gitignore").exists():
        return []
    others = (Layout(root) for root in sorted(folder.glob("[!.]*")) if root != layout.root)
    return [load_history(each) for each in others if each.program.exists()]


def _time(row: LedgerRow) -> str:
    return row.time


def open_history(root: Path) -> History:
    """The history of a folder that must be a workspace. Its contract need not be valid."""
    layout = Layout(root.resolve())
    if not layout.program.exists() and not layout.state.is_dir():
        remedy = "Make one with `evolve init DIR`, or point to one with `evolve -C DIR`."
        raise InputError(layout.root, "this folder is not a workspace", remedy)
    return load_history(layout)


def run_state(history: History, run: Run) -> str:
    """finished, abandoned, running, halted, or interrupted (killed with no chance to say why)."""
    if ends := [row for row in run.rows if row.type == "run_ended"]:
        return "abandoned" if ends[0].data["abandoned"] else "finished"
    if run.halt is not None:
        return "halted"
    latest = run is max(history.runs.values(), key=lambda each: each.rows[-1].time)
    if not (latest and has_writer(history.layout)):
        return "interrupted"
    # A run writes its own report just before it ends.
    return "finished" if len(run.finished) == len(run.arms) else "running"


def status(root: Path) -> dict[str, Any]:
    return status_of(open_history(root))


def status_of(history: History) -> dict[str, Any]:
    """The live policy and the last search, without reading its rollouts."""
    live, run = history.live_policy(), history.last_search()
    policy, last = live.policy, None
    if run:
        state = run_state(history, run)
        progress = {} if run.ended else _progress(history, run)
        last = run.summary() | {"state": state, "halt": run.halt, "progress": progress}
        wait = run.waiting if state == "running" else None
        last["waiting"] = wait and wait.model_dump(exclude={"type"})
    checked = history.runs[live.check.run] if live.check else run
    return {
        "policy": policy.hash,
        "edited": history.ledger_policy not in (None, policy.hash),
        "live": live.data() | {"stale": history.stale(checked) if checked else []},
        "unsettled": history.unsettled,
        "runs": len(history.runs),
        "last_run": last,
        "last_inquiry": next(
            (r.id for r in reversed(history.runs.values()) if r.is_compare_or_trim), None
        ),
        "torn": sorted(set(history.torn)),
    }


def results(root: Path) -> list[dict[str, Any]]:
    history = open_history(root)
    searches = [run for run in history.runs.values() if run.is_search]
    return [run.summary() | {"state": run_state(history, run)} for run in searches]


def rollout_files(path: Path) -> list[Path]:
    """The files of rollouts that a workspace, its `state` folder or a ledger file stands for."""
    if path.is_file():
        if path.suffix != ".jsonl":
            return []
        return [path] if path.parent.name == "rollouts" else rollout_files(path.parent)
    places = (path / "state" / "rollouts", path / "rollouts", path)
    return sorted(f for p in places if p.name == "rollouts" for f in p.glob("[!.]*.jsonl"))


def stored_rollouts(path: Path) -> Iterator[Rollout]:
    """Each rollout that was paid for, once."""
    for file in rollout_files(path):
        rows = counted_rollouts(file)
        yield from (cast(Rollout, row.event) for row in rows if not row.data.get("reused"))


def _progress(history: History, run: Run) -> dict[str, Any]:
    arm = next((name for name in run.arms if name not in run.finished), run.arms[-1])
    decisions = [trial.decision for trial in run.trials(arm) if trial.decision]
    return {
        "arm": arm,
        "used": history.used(run, arm),
        "budget": run.started.settings["budget"],
        "tests": len(decisions),
        "keeps": sum(decision.keep for decision in decisions),
        "changes": sum(len(proof.members) for proof in run.proofs(arm)),
    }
