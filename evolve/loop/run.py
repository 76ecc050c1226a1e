"""A run from start to end: checks, approval, resuming, each arm in turn, and the output."""

import random
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass

from evolve.errors import EvolveError, InputError
from evolve.events import records
from evolve.events.records import ArmName, RunStarted
from evolve.loop.arms.base import Arm
from evolve.loop.arms.controls import NeverArm, RandomArm
from evolve.loop.arms.manual import MeasureArm, ReplicateArm
from evolve.loop.arms.search import GateArm
from evolve.loop.check import caveats, open_mutator, require_runnable
from evolve.loop.intake import Intake, Past, load_past
from evolve.loop.operations import find_subject, settle_first
from evolve.loop.recorder import Recorder, new_run_id, provenance_of
from evolve.loop.resume import replay, reusable_baseline, run_to_resume
from evolve.loop.scheduler import Engine, Observer
from evolve.loop.state import ArmState, Setup
from evolve.measuring.auditors.function import AuditFunction
from evolve.measuring.measure import Instrument
from evolve.mutators.base import ProposeFunction
from evolve.policy import load_policy
from evolve.schema import suggest
from evolve.store.history import History, Run, load_history
from evolve.store.ledger import Ledger
from evolve.workspace.approval import Approval, needs_approval, require_approval
from evolve.workspace.credentials import missing_credentials
from evolve.workspace.epoch import contract_hash, epoch_of, settings_of
from evolve.workspace.loading import Workspace
from evolve.workspace.lock import sole_writer
from evolve.workspace.seeds import seeds_digest
from evolve.workspace.watch import Watch

_STRATEGIES = {"gate": GateArm, "never": NeverArm, "random": RandomArm, "measure": MeasureArm}


@dataclass(frozen=True)
class Request:
    """What to run. `seed` and `replicate` default to those of the run that is being resumed."""

    arms: list[ArmName]
    seed: int | None = None
    replicate: int | None = None
    subject: str | None = None
    new: bool | Callable[[str], bool] = False
    approval: Approval = None
    audit: AuditFunction | None = None
    propose: ProposeFunction | None = None


@dataclass(frozen=True)
class Hooks:
    """`deliver` writes the run's output. The run counts as finished only once it has returned."""

    notify: Callable[[str], None] = lambda text: None
    observe: Observer = lambda state, event: None
    deliver: Callable[[History, Run], None] = lambda history, run: None


def arms_named(name: str) -> list[ArmName]:
    """In `all`, `gate` comes last, so that every arm starts from the same live policy."""
    every: list[ArmName] = ["never", "random", "gate"]
    if chosen := [arm for arm in every if name in (arm, "all")]:
        return chosen
    raise InputError("arm", f"there is no arm `{name}`", suggest(name, [*every, "all"]))


def execute(workspace: Workspace, request: Request, hooks: Hooks) -> Run:
    contract, layout = workspace.contract, workspace.layout
    require_runnable(workspace, request.arms, request.replicate, request.audit, request.propose)
    epoch = epoch_of(workspace, request.audit)
    digest = contract_hash(workspace, epoch)
    watch = Watch(workspace)
    if needs_approval(contract):
        # As `check` prints it: without the source of an audit function.
        require_approval(layout, contract_hash(workspace, epoch_of(workspace)), request.approval)
    if missing := missing_credentials(contract):
        cause = f"{', '.join(missing)} must be set"
        raise InputError(layout.program, cause, "Export it, then run again.", "credentials")
    with sole_writer(layout), closing(Ledger(layout, workspace.masker)) as ledger:
        history = settle_first(workspace, ledger)
        return _Session(workspace, request, hooks, ledger, history, watch, epoch, digest).run()


