"""A run from start to end: checks, approval, resuming, each arm in turn, and the output."""

import random
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from evolve.commands.check import caveats, open_mutator, require_runnable, uses_the_mutator
from evolve.commands.first_calls import try_models
from evolve.commands.model_overrides import (
    paid_workspace,
    require_approval_and_keys,
    workspace_per_side,
)
from evolve.commands.operations import find_subject, settle_first
from evolve.commands.priority import priority_seeds
from evolve.commands.resume import (
    first_sizes,
    replay,
    resumption,
    reusable_baseline,
    run_to_resume,
    with_original_rules,
)
from evolve.common.errors import EvolveError, InputError
from evolve.common.files import digest
from evolve.common.schema import suggest
from evolve.engine.loop import run_to_the_end
from evolve.engine.recorder import Recorder, new_run_id
from evolve.engine.scheduler import Scheduler
from evolve.engine.signals import shielding
from evolve.events import records
from evolve.events.records import ArmName, RunStarted
from evolve.experiments.base import PairedExperiment
from evolve.experiments.compare import Compare
from evolve.experiments.controls import Never, Random
from evolve.experiments.mutator_client import MutatorClient
from evolve.experiments.past import Past, failed_looks, load_past, searches_before
from evolve.experiments.proposing import ProposingExperiment
from evolve.experiments.replicate import Measure, Replicate
from evolve.experiments.search import Search
from evolve.experiments.setup import ExperimentSetup
from evolve.experiments.trim.dry_run import carried_over, dry_run_before
from evolve.experiments.trim.experiment import Trim
from evolve.measuring.auditors.base import Auditor
from evolve.measuring.auditors.function import AuditFunction
from evolve.measuring.measure import RolloutRunner, open_auditor
from evolve.mutators.base import ProposeFunction
from evolve.policy import load_policy
from evolve.store.history import History, load_history, siblings
from evolve.store.run import Run
from evolve.store.writer import Ledger
from evolve.workspace.approval import Approval
from evolve.workspace.audit_identity import AuditIdentity
from evolve.workspace.epoch import settings_of
from evolve.workspace.loading import Workspace
from evolve.workspace.lock import sole_writer
from evolve.workspace.seeds import seeds_digest
from evolve.workspace.source import pick_up
from evolve.workspace.watch import AuditEdited, Watch

Observer = Callable[[PairedExperiment, records.Event], None]

_EXPERIMENTS: dict[ArmName, type[PairedExperiment]] = {
    "gate": Search,
    "never": Never,
    "random": Random,
    "measure": Measure,
    "replicate": Replicate,
    "compare": Compare,
    "trim": Trim,
}
# A file that is restored this often is taken to be rewritten by the audit itself.
MOST_RESTARTS = 3
REDONE = "Calls that may have used the edit are made again."
OTHER_VALUES = (
    "The `audit` function holds other counts, flags or times than when run {run} began. "
    "The run is resumed. If they change scores, stop it and pass `new=True`."
)


@dataclass(frozen=True)
class RunRequest:
    """What to run. `seed` and `replicate` default to those of the run that is being resumed."""

    arms: list[ArmName]
    seed: int | None = None
    replicate: int | None = None
    subject: str | None = None
    new: bool | Callable[[str], bool] = False
    approval: Approval = None
    audit: AuditFunction | None = None
    propose: ProposeFunction | None = None
    same_audit: bool = False
    inquiry: records.Inquiry | None = None


@dataclass(frozen=True)
class RunCallbacks:
    """How a run reports to its caller.

    `checked` is called before approval. The run counts as finished once `deliver` has returned.
    """

    checked: Callable[[], None] = lambda: None
    notify: Callable[[str], None] = lambda text: None
    observe: Observer = lambda experiment, event: None
    deliver: Callable[[History, Run], None] = lambda history, run: None


def arms_named(name: str) -> list[ArmName]:
    """The arms for `--arm`. In `all`, `gate` is last, so that each starts from the same policy."""
    every: list[ArmName] = ["never", "random", "gate"]
    if chosen := [arm for arm in every if name in (arm, "all")]:
        return chosen
    raise InputError("arm", f"there is no arm `{name}`", suggest(name, [*every, "all"]))


