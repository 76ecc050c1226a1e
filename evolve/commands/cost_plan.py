"""What a run will call, what that is likely to cost, and the most that it can."""

import math
from collections.abc import Sequence
from typing import Any

from evolve.common.money import Meter
from evolve.diagnosis.footprint import size_of
from evolve.events.records import Rollout
from evolve.report.wording import call_in
from evolve.workspace.contract import Contract
from evolve.workspace.costs import Use, likely_use, times
from evolve.workspace.kinds.command import CommandAudit
from evolve.workspace.loading import Workspace


def cost_plan(
    workspace: Workspace, past: Sequence[Rollout], arms: int, search: bool
) -> dict[str, Any]:
    """What `check --json` has under `cost`. None means unknown, or for the worst case unbounded."""
    contract, count = workspace.contract, len(past)
    budget, audit, uses = contract.limits, contract.audit, _uses(workspace, past, search)
    each = _rollout_usd(contract, past, uses)
    seconds = sum(r.seconds for r in past) / count / audit.concurrency if count else None
    fits = [float(budget.rollouts)]
    fits += [budget.usd / usd] if budget.usd and (usd := each or audit.worst_usd) else []
    fits += [budget.minutes * 60 / seconds] if budget.minutes and seconds else []
    rollouts = max(1, int(min(fits)))
    writing = next((use.usd for use in uses if use.role == "mutator"), 0.0)
    expected = None if each is None or writing is None else each * rollouts + writing
    at_most = audit.worst_usd if contract.audit_may_cost else 0.0
    unbounded = at_most is None or writing != 0
    worst = min(budget.usd or math.inf, math.inf if unbounded else (at_most or 0) * budget.rollouts)
    return {
        "arms": arms,
        "rollouts": rollouts,
        "worst_usd": None if worst == math.inf else worst * arms,
        "overshoot": _overshoot(contract) if budget.usd else None,
        "expected_usd": None if expected is None else expected * arms,
        "measured": bool(count),
        "expected_minutes": None if seconds is None else seconds * rollouts * arms / 60,
        "roles": [
            _as_data(use, arms * (1 if use.role == "mutator" else rollouts / budget.rollouts))
            for use in uses
        ],
    }


def shared_between(plans: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The likely use and cost where each plan gets an equal share of the rollouts."""
    count, costs = len(plans), [plan["expected_usd"] for plan in plans]
    roles = [
        use
        | {key: use[key] // count for key in ("calls", "input_tokens", "output_tokens")}
        | {"usd": use["usd"] and use["usd"] / count}
        for plan in plans
        for use in plan["roles"]
    ]
    return {"roles": roles, "expected_usd": None if None in costs else sum(costs) / count}


def _uses(workspace: Workspace, past: Sequence[Rollout], search: bool) -> list[Use]:
    """Over the whole budget. What past rollouts used of a model takes the place of a guess."""
    contract, meter = workspace.contract, Meter()
    for rollout in past:
        for role, tokens in (rollout.usage or {}).items():
            meter.charge(role, tokens)
    uses = likely_use(contract, workspace.seeds, size_of(workspace.policy), search=search)
    for at, use in enumerate(uses):
        if (used := meter.usage.get(use.role)) and used.model == use.tokens.model and used.read:
            tokens = times(used, contract.budget.rollouts / len(past))
            uses[at] = Use(use.role, tokens, contract.price(tokens))
    return uses


def _rollout_usd(contract: Contract, past: Sequence[Rollout], uses: list[Use]) -> float | None:
    if not contract.audit_may_cost:
        return 0.0
    if not contract.audit.built_in:
        known = past and not any(rollout.unpriced for rollout in past)
        return sum(sum((r.usd or {}).values()) for r in past) / len(past) if known else None
    costs = [use.usd for use in uses if use.role != "mutator"]
    return None if None in costs else sum(filter(None, costs)) / contract.budget.rollouts


def _overshoot(contract: Contract) -> str | None:
    audit, call = contract.audit, call_in(contract.audit.kind)
    if not contract.audit_may_cost:
        return None
    if audit.worst_usd is None:
        return f"the {audit.concurrency} {call}s under way" if audit.built_in else None
    if audit.built_in:
        return f"one model reply for each of the {audit.concurrency} {call}s under way"
    under_way = audit.concurrency * (audit.batch if isinstance(audit, CommandAudit) else 1)
    return f"what the last {under_way} {call}s cost beyond `audit.worst_usd`"


def _as_data(use: Use, factor: float) -> dict[str, Any]:
    tokens = times(use.tokens, factor)
    return {
        "role": use.role,
        "model": tokens.model,
        "calls": tokens.calls,
        "input_tokens": tokens.read,
        "output_tokens": tokens.output,
        "usd": None if use.usd is None else use.usd * factor,
    }
