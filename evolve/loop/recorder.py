"""Writes an event to the ledger, and only then lets it take effect."""

import time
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
from evolve.workspace.contract import Contract
from evolve.workspace.epoch import library_versions
from evolve.workspace.layout import Layout


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{token_hex(2)}"


def provenance_of(layout: Layout, contract: Contract, seed: int | None) -> dict[str, Any]:
    libraries = library_versions() if contract.models else {}
    return {
        "models": contract.models,
        "versions": {"evolve": __version__, **libraries},
        "commit": head_commit(layout.root),
        "seed": seed,
    }


class Recorder:
    """Rows of one run are numbered across all files, so that they can be replayed in order."""

    def __init__(
        self, layout: Layout, ledger: Ledger, run: str, epoch: str, provenance: dict[str, Any]
    ) -> None:
        self.layout, self.ledger, self.run, self.epoch = layout, ledger, run, epoch
        self.seq, self.arm, self.policy = 0, "manual", ""
        self.state: ArmState | None = None
        self._provenance, self._zero = provenance, time.monotonic()

    def follow(self, state: ArmState) -> None:
        """From now on events belong to this state, whose clock goes on from where it stood."""
        self.state, self._zero = state, time.monotonic() - state.budget.seconds

    def tick(self) -> None:
        if self.state:
            self.state.budget.seconds = time.monotonic() - self._zero

    def record(self, event: Event) -> None:
        self._append(event)
        if self.state:
            self.state.apply(event)
        if isinstance(event, Changed) and event.live:
            self.write(event)

    def write(self, change: Changed) -> None:
        """Bring the policy files in line with a recorded change, unless that would undo an edit."""
        self.ledger.sync()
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