def execute(workspace: Workspace, request: RunRequest, hooks: RunCallbacks) -> Run:
    layout = workspace.layout
    require_runnable(workspace, request.arms, request.replicate, request.audit, request.propose)
    if (metric := workspace.contract.metric) and not metric.is_at_hand:
        remedy = "Call evolve from Python, and pass it as `metric=`."
        raise InputError(layout.program, "`custom` needs your function", remedy, "metric")
    watch = Watch(workspace)
    hooks.checked()
    require_approval_and_keys(workspace, request.inquiry, request.approval)
    ledger = Ledger(layout, workspace.masker, hooks.notify)
    with sole_writer(layout), shielding(), closing(ledger):
        identity = AuditIdentity(request.audit) if request.audit else None
        try:
            restarts = Counter[str]()
            while True:
                try:
                    return _RunSession(workspace, request, hooks, ledger, watch, identity).run()
                except AuditEdited as edit:
                    if not edit.restored:
                        raise
                    hooks.notify(f"{edit.names} changed and was put back. {REDONE}")
                    restarts[edit.names] += 1
                    watch = Watch(workspace, strict=restarts[edit.names] < MOST_RESTARTS)
                    request = replace(request, new=False)
        finally:
            if identity:
                identity.note_run()


class _RunSession:
    def __init__(
        self,
        workspace: Workspace,
        request: RunRequest,
        hooks: RunCallbacks,
        ledger: Ledger,
        watch: Watch,
        identity: AuditIdentity | None,
    ) -> None:
        self.workspace, self.request, self.hooks = workspace, request, hooks
        self.history = history = settle_first(workspace, ledger)
        # The contract covers a Python audit's source. The epoch covers what it holds as well.
        self.source_epoch = epoch = workspace.epoch
        if identity:
            self.source_epoch = digest(workspace.measurement | {"code": identity.source})
            epoch = digest([self.source_epoch, identity.held])
        fresh = RunStarted(
            contract=workspace.hash_under(self.source_epoch) if identity else workspace.hash,
            arms=request.arms,
            seed=request.seed or 0,
            ordinal=len(history.runs),
            replicate=request.replicate or workspace.contract.promotion.replicate,
            subject=request.subject,
            policy=load_policy(workspace.layout.policies),
            goal=workspace.contract.goal,
            rubric=workspace.rubric,
            settings=settings_of(workspace.contract),
            prose=workspace.prose,
            holdout=seeds_digest(workspace.seeds.holdout),
            caveats=caveats(workspace.contract, request.inquiry),
            keep=workspace.contract.promotion.rule,
            audit_settings=identity.settings if identity else {},
            priority=priority_seeds(workspace, history) if "gate" in request.arms else [],
            inquiry=request.inquiry,
            measurement=self.source_epoch,
        )
        asked = {"seed": request.seed, "replicate": request.replicate}
        compared = fresh.model_copy(update={"audit_settings": {}}) if request.same_audit else fresh
        self.resumed, self.abandoned = run_to_resume(history, compared, asked, request.new)
        # An edit of the prompt file waits for the end of a run that is being resumed.
        is_read_only = request.inquiry and request.inquiry.sides
        if not self.resumed and not is_read_only and (edit := pick_up(workspace.layout)):
            hooks.notify(edit.in_words)
            fresh = fresh.model_copy(update={"policy": load_policy(workspace.layout.policies)})
        if "gate" in request.arms and not self.resumed:
            holdout = [seed.id for seed in workspace.seeds.holdout]
            searches = (
                searches_before(each, "") for each in (history, *siblings(workspace.layout))
            )
            looks, _ = failed_looks(sorted(chain(*searches), key=lambda run: run.began), holdout)
            fresh = fresh.model_copy(update={"looks": looks})
        self.started, run, self.resuming = fresh, new_run_id(), None
        if resumed := self.resumed:
            if resumed.epoch not in (epoch, self.source_epoch) and not request.same_audit:
                warnings.warn(OTHER_VALUES.format(run=resumed.id), stacklevel=4)
            self.started, run, epoch = resumed.started, resumed.id, resumed.epoch
            self.workspace = with_original_rules(workspace, resumed)
            self.resuming = resumption(resumed, fresh)
        self.subject = None
        if request.subject:
            self.subject = find_subject(history, request.subject, self.started.policy, resumed)
        self.recorder = recorder = Recorder(workspace, ledger, run, epoch, self.started.seed)
        recorder.policy, recorder.arm, recorder.watch = fresh.policy.hash, request.arms[0], watch

    def run(self) -> Run:
        recorder, workspace = self.recorder, self.workspace
        done = self.resumed.finished if self.resumed else {}
        arms = [name for name in self.started.arms if name not in done]
        past = Past()
        if "gate" in arms:
            holdout = [seed.id for seed in workspace.seeds.holdout]
            past = load_past(self.history, recorder.run, self.started, recorder.epoch, holdout)
        recorder.check_for_edits(now=True)
        for side in workspace_per_side(workspace, self.started.inquiry) if arms else ():
            try_models(side, proposing=uses_the_mutator(arms))
        if arms and workspace.contract.audit.executor == "ray":
            self.hooks.notify("Starting the evaluation on Ray.")
        elif arms and workspace.contract.audit.built_in:
            self.hooks.notify("Starting the evaluation and its models.")
        with closing(open_auditor(workspace, self.request.audit) if arms else Auditor()) as auditor:
            self._open()
            with self._recording_halts():
                for name in arms:
                    self._run_arm(name, auditor, past if name == "gate" else Past())
        with self._recording_halts():
            recorder.ledger.files.put_back()
            history = load_history(workspace.layout)
            self.hooks.deliver(history, history.runs[recorder.run])
        recorder.record(records.RunEnded())
        return history.runs[recorder.run]

    def _open(self) -> None:
        recorder, history, notify = self.recorder, self.history, self.hooks.notify
        if run := self.abandoned:
            old = Recorder(self.workspace, recorder.ledger, run.id, run.epoch, self.started.seed)
            old.seq = run.rows[-1].seq
            old.record(records.RunEnded(abandoned=True))
            why = "" if run.resumable else " An earlier release began it, so it cannot be resumed."
            notify(f"Run {run.id} is abandoned.{why}")
        if self.resumed and self.resuming:
            notify(self.resuming[1])
            recorder.seq = max(row.seq for row in self.resumed.rows)
            if len(self.resumed.finished) == len(self.started.arms):
                recorder.record(self.resuming[0])
            return
        if history.ledger_policy not in (None, recorder.policy) and not self.started.inquiry:
            notify("state/policies was edited since the last run. This run starts from the edit.")
        recorder.record(self.started)
        recorder.ledger.sync()

    def _run_arm(self, name: ArmName, auditor: Auditor, past: Past) -> None:
        recorder, started = self.recorder, self.started
        workspace, inquiry = paid_workspace(self.workspace, started.inquiry), started.inquiry
        setup = ExperimentSetup(
            arm=name,
            workspace=workspace,
            epoch=recorder.epoch,
            start=started.first_policy,
            replicate=started.replicate,
            rng=f"{started.seed} {started.ordinal} {name}",
            panel_rng=self.source_epoch,
            keep=started.keep,
            subject=self.subject,
            priority=tuple(started.priority) if name == "gate" else (),
            inquiry=inquiry or records.Inquiry(),
            first_sizes=first_sizes(self.workspace, self.resumed) if self.resumed else None,
            past=past,
        )
        experiment, recorder.arm, recorder.experiment = _EXPERIMENTS[name](setup), name, None
        rows = self.history.arm_rows(self.resumed, name) if self.resumed else []
        recorder.seq = max([recorder.seq, *(row.seq for row in rows)])
        events = [self.resuming[0], *replay(experiment, rows)] if self.resuming else []
        if dry_run := dry_run_before(self.history, recorder.run, started, recorder.epoch):
            self.hooks.notify(
                f"Going on from the dry run {dry_run.id}, whose calls are not made again."
            )
            own, spares = [row.type for row in rows], bool(setup.inquiry.spared)
            events += carried_over(self.history, dry_run, own, spares)
        elif name != "measure" and experiment.budget.rollouts == experiment.budget.reused:
            events += reusable_baseline(self.history, experiment)
        for place in sorted(set(self.history.torn)):
            self.hooks.notify(f"{place} was torn by a crash, and is skipped.")
        self.history.torn.clear()
        recorder.follow(experiment)
        recorder.record_all(events)
        if isinstance(experiment, ProposingExperiment):
            mutator = open_mutator(workspace, self.request.propose, random.Random(setup.rng))
            revised = any(isinstance(e, records.Resumed) and e.contract for e in events)
            revised |= bool(self.resumed and self.resumed.revised)
            experiment.proposer = MutatorClient(experiment, mutator, revised)
        runner = RolloutRunner(workspace, auditor, setup.epoch, f"{recorder.run}-{name}", setup.rng)
        recorder.observe = partial(self.hooks.observe, experiment)
        scheduler = Scheduler(experiment, recorder, runner)
        try:
            run_to_the_end(experiment, scheduler, recorder)
        except (EvolveError, OSError, KeyboardInterrupt):
            with suppress(EvolveError, OSError):
                scheduler.stop()
            with suppress(EvolveError, OSError):
                recorder.discard_if_edited()
            raise
        finally:
            recorder.observe = lambda event: None

    @contextmanager
    def _recording_halts(self) -> Iterator[None]:
        try:
            yield
        except (EvolveError, OSError, KeyboardInterrupt) as error:
            with suppress(EvolveError):
                self.recorder.record(records.Halted(reason=str(error) or "Stopped by a signal."))
            raise
