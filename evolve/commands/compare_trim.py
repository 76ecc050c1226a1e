"""Validates the arguments of `compare` and `trim`, and builds their `Inquiry` record."""

import math
from collections.abc import Iterator, Sequence

from evolve.commands.fair_cases import one_is_tuned, quoted_cases
from evolve.commands.model_overrides import workspace_per_side
from evolve.commands.sides import LIVE, policy_named, targets_at
from evolve.common.errors import EvolveError, InputError
from evolve.common.files import visible_files
from evolve.common.protocol import MODELS
from evolve.events.records import Inquiry, Side
from evolve.experiments.compare import cases_to_compare_on
from evolve.experiments.trim.removable import protected
from evolve.models.servers import NAME_A_MODEL, fault_in_model_name
from evolve.policy import Policy
from evolve.prompts.templating import lost_placeholder
from evolve.store.history import load_history
from evolve.workspace.kinds.command import CommandAudit
from evolve.workspace.loading import Workspace
from evolve.workspace.seeds import seeds_digest
from evolve.workspace.source import pending_edit


def comparison(
    workspace: Workspace,
    names: Sequence[str],
    models: Sequence[str | None],
    tolerance: float | None,
    holdout: bool,
) -> Inquiry:
    sides, contract = [], workspace.contract
    models = models if any(models) else targets_at(names, workspace)
    for name, model, flag in zip(names, models, ("--model-a", "--model-b"), strict=True):
        if model is not None and contract.audit.kind == "python":
            raise InputError(flag, "a Python evaluation chooses its own models", "Leave it out.")
        if model is not None and contract.audit.built_in and (fault := fault_in_model_name(model)):
            raise InputError(flag, fault, NAME_A_MODEL)
        own = {"target": model} if model and model != contract.models.get("target") else {}
        if own and isinstance(contract.audit, CommandAudit) and not _reads_the_models(workspace):
            cause = f"no file of the evaluation reads {MODELS}, so both sides would use one model"
            remedy = (
                f'Have it take the model from that variable, which holds {{"target": "{model}"}}. '
                "If a file does, name it in `audit.pins`."
            )
            raise InputError(flag, cause, remedy)
        sides.append(Side(name=name, policy=policy_named(name, workspace), models=own))
    inquiry = Inquiry(
        sides=sides,
        tolerance=_checked(tolerance, workspace),
        holdout=holdout or one_is_tuned(sides, load_history(workspace.layout)),
        quoted=quoted_cases(sides, workspace),
    )
    if not cases_to_compare_on(workspace, inquiry):
        cause = "every case is quoted by one side, or is a near copy of one that it was tuned on"
        raise InputError(
            workspace.layout.seeds, cause, "Add others with `evolve add FILE --split`."
        )
    for side in workspace_per_side(workspace, inquiry):
        side.contract.audit.check_models(side.layout, side.contract.models)
    return inquiry


def _reads_the_models(workspace: Workspace) -> bool:
    files = (file for path in workspace.pinned for file in (path, *visible_files(path)))
    return any(file.is_file() and MODELS.encode() in file.read_bytes() for file in files)


def trimming(workspace: Workspace, tolerance: float | None, dry_run: bool) -> Inquiry:
    policy, history = workspace.policy, load_history(workspace.layout)
    if edit := pending_edit(workspace.layout, policy):
        policy = Policy.model_validate(policy.data() | {"prompt": edit.prompt})
    resuming = any(run.arms == ["trim"] and not run.ended for run in history.runs.values())
    staying = protected(policy, workspace)
    if not resuming and (len(policy.prompt) < 2 or len(staying) == len(policy.prompt)):
        cause = "the prompt has no section that can be removed"
        remedy = "`trim` keeps frozen sections, those with a placeholder, and at least one in all."
        raise InputError(workspace.layout.policies, cause, remedy)
    if not dry_run and (search := history.last_search()) and search.resumable:
        raise EvolveError(
            f"Run {search.id} is unfinished, and could not be resumed after a trim. "
            "Finish it with `evolve run`, or use `--dry-run`."
        )
    sides = [Side(name=LIVE, policy=policy)] if dry_run else []
    return Inquiry(sides=sides, tolerance=_checked(tolerance, workspace), dry_run=dry_run)


def cautions(workspace: Workspace, inquiry: Inquiry) -> Iterator[str]:
    """Warnings to show before asking for approval."""
    history, comparing = load_history(workspace.layout), len(inquiry.sides) == 2
    holdout = seeds_digest(workspace.seeds.holdout)
    uses = sum(len(run.holdout_looks) for run in history.runs.values() if run.holdout == holdout)
    if inquiry.holdout or (uses and not inquiry.sides):
        earlier = f" Uses so far: {uses:,}." if uses else ""
        how = "This" if comparing else "The last test of a shorter prompt"
        if comparing and one_is_tuned(inquiry.sides, history):
            how = "A search tuned one side on the tuning cases. So this"
        yield f"{how} uses the unseen cases, and each use makes them a weaker test.{earlier}"
    if not comparing:
        return
    a, b = inquiry.sides
    if inquiry.quoted:
        yield f"Cases that only one side quotes are left out: {len(inquiry.quoted):,}."
    if LIVE in (a.name, b.name) and (edit := pending_edit(workspace.layout, workspace.policy)):
        yield f"{edit.path} has been edited. `live` is the prompt without that edit."
    if (a.policy.hash, a.models) == (b.policy.hash, b.models):
        yield "A and B are the same, so any difference is luck."
    if lost := lost_placeholder(*("\n".join(side.policy.prompt.values()) for side in (a, b))):
        yield f"B lacks the placeholder {lost.text}, which A has."


def _checked(tolerance: float | None, workspace: Workspace) -> float | None:
    objective = workspace.objective
    if tolerance is not None and not (math.isfinite(tolerance) and 0 < tolerance < objective.span):
        remedy = (
            f"Give a number above 0 and below {objective.span:g}, in units of {objective.goal}."
        )
        raise InputError("--tolerance", f"{tolerance:g} cannot be tested", remedy)
    return tolerance
