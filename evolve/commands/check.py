"""The offline check: is the workspace sound, what may it cost, and what can it show?"""

import math
import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, get_args

from evolve.commands.cost_plan import cost_plan, shared_between
from evolve.commands.model_overrides import paid_workspace, workspace_per_side
from evolve.common.errors import InputError
from evolve.common.files import parse_json, read_text
from evolve.common.money import Tokens, is_local
from evolve.common.protocol import MODELS
from evolve.events.records import Inquiry, Rollout, SearchArm
from evolve.measuring.auditors.command import resolved_command
from evolve.measuring.auditors.ray_cluster import require_ray
from evolve.models.servers import require_a_key_each
from evolve.mutators.base import Mutator, ProposeFunction
from evolve.mutators.combined import CombinedMutator
from evolve.mutators.demos import DemosMutator
from evolve.mutators.examples import ExamplesMutator
from evolve.mutators.function import FunctionMutator
from evolve.mutators.guards import Guards, unmatched_frozen
from evolve.mutators.llm import LlmMutator
from evolve.mutators.queue import QueueMutator, read_queue
from evolve.proof import forecast, statistics
from evolve.proof.plans import Sizes, sizes_of
from evolve.proof.two_sided import FIRST_LOOK
from evolve.report.wording import call_in
from evolve.store.history import load_history
from evolve.store.present import changed_since
from evolve.workspace.approval import is_approved, needs_approval
from evolve.workspace.contract import Contract, MutatorKind
from evolve.workspace.credentials import missing_credentials, require_packages
from evolve.workspace.kinds.command import CommandAudit
from evolve.workspace.kinds.dataset import DatasetAudit
from evolve.workspace.loading import Workspace, load_workspace
from evolve.workspace.model_advice import model_warnings, prompt_warnings
from evolve.workspace.rubric import FITNESS, NEAR_BEST, Objective
from evolve.workspace.source import pending_edit

PAST_ROLLOUTS_READ = 3_000
FEWEST_REPEATS = 10
CASES_FILLED = 200
# With no data, the SD between repeats is taken as this share of the goal's range.
ASSUMED_SD = {"scale": 0.2, "0 to 1": 0.4}


def check_workspace(root: Path, *, noise: Path | None = None) -> dict[str, Any]:
    return checked(load_workspace(root), noise=noise)


def checked(
    workspace: Workspace, *, gain: float | None = None, noise: Path | None = None
) -> dict[str, Any]:
    """What `evolve check --json` prints. Calls no model and writes nothing."""
    _check_inputs(workspace, None)
    return describe(workspace, gain=gain, noise=noise)


def describe(
    workspace: Workspace,
    *,
    arms: int = 1,
    search: bool = True,
    replicate: int | None = None,
    gain: float | None = None,
    noise: Path | None = None,
) -> dict[str, Any]:
    contract, epoch, sizes = workspace.contract, workspace.epoch, sizes_of(workspace, replicate)
    digest, past = workspace.hash, _past_rollouts(workspace, epoch)
    cost, needed = cost_plan(workspace, past, arms, search), needs_approval(contract)
    sizes = replace(sizes, rollouts=cost["rollouts"])
    return {
        "contract": digest,
        "epoch": epoch,
        "policy": workspace.policy.hash,
        "goal": contract.goal,
        "audit": contract.audit.kind,
        "command": list(contract.audit.run) if isinstance(contract.audit, CommandAudit) else None,
        "mutator": " + ".join(contract.mutator.kinds),
        "models": contract.models,
        "seeds": {"search": sizes.search_seeds, "holdout": sizes.holdout_seeds},
        "budget": contract.limits.model_dump(),
        "needs_approval": needed,
        "approved": not needed or is_approved(workspace.layout, digest),
        "missing_credentials": missing_credentials(contract),
        "cost": cost,
        "forecast": _forecast(workspace, sizes, past, gain, noise),
        "warnings": _warnings(workspace, sizes),
        "caveats": caveats(contract),
    }


def describe_inquiry(workspace: Workspace, inquiry: Inquiry) -> dict[str, Any]:
    """Before a comparison or a trim. Sides on different models each make half of the calls."""
    found = describe(paid_workspace(workspace, inquiry), search=False)
    sides = workspace_per_side(workspace, inquiry)
    if len(sides) > 1:
        plans = [cost_plan(side, _past_rollouts(side, side.epoch), 1, False) for side in sides]
        found["cost"] |= shared_between(plans)
    return found | {"contract": workspace.hash, "caveats": caveats(workspace.contract, inquiry)}


def uses_the_mutator(arms: Sequence[str]) -> bool:
    return bool({"gate", "random"} & set(arms))