class _Session:
    def __init__(
        self,
        workspace: Workspace,
        request: Request,
        hooks: Hooks,
        ledger: Ledger,
        history: History,
        watch: Watch,
        epoch: str,
        digest: str,
    ) -> None:
        self.workspace, self.request, self.hooks, self.history = workspace, request, hooks, history
        layout, self.watch = workspace.layout, watch
        live = load_policy(layout.policies)
        fresh = RunStarted(
            contract=digest,
            arms=request.arms,
            seed=request.seed or 0,
            ordinal=len(history.runs),
            replicate=request.replicate or workspace.contract.promotion.replicate,
            subject=request.subject,
            policy=live,
            goal=workspace.contract.goal,
            rubric=workspace.rubric,
            settings=settings_of(workspace.contract),
            prose=workspace.prose,
            holdout=seeds_digest(workspace.seeds.holdout),
            caveats=caveats(workspace.contract),
        )
        asked = {"seed": request.seed, "replicate": request.replicate}
        self.resumed, self.abandoned = run_to_resume(history, fresh, asked, request.new)
        self.started = self.resumed.started if self.resumed else fresh
        self.subject = (
            find_subject(history, request.subject, self.started.policy, self.resumed)
            if request.subject
            else None
        )
        run = self.resumed.id if self.resumed else new_run_id()
        provenance = provenance_of(layout, workspace.contract, self.started.seed)
        self.recorder = Recorder(layout, ledger, run, epoch, provenance)
        self.recorder.policy, self.recorder.arm = live.hash, request.arms[0]
        self._provenance = provenance

    def run(self) -> Run:
        recorder, layout = self.recorder, self.workspace.layout
        done = self.resumed.finished if self.resumed else {}
        arms = [name for name in self.started.arms if name not in done]
        closed = Past()
        if "gate" in arms:
            closed = load_past(self.history, recorder.epoch, self.started.goal, recorder.run)
        instrument = Instrument(self.workspace, self.request.audit)
        self.watch.check(recorder.policy, now=True)
        if arms and self.workspace.contract.audit.built_in:
            self.hooks.notify("Starting the audit and its models.")
        with instrument if arms else nullcontext():
            self._open()
            with self._recording_halts():
                for name in arms:
                    self._run_arm(name, instrument, closed if name == "gate" else Past())
        with self._recording_halts():
            history = load_history(layout)
            self.hooks.deliver(history, history.runs[recorder.run])
        recorder.record(records.RunEnded())
        return history.runs[recorder.run]

    def _open(self) -> None:
        recorder, history, notify = self.recorder, self.history, self.hooks.notify
        if self.abandoned:
            old = Recorder(
                recorder.layout,
                recorder.ledger,
                self.abandoned.id,
                self.abandoned.epoch,
                self._provenance,
            )
            old.seq, old.policy = self.abandoned.rows[-1].data["seq"], recorder.policy
            old.record(records.RunEnded(abandoned=True))
            notify(f"Run {old.run} is abandoned. What it kept stays, unchecked by the holdout.")
        if self.resumed:
            notify(f"Resuming run {recorder.run}.")
            recorder.seq = max(row.data["seq"] for row in self.resumed.rows)
            if len(self.resumed.finished) == len(self.started.arms):
                recorder.record(records.Resumed())
            return
        if history.ledger_policy not in (None, recorder.policy):
            notify(
                "state/policies differs from the ledger's champion. The run starts from the edit."
            )
        recorder.record(self.started)
        recorder.ledger.sync()

    def _run_arm(self, name: ArmName, instrument: Instrument, past: Past) -> None:
        workspace, recorder, started = self.workspace, self.recorder, self.started
        setup = Setup(
            arm=name,
            contract=workspace.contract,
            objective=workspace.objective,
            epoch=recorder.epoch,
            search=[seed.id for seed in workspace.seeds.search],
            holdout=[seed.id for seed in workspace.seeds.holdout],
            start=started.policy,
            replicate=started.replicate,
            rng=f"{started.seed} {started.ordinal} {name}",
        )
        state, recorder.arm, recorder.state = ArmState(setup), name, None
        rows = self.history.arm_rows(self.resumed, name) if self.resumed else []
        recorder.seq = max([recorder.seq, *(row.data["seq"] for row in rows)])
        events = replay(state, rows) if self.resumed else []
        if name != "measure" and state.budget.rollouts == state.budget.reused:
            events += reusable_baseline(self.history, state)
        for place in sorted(set(self.history.torn)):
            self.hooks.notify(f"{place} was torn by a crash, and is skipped.")
        self.history.torn.clear()
        recorder.follow(state)
        for event in events:
            recorder.record(event)
        arm: Arm = ReplicateArm(state, self.subject) if self.subject else _STRATEGIES[name](state)
        intake = None
        if name in ("gate", "random"):
            mutator = open_mutator(workspace, self.request.propose, random.Random(setup.rng))
            intake = Intake(workspace, state, mutator, past)
        Engine(workspace, arm, recorder, instrument, intake, self.watch, self.hooks.observe).run()

    @contextmanager
    def _recording_halts(self) -> Iterator[None]:
        try:
            yield
        except (EvolveError, OSError, KeyboardInterrupt) as error:
            with suppress(EvolveError):
                self.recorder.record(records.Halted(reason=str(error) or "Stopped by a signal."))
            raise
