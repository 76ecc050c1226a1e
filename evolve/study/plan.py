"""A study before it starts: what is registered, what is approved, and how to do its jobs."""

import math
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from evolve.common.errors import InputError
from evolve.common.files import digest
from evolve.common.masking import Masker
from evolve.common.money import DEFAULT_USD, Tokens
from evolve.models.prices import cost_of, is_paid
from evolve.study.records import FailedAttempt, Registered, Result
from evolve.study.settings import Limits, StudyLayout, StudySettings
from evolve.workspace.approval import is_approved
from evolve.workspace.contract import BudgetLimits

# The default budget has this much room to repeat jobs that failed or were lost.
SPARE, LEAST_SPARE = 0.25, 24

Worker = Callable[[int], Awaitable[Result | FailedAttempt]]


@dataclass(frozen=True)
class Plan:
    """A study that is ready to run.

    Jobs are numbered from 0. Those of one case are adjacent, so an early stop leaves whole pairs.
    """

    layout: StudyLayout
    settings: StudySettings
    limits: Limits
    registered: Registered
    missing_credentials: list[str]
    open: Callable[["Plan"], AbstractAsyncContextManager[Worker]]

    def __post_init__(self) -> None:
        if self.limits.budget.usd is None:
            return
        kind, where = self.registered.kind, self.layout.program
        for model in self.registered.models.values():
            if cost_of(Tokens(model), self.settings.prices) is None:
                cause = f"`{kind}.budget.usd` is set but `{model}` has no price"
                remedy = f"Add `{model}: {{input: ..., output: ...}}`, in USD a million tokens."
                raise InputError(where, cause, remedy, "prices")
        if self.limits.worst_usd is None:
            cause = "`budget.usd` is set, so each call or episode must reserve its cost first"
            remedy = "State the most that one may cost."
            raise InputError(where, cause, remedy, f"{kind}.worst_usd")

    @cached_property
    def masker(self) -> Masker:
        return Masker(self.settings.credentials)

    @property
    def subject(self) -> str:
        return f"{self.registered.kind}-study"

    @cached_property
    def hash(self) -> str:
        prices = {name: price.model_dump() for name, price in self.settings.prices.items()}
        limits = self.limits.model_dump(include=set(Limits.model_fields))
        return digest([self.registered.id, limits, prices])

    @cached_property
    def budget(self) -> BudgetLimits:
        budget, planned = self.limits.budget, self.registered.planned
        rollouts = budget.rollouts or planned + max(math.ceil(planned * SPARE), LEAST_SPARE)
        paid = any(is_paid(name, self.settings.prices) for name in self.registered.models.values())
        usd = budget.usd or (DEFAULT_USD if paid and not self.limits.worst_usd else None)
        return BudgetLimits(rollouts=rollouts, minutes=budget.minutes, usd=usd)

    def described(self) -> dict[str, Any]:
        registered, budget, worst = self.registered, self.budget, self.limits.worst_usd
        bounds = [usd for usd in (budget.usd, worst and worst * budget.rollouts) if usd]
        return {
            "kind": registered.kind,
            "hash": self.hash,
            "approved": is_approved(self.layout, self.hash, self.subject),
            "label": registered.label,
            "arms": registered.arms,
            "models": registered.models,
            "cases": len(registered.cases),
            "sources": len({case.get("source", case["id"]) for case in registered.cases}),
            "planned": registered.planned,
            **registered.criterion.model_dump(),
            "threshold": registered.threshold,
            "budget": budget.model_dump(include={"rollouts", "minutes", "usd"}),
            "worst_usd": min(bounds, default=None),
            "missing_credentials": self.missing_credentials,
        }


def register(settings: StudySettings, own: Limits, pinned: object, **fields: Any) -> Registered:
    """The ledger's first row. Its id is a hash of `pinned` and all that can change a figure."""
    own_keys = own.model_dump(mode="json", exclude=set(Limits.model_fields), exclude_defaults=True)
    criterion = {"margin": settings.margin, "alpha": settings.alpha}
    fields |= {"label": settings.label, "criterion": criterion, "settings": own_keys}
    return Registered(id=digest([fields, pinned]), **fields)