def require_runnable(
    workspace: Workspace, arms: Sequence[str], replicate: int | None, audit: object, propose: object
) -> None:
    """Raise an `InputError` for whatever would stop this run, before anything is written."""
    contract = workspace.contract
    needs = [("audit", contract.audit.kind, audit, "audit")]
    if uses_the_mutator(arms):
        kinds = contract.mutator.kinds
        needs.append(("mutator", "python" if "python" in kinds else kinds[0], propose, "propose"))
    for key, kind, function, argument in needs:
        if kind == "python" and function is None:
            remedy = f"Call `evolve.search(..., {argument}=...)`, or choose another kind."
            raise InputError(
                workspace.layout.program, "`python` needs a function", remedy, f"{key}.kind"
            )
        if kind != "python" and function is not None:
            cause = f"a function was passed as `{argument}`, but the kind is `{kind}`"
            raise InputError(workspace.layout.program, cause, "Set it to `python`.", f"{key}.kind")
    _check_inputs(workspace, replicate, arms[0])


def open_mutator(
    workspace: Workspace, propose: ProposeFunction | None, rng: random.Random
) -> Mutator:
    members = [
        _open_one(kind, workspace, propose, rng) for kind in workspace.contract.mutator.kinds
    ]
    return members[0] if len(members) == 1 else CombinedMutator(members)


def _open_one(
    kind: MutatorKind, workspace: Workspace, propose: ProposeFunction | None, rng: random.Random
) -> Mutator:
    contract = workspace.contract
    path = workspace.root / (contract.mutator.file or "")
    if kind == "python" and propose:
        return FunctionMutator(propose, beside_rollouts=contract.audit.concurrency > 1)
    if kind == "demos":
        return DemosMutator(workspace, rng)
    if kind == "examples":
        return ExamplesMutator(path, workspace, rng)
    return QueueMutator(path) if kind == "queue" else LlmMutator(workspace, rng)


def caveats(contract: Contract, inquiry: Inquiry | None = None) -> list[str]:
    """The notes that are shown with every result under these settings."""
    found = []
    if isinstance(contract.audit, CommandAudit) and not contract.audit.receipts:
        found.append("`audit.receipts` is off, so nothing shows that the agent loaded each policy.")
    swapped = [side.models for side in inquiry.sides] if inquiry and inquiry.sides else [{}]
    local = [is_local(own.get("target") or contract.models.get("target", "")) for own in swapped]
    if any(local):
        whose = "The model" if all(local) else "One side's model"
        found.append(f"{whose} is embedding tool retrieval, not an LLM.")
    if any(swapped) and not contract.audit.built_in:
        found.append(
            f"The command is told its model in {MODELS}. Nothing shows that it uses that model."
        )
    return found + ([contract.label] if contract.label else [])


def _check_inputs(workspace: Workspace, replicate: int | None, arm: str = "gate") -> None:
    contract, sizes = workspace.contract, sizes_of(workspace, replicate)
    call = call_in(contract.audit.kind)
    require_a_key_each(contract.called_models.values())
    require_packages(contract, workspace.layout.program)
    contract.audit.check_models(workspace.layout, contract.models)
    if isinstance(contract.audit, DatasetAudit):
        prompt = "\n\n".join(workspace.policy.prompt.values())
        contract.audit.require_fillable(prompt, workspace.seeds.search[:CASES_FILLED])
    for kind in contract.mutator.kinds:
        if kind not in ("llm", "python"):
            _open_one(kind, workspace, None, random.Random(0))
    if contract.audit.executor == "ray":
        require_ray(workspace.layout)
    elif isinstance(contract.audit, CommandAudit):
        resolved_command(contract.audit, workspace.layout)
    if not sizes.holdout_seeds and arm in (*get_args(SearchArm), "trim"):
        cause = "all are near copies of tuning cases, or share a chat or a group with one"
        remedy = "Add other cases with `evolve add FILE --split`."
        raise InputError(workspace.layout.seeds / "holdout", cause, remedy)
    fewest = {"measure": sizes.baseline, "compare": 2 * FIRST_LOOK}
    if contract.budget.rollouts < fewest.get(arm, sizes.fewest_rollouts(noiseless=True)):
        cause = f"a budget of {contract.budget.rollouts} {call}s is too small for any verdict"
        remedy = (
            "The first scores, a short search and its test need "
            f"{sizes.fewest_rollouts(noiseless=False)}. Raise it, or lower `baseline` or "
            "`promotion.replicate`."
        )
        remedy = f"Raise it to {fewest[arm]} or more." if arm == "compare" else remedy
        raise InputError(workspace.layout.program, cause, remedy, "budget.rollouts")
    if (contract.budget.usd or math.inf) < (contract.audit.worst_usd or 0):
        cause = f"it is less than `audit.worst_usd`, the most that one {call} may cost"
        raise InputError(workspace.layout.program, cause, "Raise it.", "budget.usd")


