"""Write-ahead logging: an event goes to the ledger first, and then takes effect."""

import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from secrets import token_hex
from typing import Any

from evolve.common.errors import EvolveError
from evolve.common.version import __version__
from evolve.engine.experiment import Experiment
from evolve.engine.signals import uninterrupted
from evolve.events import changes, records
from evolve.events.records import Changed, Event
from evolve.policy import load_policy
from evolve.policy.store import surface_file, write_section
from evolve.proof.statistics import grouped
from evolve.store.ledger import ROLLOUT_TYPES
from evolve.store.vcs import head_commit
from evolve.store.writer import Ledger
from evolve.workspace.epoch import library_versions
from evolve.workspace.loading import Workspace
from evolve.workspace.watch import AuditEdited, Watch

# An edit that git has made, as in `git pull --autostash`, gets this long to be undone.
GIT_SECONDS = 3.0
GIT_DID_IT = (
    "Git also took this run's rows from state/. To undo both, pop the stash or switch back."
)
# Each rests on all that came before it, which must be on disk and come from an unedited workspace.
_CONCLUSIONS = (
    records.Baseline,
    records.TrialClosed,
    records.HoldoutOpened,
    records.HoldoutClosed,
    records.ArmFinished,
)


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{token_hex(2)}"


class Recorder:
    """Records a run's events. Rows are numbered across all files, for replay in order."""

    def __init__(
        self, workspace: Workspace, ledger: Ledger, run: str, epoch: str, seed: int | None = None
    ) -> None:
        self.layout, self.ledger, self.run, self.epoch = workspace.layout, ledger, run, epoch
        self.seq, self.arm, self.policy = 0, "manual", workspace.policy.hash
        self.experiment: Experiment | None = None
        self.watch: Watch | None = None
        # The last row that is known to come from an unedited workspace.
        self.last_clean = 0
        self.observe: Callable[[Event], None] = lambda event: None
        self._zero, models = time.monotonic(), workspace.contract.models
        self._provenance: dict[str, Any] = {
            "models": models,
            "versions": {"evolve": __version__, **(library_versions() if models else {})},
            "commit": head_commit(workspace.root),
            "seed": seed,
        }

    def follow(self, experiment: Experiment) -> None:
        """From now on events belong to this experiment, whose clock goes on from where it stood."""
        self.experiment, self._zero = experiment, time.monotonic() - experiment.budget.seconds
        self.last_clean = self.seq

    def leave_out(self, seconds: float) -> None:
        """Leave the time spent waiting for an outage out of the budget."""
        self._zero += seconds

    def tick(self) -> None:
        if self.experiment:
            self.experiment.budget.seconds = time.monotonic() - self._zero

    def record(self, event: Event) -> None:
        if isinstance(event, _CONCLUSIONS):
            self.check_for_edits(now=True)
            self.ledger.sync()
        self.tick()
        with uninterrupted:
            self._append(event)
            if self.experiment:
                self.experiment.apply(event)
        if isinstance(event, (*_CONCLUSIONS, records.TrialOpened, records.Asked)):
            self.ledger.sync()
        if self.experiment:
            self.observe(event)

    def record_all(self, events: Iterable[Event]) -> None:
        """Changes that come together are all recorded, and then written to the policy files."""
        changed: list[Changed] = []
        for event in events:
            if not isinstance(event, Changed):
                self._write_live(changed)
            elif not changed:
                self.check_for_edits(now=True)
                self.ledger.sync()
            self.record(event)
            changed += [event] if isinstance(event, Changed) else []
        self._write_live(changed)

    def _write_live(self, changed: list[Changed]) -> None:
        self.write([change for change in changed if change.live])
        changed.clear()

    def check_for_edits(self, now: bool = False) -> None:
        try:
            self._look(now)
        except EvolveError:
            if not self.ledger.files.away:
                raise
            time.sleep(GIT_SECONDS)
            try:
                self._look(now=True)
            except EvolveError as edit:
                edit.args = (f"{edit} {GIT_DID_IT}",)
                raise

    def _look(self, now: bool) -> None:
        if self.watch and self.watch.check(
            self.policy, now=now, in_use=self.experiment is not None
        ):
            self.last_clean = self.seq

    def discard_if_edited(self) -> None:
        """At a stop, void the rollouts that may have run on an edit of the audit's files."""
        try:
            self.check_for_edits(now=True)
        except AuditEdited as edit:
            self.record(records.Discarded(after=self.last_clean, reason=f"{edit.names} changed."))

    def write(self, made: list[Changed]) -> None:
        """Bring the policy files in line with recorded changes, unless that would undo an edit."""
        if not made:
            return
        self.ledger.sync()
        folder, change = self.layout.policies, made[0]
        try:
            target = live = load_policy(folder)
            final = {part.place: part.value for each in made for part in changes.parts(each)}
            # A file is written all at once, so it has either all of its changes or none.
            behind = {place[0] for place, value in final.items() if live.get(*place) != value}
            due = [each for each in made if each.surface in behind]
            for change in due:
                if target.get(*change.place) not in (change.previous, change.value):
                    raise EvolveError("it was edited meanwhile, and the edit is kept")
                target = changes.applied(change, target)
            for surface, same_file in grouped((each.surface, each) for each in due).items():
                change = same_file[0]
                write_section(folder, target, surface, *(each.section for each in same_file))
        except (EvolveError, OSError) as error:
            where = f"{surface_file(folder, change.surface)}: {change.section}"
            reason = f"{where}: the {change.kind} of {change.id} could not be written: {error}"
            self.flag(change.id, reason)
        self.policy = made[-1].policy
        for change in made:
            self._append(records.Written(id=change.id))
        self.ledger.sync()

    def flag(self, name: str, reason: str) -> None:
        self._append(records.Unsettled(id=name, reason=reason))
        raise unsettled_error(name, reason)

    def _append(self, event: Event) -> None:
        self.seq += 1
        header: dict[str, Any] = {
            "run": self.run,
            "arm": self.arm,
            "epoch": self.epoch,
            "seq": self.seq,
        }
        if self.experiment:
            budget = self.experiment.budget
            used = {"rollouts": budget.rollouts, "usd": round(budget.usd, 6)}
            header["used"] = used | {"seconds": round(budget.seconds, 3)}
        if event.type not in ROLLOUT_TYPES:
            policy = self.experiment.champion.hash if self.experiment else self.policy
            header["time"] = datetime.now(UTC).isoformat(timespec="microseconds")
            header["provenance"] = self._provenance | {"policy": policy}
        self.ledger.append(header, event)


def unsettled_error(name: str, reason: str) -> EvolveError:
    return EvolveError(
        f"{reason.rstrip('.')}. No run starts until this is settled: fix the file and run the "
        f"command again, or keep the file as it is with `evolve revert {name} --keep-file`."
    )
