"""What an arm has spent, and how many more rollouts its budgets allow. No I/O."""

import math

from evolve.events.records import (
    Answered,
    Asked,
    Event,
    Launched,
    Lost,
    Proposed,
    Refused,
    Rollout,
    Spent,
)
from evolve.workspace.contract import Contract

# Planning allows for rollouts that turn out this much dearer or slower than those so far.
HEADROOM = 1.05


class Budget:
    """Work is reserved at its worst cost before it starts, and settled when it ends."""

    def __init__(self, contract: Contract) -> None:
        self.limits = contract.budget
        self._audit = contract.audit
        self.rollouts = self.running = self.lost = self.reused = self.candidates = self.unpriced = 0
        self.seconds = 0.0
        self.asking: float | None = None
        self.worst = (contract.audit.worst_usd or 0.0) if contract.audit_may_cost else 0.0
        self._usd: dict[str, float] = {}
        self._rollout_usd = self._rollout_seconds = 0.0
        self._measured = 0

    def apply(self, event: Event) -> None:
        match event:
            case Rollout():
                self._settle(event)
            case Launched():
                self.rollouts += event.count
                self.running += event.count
            case Lost():
                self.running -= event.count
                self.lost += event.count
                self._charge("lost", event.count * self.worst)
            case Asked():
                self.asking = event.usd
            case Answered():
                self.asking = None
                self.candidates += event.error is not None
                self.unpriced += event.usd is None
                self._charge("mutator", event.usd or 0.0)
            case Proposed() | Refused(counted=True):
                self.candidates += 1

    @property
    def usd(self) -> float:
        return sum(self._usd.values())

    @property
    def rollout_seconds(self) -> float:
        return self._rollout_seconds / self._measured if self._measured else 0.0

    @property
    def rollout_usd(self) -> float:
        return self._rollout_usd / self._measured if self._measured else self.worst

    @property
    def candidates_left(self) -> float:
        return (self.limits.candidates or math.inf) - self.candidates

    @property
    def seconds_left(self) -> float:
        return (self.limits.minutes or math.inf) * 60 - self.seconds

    @property
    def usd_unreserved(self) -> float:
        reserved = self.running * self.worst + (self.asking or 0.0)
        return (self.limits.usd or math.inf) - self.usd - reserved

    def startable(self) -> int:
        """Rollouts that may start now with no budget at risk."""
        count = self.limits.rollouts - self.rollouts if self.seconds_left > 0 else 0
        if self.limits.usd and self.worst:
            count = min(count, math.floor(self.usd_unreserved / self.worst + 1e-9))
        return max(count, 0)

    def outlook(self) -> tuple[int, str]:
        """Rollouts that are likely still to fit, and the budget that binds."""
        fits = {"rollouts": float(self.limits.rollouts - self.rollouts)}
        if self.limits.usd:
            free = self.usd_unreserved + self.running * (self.worst - self.rollout_usd)
            spare, each = free - self.worst + 1e-9, self.rollout_usd * HEADROOM
            fits["usd"] = spare / each + 1 if each else math.copysign(math.inf, spare)
        if self.limits.minutes:
            slots = self._audit.concurrency
            pace = self.rollout_seconds / slots
            if (fresh := self._measured - self.reused) >= 4 * slots:
                pace = max(pace, self.seconds / fresh)
            time = self.seconds_left - self.rollout_seconds
            fits["minutes"] = time / (pace * HEADROOM) if pace else math.copysign(math.inf, time)
        binding = min(fits, key=lambda name: fits[name])
        return int(max(fits[binding], 0)), binding

    def spent(self) -> Spent:
        return Spent(
            rollouts=self.rollouts,
            lost=self.lost,
            reused=self.reused,
            candidates=self.candidates,
            seconds=round(self.seconds, 3),
            usd=self.usd,
            usd_by_role=dict(self._usd),
            unpriced=self.unpriced,
        )

    def _settle(self, rollout: Rollout) -> None:
        """A reused rollout is free, but still tells what the next ones will cost."""
        cost = sum((rollout.usd or {}).values())
        self._measured += 1
        self._rollout_seconds += rollout.seconds
        self._rollout_usd += cost
        self.worst = max(self.worst, cost)
        if rollout.reused:
            self.rollouts += 1
            self.reused += 1
            return
        self.running -= 1
        self.unpriced += rollout.unpriced
        for role, usd in (rollout.usd or {}).items():
            self._charge(role, usd)

    def _charge(self, role: str, usd: float) -> None:
        if usd:
            self._usd[role] = self._usd.get(role, 0.0) + usd