def _past_rollouts(workspace: Workspace, epoch: str) -> list[Rollout]:
    """The latest stored rollouts of this epoch, for estimates of cost and noise."""
    history, found = load_history(workspace.layout), list[Rollout]()
    if workspace.contract.audit.kind == "python":
        # Its function is part of the epoch and is unknown here, so the last run's is assumed.
        alike = (
            r for r in history.runs.values() if not changed_since(r.started, r.epoch, workspace)
        )
        epoch = [epoch, *(run.epoch for run in alike)][-1]
    for run in reversed(history.runs.values()):
        for arm in run.arms if run.epoch == epoch else ():
            fresh = (r for r in history.rollouts(run.id, arm) if not r.reused and r.epoch == epoch)
            found += islice(fresh, PAST_ROLLOUTS_READ - len(found))
        if len(found) >= PAST_ROLLOUTS_READ:
            break
    return found


def _forecast(
    workspace: Workspace, sizes: Sizes, past: list[Rollout], gain: float | None, noise: Path | None
) -> dict[str, Any]:
    sd, source = _noise(workspace, past, noise)
    margin = workspace.contract.promotion.margin
    spread, step = (sd, 0.0) if sd else _moves_between_policies(past, workspace.objective)
    reach = forecast.reach(sizes, spread, margin, step)
    wanted = min(reach.confirm, workspace.objective.span) / 2 if gain is None else gain
    return {
        "within_sd": sd,
        "source": source,
        "power": forecast.POWER,
        "keepable_gain": reach.keep,
        "confirmable_gain": reach.confirm,
        "largest_gain": workspace.objective.span,
        "wanted_gain": wanted,
        "rollouts_needed": forecast.rollouts_for(wanted, sizes, spread, margin, step),
    }


def _moves_between_policies(past: list[Rollout], objective: Objective) -> tuple[float, float]:
    """For a deterministic audit: the SD of a seed across policies, and its smallest move."""
    values = {(r.seed, r.policy): v for r in past if (v := objective.value(r.scores)) is not None}
    by_seed = statistics.grouped((seed, value) for (seed, _), value in values.items())
    sd = statistics.spread(list(by_seed.values())).within_sd if by_seed else None
    pass_or_fail = set(values.values()) <= {objective.best, objective.best - objective.span}
    return sd or 0.0, objective.span * (1 if pass_or_fail else NEAR_BEST)


def _noise(workspace: Workspace, past: list[Rollout], file: Path | None) -> tuple[float, str]:
    goal = workspace.contract.goal
    if file:
        figures = parse_json(read_text(file), file)
        try:
            return float(figures["dimensions"][goal]["within_sd"]), f"measured in {file.name}"
        except (KeyError, TypeError, ValueError):
            remedy = (
                "Give the output of `evolve noise --json` for logs that ran each case more than "
                "once."
            )
            raise InputError(
                file, "there is no such figure", remedy, f"dimensions.{goal}.within_sd"
            ) from None
    scored = [rollout for rollout in past if rollout.scores]
    repeats = len(scored) - len({(rollout.policy, rollout.seed) for rollout in scored})
    spread = statistics.spreads(scored, workspace.objective).get(goal)
    if spread and spread.within_sd is not None and repeats >= FEWEST_REPEATS:
        return spread.within_sd, f"from {spread.n:,} past scores"
    span = 1.0 if goal == FITNESS else workspace.rubric[goal].span
    share = ASSUMED_SD["0 to 1" if span == 1 and goal != FITNESS else "scale"]
    return share * span, "assumed, until a run measures it"


def _warnings(workspace: Workspace, sizes: Sizes) -> list[str]:
    contract, found = workspace.contract, list(workspace.seeds.notes)
    found += [*model_warnings(contract), *prompt_warnings(contract, bool(workspace.policy.prompt))]
    found += unmatched_frozen(workspace)
    if leaked := len(workspace.seeds.holdout) - len(workspace.unseen):
        found.append(
            f"No test uses {leaked:,} of the unseen cases. Each is a near copy of a tuning case or "
            "an example, or shares a chat or a group with one."
        )
    if edit := pending_edit(workspace.layout, workspace.policy):
        found.append(f"{edit.path} has been edited. The next new run starts from the edit.")
    if sizes.rollouts < (fewest := sizes.fewest_rollouts(noiseless=False)):
        found.append(
            f"The budget allows about {sizes.rollouts} {call_in(contract.audit.kind)}s. "
            "Unless a repeat always scores the same, that is too small for any verdict: a "
            f"short search and its test need {fewest}."
        )
    if 0.5**sizes.holdout_seeds > sizes.alpha:
        found.append(
            f"{sizes.holdout_seeds} unseen cases can confirm only a very large gain. Add more."
        )
    for model in dict.fromkeys(contract.called_models.values()):
        if contract.price(Tokens(model)) is None:
            found.append(
                f"No price is known for {model}, so only calls and tokens limit its cost. "
                "Give one in `prices`, so that `budget.usd` covers it."
            )
    if contract.audit.kind == "command" and contract.limits.usd is None:
        found.append("There is no `budget.usd`, so only calls limit what the command spends.")
    if "queue" in contract.mutator.kinds and contract.mutator.file:
        guards = Guards(workspace)
        for where, mutation in read_queue(workspace.root / contract.mutator.file):
            if objection := guards.objection(mutation, workspace.policy):
                found.append(f"{where} will be refused. {objection}")
    return found
