"""What an arm or a study has spent, and how many more rollouts its budgets allow. No I/O."""

import math
from collections.abc import Mapping

from evolve.common.money import Meter, Tokens
from evolve.events import records
from evolve.workspace.contract import BudgetLimits

# Planning allows for rollouts that turn out this much dearer or slower than those so far.
HEADROOM = 1.05
# Before so many rollouts, the time that has passed is mostly that of starting up.
WARM_UP_ROLLOUTS = 32


class Budget:
    """Tracks spending.

    Work is reserved at its worst cost before it starts, and settled when it ends.
    """

    def __init__(self, limits: BudgetLimits, worst: float, slots: int) -> None:
        self.limits, self.worst, self.slots = limits, worst, slots
        self.rollouts = self.running = self.lost = self.reused = self.candidates = self.unpriced = 0
        self.void = self._redrawn = 0
        self.seconds = 0.0
        # Numbers the jobs, so it never falls.
        self.launched = 0
        self.asking: float | None = None
        self.mutator_tokens_left = limits.mutator_tokens
        self._usd: dict[str, float] = {}
        self._meter = Meter()
        # Rollouts that ended with no word of their cost. The cap takes each for the dearest.
        self._unreported = 0
        self._rollout_usd = self._rollout_seconds = 0.0
        self._measured = 0
        # A lost rollout costs what was reserved for it, whatever `worst` has become since.
        self._reserved = self._dearest = 0.0
        # Time in which only the mutator worked says nothing of how fast rollouts are.
        self._waited = self._last_event = 0.0

    def apply(self, event: records.Event) -> None:
        self._waited, self._last_event = self.seconds_waited, self.seconds
        match event:
            case records.Rollout():
                self.settle(event.usd or {}, event.seconds, event.unpriced, event.reused)
                self._count({} if event.reused else event.usage)
            case records.Void():
                # A void rollout counts toward the worst cost, but not toward the mean cost or time.
                self.void += 1
                self._redrawn += bool(event.gap) and event.purpose != "check"
                self._allow_for(event.usd or {})
                self._end(event.usd or {}, event.unpriced)
                self._count(event.usage)
            case records.Launched():
                self.rollouts += event.count
                self.running += event.count
                self.launched += event.count
                self._reserved = event.usd
            case records.Unstarted():
                self.rollouts -= 1
                self.running -= 1
            case records.Lost():
                self.running -= event.count
                self.lost += event.count
                self._charge("lost", event.count * max(self._reserved, self._dearest))
            case records.Asked():
                self.asking = event.usd
            case records.Answered():
                self.asking = None
                self.candidates += event.error is not None and not event.outage
                self.unpriced += event.usd is None
                self._charge("mutator", event.usd or 0.0)
                self._count({"mutator": event.usage} if event.usage else None)
                self.mutator_tokens_left -= event.written
            case records.Proposed(carried=None) | records.Refused(counted=True):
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
    def seconds_waited(self) -> float:
        waiting = self.asking is not None and not self.running
        return self._waited + (self.seconds - self._last_event) * waiting

    @property
    def usd_unreserved(self) -> float:
        reserved = (self.running + self._unreported) * self.worst + (self.asking or 0.0)
        return (self.limits.usd or math.inf) - self.usd - reserved

    @property
    def stalled(self) -> bool:
        """Nothing is under way, and nothing more can start."""
        return not self.running and self.asking is None and not self.startable()

    def startable(self) -> int:
        """Rollouts that may start now with no budget at risk."""
        count = self.limits.rollouts - self.rollouts if self.seconds_left > 0 else 0
        if self.limits.usd and self.worst:
            count = min(count, math.floor(self.usd_unreserved / self.worst + 1e-9))
        return max(count, 0)

    def remaining(self) -> tuple[int, str]:
        """Rollouts that are likely still to fit, and the budget that binds."""
        fits = {"rollouts": float(self.limits.rollouts - self.rollouts)}
        if self.limits.usd:
            free = self.usd_unreserved + self.running * (self.worst - self.rollout_usd)
            spare, each = free - self.worst + 1e-9, self.rollout_usd * HEADROOM
            fits["usd"] = spare / each + 1 if each else math.copysign(math.inf, spare)
        if self.limits.minutes:
            slots = self.slots
            pace = self.rollout_seconds / slots
            if (fresh := self._measured - self.reused) >= max(4 * slots, WARM_UP_ROLLOUTS):
                pace = max(pace, (self.seconds - self.seconds_waited) / fresh)
            time = self.seconds_left - self.rollout_seconds
            fits["minutes"] = time / (pace * HEADROOM) if pace else math.copysign(math.inf, time)
        binding = min(fits, key=lambda name: fits[name])
        # Expect a flaky provider to waste the same share of rollouts as it has so far.
        useful = 1 - self._redrawn / (self.rollouts + WARM_UP_ROLLOUTS)
        return int(max(fits[binding], 0) * useful), binding

    def spent(self) -> records.Spent:
        return records.Spent(
            rollouts=self.rollouts,
            lost=self.lost,
            void=self.void,
            reused=self.reused,
            candidates=self.candidates,
            seconds=round(self.seconds, 3),
            usd=self.usd,
            usd_by_role=dict(self._usd),
            usage=dict(self._meter.usage),
            unpriced=self.unpriced,
        )

    def settle(
        self, usd: Mapping[str, float], seconds: float, unpriced: bool, reused: bool = False
    ) -> None:
        """A rollout has ended. A reused one is free, but still tells what the next will cost."""
        self._measured += 1
        self._rollout_seconds += seconds
        self._rollout_usd += sum(usd.values())
        self._allow_for(usd)
        if reused:
            self.launched += 1
            self.rollouts += 1
            self.reused += 1
        else:
            self._end(usd, unpriced)

    def _allow_for(self, usd: Mapping[str, float]) -> None:
        self._dearest = max(self._dearest, sum(usd.values()))
        self.worst = max(self.worst, self._dearest)

    def _end(self, usd: Mapping[str, float], unpriced: bool) -> None:
        self.running -= 1
        self.unpriced += unpriced
        self._unreported += unpriced and not usd
        for role, cost in usd.items():
            self._charge(role, cost)

    def _count(self, usage: Mapping[str, Tokens] | None) -> None:
        for role, tokens in (usage or {}).items():
            self._meter.charge(role, tokens)

    def _charge(self, role: str, usd: float) -> None:
        if usd:
            self._usd[role] = self._usd.get(role, 0.0) + usd
