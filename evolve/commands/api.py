"""`evolve.search`, `evolve.compare` and `evolve.trim`: a run from Python."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal

from evolve.commands import compare_trim
from evolve.commands.check import describe, describe_inquiry, uses_the_mutator
from evolve.commands.model_overrides import paid_workspace
from evolve.commands.run import RunCallbacks, RunRequest, arms_named, execute
from evolve.commands.trim_consent import trim_with_consent
from evolve.common import words
from evolve.common.errors import InputError
from evolve.diagnosis.added import AddedCases, added_cases
from evolve.events.records import (
    Event,
    Finding,
    Inquiry,
    Noise,
    RunVerdict,
    Spent,
    Unproved,
    Waiting,
)
from evolve.experiments.base import PairedExperiment
from evolve.measuring.auditors.function import AuditFunction
from evolve.mutators.base import ProposeFunction
from evolve.policy import Mutation, Policy
from evolve.report import wording
from evolve.report.model import Report
from evolve.report.render.data import as_data
from evolve.report.views.check import cost_in_words, use_by_role
from evolve.store.arm import StoredArm
from evolve.store.history import History
from evolve.store.run import Run
from evolve.store.trials import Proof
from evolve.workspace.loading import Workspace, load_workspace
from evolve.workspace.metrics import MetricFunction, using

_log = logging.getLogger("evolve")


@dataclass(frozen=True)
class Result:
    """The result of a search.

    `holdout` is the only gain that a run claims. It is None when nothing was kept.

    `proofs` has each test that was passed. It proves its changes together, and not one by one.
    `best` is the champion, unless a candidate leads it that is `unproved`, and so not applied.
    `added` tells what became of the cases from `evolve add`.
    """

    verdict: RunVerdict
    reason: str
    champion: Policy
    kept: list[Mutation]
    holdout: Finding | None
    noise: Noise | None
    spent: Spent
    run: str
    best: Policy = field(kw_only=True)
    unproved: Unproved | None = field(default=None, kw_only=True)
    proofs: list[Proof] = field(default_factory=list, kw_only=True)
    added: AddedCases | None = field(default=None, kw_only=True)


def search(
    workspace: str | PathLike[str],
    *,
    audit: AuditFunction | None = None,
    propose: ProposeFunction | None = None,
    arm: Literal["gate", "never", "random", "all"] = "gate",
    seed: int | None = None,
    approve: bool | str = False,
    replicate: int | None = None,
    new: bool = False,
    report: bool = False,
    same_audit: bool = False,
    metric: MetricFunction | None = None,
) -> Result:
    """Run a search in a workspace, or resume the one that was interrupted there.

    `audit` and `propose` serve a contract whose audit or mutator is of the kind `python`.
    `approve` is True or the contract's hash. With `arm="all"` the result is that of `gate`.
    `same_audit` resumes a run although the audit now holds other values.
    `metric(expected, predicted)` serves a contract whose metric is `custom`.
    Raises `InputError` for a bad workspace, `ApprovalNeeded`, and `EvolveError` on a halt.
    """
    if replicate is not None and replicate < 1:
        raise InputError("replicate", f"{replicate} is too few", "Give 1 or more.")
    loaded = load_workspace(Path(workspace))
    request = RunRequest(
        arms_named(arm), seed, replicate, None, new, approve, audit, propose, same_audit
    )
    results: list[Result] = []

    def deliver(history: History, run: Run) -> None:
        results.append(_result(history, run))
        if report:
            from evolve.report.files import publish

            publish(history, run)

    with _with_the_function(metric, loaded):
        execute(loaded, request, _callbacks(loaded, request, deliver))
    return results[0]


def compare(
    workspace: str | PathLike[str],
    a: str | PathLike[str],
    b: str | PathLike[str],
    *,
    audit: AuditFunction | None = None,
    model_a: str | None = None,
    model_b: str | None = None,
    tolerance: float | None = None,
    holdout: bool = False,
    seed: int | None = None,
    approve: bool | str = False,
    same_audit: bool = False,
    metric: MetricFunction | None = None,
) -> dict[str, Any]:
    """`evolve compare`. Gives what its `--json` prints, and writes no report."""
    loaded = load_workspace(Path(workspace))
    inquiry = compare_trim.comparison(
        loaded, (fspath(a), fspath(b)), (model_a, model_b), tolerance, holdout
    )
    request = RunRequest(
        ["compare"], seed, approval=approve, audit=audit, same_audit=same_audit, inquiry=inquiry
    )
    with _with_the_function(metric, loaded):
        return as_data(_reported(loaded, request))


def trim(
    workspace: str | PathLike[str],
    *,
    audit: AuditFunction | None = None,
    tolerance: float | None = None,
    dry_run: bool = False,
    yes: bool = False,
    seed: int | None = None,
    approve: bool | str = False,
    same_audit: bool = False,
    metric: MetricFunction | None = None,
) -> dict[str, Any]:
    """`evolve trim`. Gives what its `--json` prints, and writes no report.

    Text that you wrote is removed only with `yes`. Without it, the verdict is then `would_trim`.
    """
    loaded = load_workspace(Path(workspace))
    inquiry = compare_trim.trimming(loaded, tolerance, dry_run)

    def run(asked: Inquiry) -> Report:
        request = RunRequest(
            ["trim"], seed, approval=approve, audit=audit, same_audit=same_audit, inquiry=asked
        )
        return _reported(loaded, request)

    with _with_the_function(metric, loaded):
        return as_data(
            run(inquiry) if yes or dry_run else trim_with_consent(loaded, inquiry, run, None)
        )


def _with_the_function(
    function: MetricFunction | None, workspace: Workspace
) -> AbstractContextManager[None]:
    metric = workspace.contract.metric
    if function and not (metric and metric.name == "custom"):
        remedy = "Write `metric: {name: custom}` in program.md."
        raise InputError("metric", "the workspace does not ask for a function", remedy)
    return using(function)


def _reported(workspace: Workspace, request: RunRequest) -> Report:
    from evolve.report.views.runs import report_of

    told: list[Report] = []

    def deliver(history: History, run: Run) -> None:
        told.append(report_of(history, run))

    execute(workspace, request, _callbacks(workspace, request, deliver))
    return told[0]


def _callbacks(
    workspace: Workspace, request: RunRequest, deliver: Callable[[History, Run], None]
) -> RunCallbacks:
    return RunCallbacks(partial(_log_cost, workspace, request), _log.info, _log_waits, deliver)


def _log_cost(workspace: Workspace, request: RunRequest) -> None:
    """Log what the run will ask of models that may cost money, as a warning so that it is seen."""
    if not paid_workspace(workspace, request.inquiry).contract.called_models:
        return
    if request.inquiry:
        found = describe_inquiry(workspace, request.inquiry)
    else:
        found = describe(workspace, arms=len(request.arms), search=uses_the_mutator(request.arms))
    if any(use["usd"] != 0 for use in found["cost"]["roles"]):
        rows = use_by_role(found["cost"]["roles"], found["budget"]["mutator_tokens"])
        lines = [f"{name} {text}." for name, text in rows]
        _log.warning("evolve: %s Cost: %s.", " ".join(lines), cost_in_words(found["cost"]))


def _log_waits(experiment: PairedExperiment, event: Event) -> None:
    """Log each wait for an outage as a warning, which Python prints to stderr by default."""
    if isinstance(event, Waiting):
        said = experiment.setup.workspace.masker.with_shapes().text(wording.waiting(event))
        _log.warning("evolve is waiting %s", words.one_line(said, 400))


def _result(history: History, run: Run) -> Result:
    arm = run.finished[name := run.arms[-1]]
    stored = StoredArm(history, run, name)
    own = {each.id: each.mutation for each in stored.proposals} if arm.kept else {}
    kept = [mutation for id in arm.kept if (mutation := own[id])]
    return Result(
        arm.verdict,
        arm.reason,
        arm.champion,
        kept,
        arm.holdout,
        arm.noise,
        arm.spent,
        run.id,
        best=arm.best,
        unproved=arm.unproved,
        proofs=run.proofs(name),
        added=added_cases(stored),
    )
