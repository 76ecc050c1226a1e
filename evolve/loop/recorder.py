"""Writes an event to the ledger, and only then lets it take effect."""

import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from secrets import token_hex
from typing import Any

from evolve.errors import EvolveError
from evolve.events import changes, records
from evolve.events.records import Changed, Event
from evolve.loop.state import ArmState
from evolve.policy import load_policy
from evolve.policy.store import surface_file, write_section
from evolve.store.history import History
from evolve.store.ledger import ROLLOUT_TYPES, Ledger
from evolve.store.vcs import head_commit
from evolve.version import __version__
from evolve.workspace.epoch import library_versions
from evolve.workspace.loading import Workspace
from evolve.workspace.watch import Watch

Observer = Callable[[ArmState, Event], None]

# Each rests on all that came before it, which must be on disk and come from an unedited workspace.
_CONCLUSIONS = (records.TrialClosed, Changed, records.HoldoutOpened, records.ArmFinished)


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{token_hex(2)}"


class Recorder:
    """Rows of one run are numbered across all files, so that they can be replayed in order."""

    def __init__(
        self, workspace: Workspace, ledger: Ledger, run: str, epoch: str, seed: int | None = None
    ) -> None:
        self.layout, self.ledger, self.run, self.epoch = workspace.layout, ledger, run, epoch
        self.seq, self.arm, self.policy = 0, "manual", workspace.policy.hash
        self.state: ArmState | None = None
        self.watch: Watch | None = None
        self.observe: Observer = lambda state, event: None
        self._zero, models = time.monotonic(), workspace.contract.models
        self._provenance: dict[str, Any] = {
            "models": models,
            "versions": {"evolve": __version__, **(library_versions() if models else {})},
            "commit": head_commit(workspace.root),
            "seed": seed,
        }

    def follow(self, state: ArmState) -> None:
        """From now on events belong to this state, whose clock goes on from where it stood."""
        self.state, self._zero = state, time.monotonic() - state.budget.seconds

    def tick(self) -> None:
        if self.state:
            self.state.budget.seconds = time.monotonic() - self._zero

    def record(self, event: Event) -> None:
        if isinstance(event, _CONCLUSIONS):
            self.check_for_edits(now=True)
            self.ledger.sync()
        self.tick()
        self._append(event)
        if isinstance(event, (*_CONCLUSIONS, records.TrialOpened, records.Asked)):
            self.ledger.sync()
        if self.state:
            self.state.apply(event)
            self.observe(self.state, event)

    def record_all(self, events: Iterable[Event]) -> None:
        for event in events:
            self.record(event)

    def change_policy(self, made: Iterable[Changed]) -> None:
        """Record each change, and then write it to the policy files if it is live."""
        for change in made:
            self.record(change)
            if change.live:
                self.write(change)

    def check_for_edits(self, now: bool = False) -> None:
        if self.watch:
            self.watch.check(self.policy, now=now)

    def write(self, change: Changed) -> None:
        """Bring the policy files in line with a recorded change, unless that would undo an edit."""
        folder = self.layout.policies
        try:
            live = load_policy(folder)
            present = live.get(change.surface, change.section)
            if present not in (change.previous, change.value):
                raise EvolveError("it was edited meanwhile, and the edit is kept")
            if present != change.value:
                write_section(folder, changes.applied(change, live), change.surface, change.section)
        except (EvolveError, OSError) as error:
            where = f"{surface_file(folder, change.surface)}: {change.section}"
            reason = f"{where}: the {change.kind} of {change.id} could not be written: {error}"
            self.flag(change.id, reason)
        self.policy = change.policy
        self._append(records.Written(id=change.id))
        self.ledger.sync()

    def flag(self, name: str, reason: str) -> None:
        self._append(records.Unsettled(id=name, reason=reason))
        raise unsettled_error(name, reason)

    def finish_writing(self, history: History) -> None:
        """Complete a change that a crash, or a full disk, cut short."""
        if (row := history.unwritten) and isinstance(change := row.event, Changed):
            self.write(change)

    def _append(self, event: Event) -> None:
        self.seq += 1
        header: dict[str, Any] = {
            "run": self.run,
            "arm": self.arm,
            "epoch": self.epoch,
            "seq": self.seq,
        }
        if self.state:
            budget = self.state.budget
            used = {"rollouts": budget.rollouts, "usd": round(budget.usd, 6)}
            header["used"] = used | {"seconds": round(budget.seconds, 3)}
        if event.type not in ROLLOUT_TYPES:
            policy = self.state.champion.hash if self.state else self.policy
            header["time"] = datetime.now(UTC).isoformat(timespec="microseconds")
            header["provenance"] = self._provenance | {"policy": policy}
        self.ledger.append(header, event)


def unsettled_error(name: str, reason: str) -> EvolveError:
    return EvolveError(
        f"{reason.rstrip('.')}. No candidate starts until this is settled: mend the file and run "
        f"the command again, or keep the file as it is with `evolve revert {name} --keep-file`."
    )
