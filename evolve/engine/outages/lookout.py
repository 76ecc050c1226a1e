"""Tells an outage from a policy's own failures, before any gap is recorded.

A gap is held back for a few rollouts. If failures are unusually many, the champion runs alone on
seeds where it has scored. If it fails too, that is an outage: the gaps are void, and no candidate
runs until it is over. Otherwise they stand, or a candidate could hide its failures in new draws.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from evolve.common.protocol import Gap
from evolve.engine.experiment import Experiment
from evolve.engine.outages.pace import Pace
from evolve.engine.outages.rates import AFTER_A_SCORE, QUIET, Spell, UsualRates
from evolve.engine.outages.symptoms import Symptom, symptom_of
from evolve.engine.outages.waiting import Outage, counts_all, may_pass
from evolve.events.records import Event, Rollout

# A gap is settled once so many rollouts in a row have scored, or so many have ended at all.
ALL_CLEAR, OLDEST = 6, 24
# These log-odds of an outage bring checks of the champion, and so do STREAK failures in a row.
# One failure alone never reaches them: checks cost rollouts, and leave the other slots idle.
ALARM, STREAK = 3.5, 6
# The checks prove an outage with these log-odds. Three that score end them.
PROOF, DISPROOF = 4.5, -2.0
# So many failures in a row, with none around them, were an outage too short for a check.
BURST = 3
# A policy that fails so often in a row on one seed, while others score, is not drawn again.
MOST_REDRAWS = 4
# An outage ends once so many more checks have scored than failed: at first, and after a relapse.
RECOVERY, SURE_RECOVERY = 2, 3
# One that follows another within so many rollouts continues it.
RELAPSE = 20


class _Held(NamedTuple):
    """`number` is its place among results, and `scores` the count of those that had scored."""

    rollout: Rollout
    symptom: Symptom
    number: int
    scores: int


@dataclass
class _Checks:
    """The champion runs alone. `kinds` has how it failed. In an outage, `owed` must yet score."""

    disproof: float
    odds: float = 0.0
    owed: int = 0
    scored: bool = False
    kinds: set[str] = field(default_factory=set)


class Lookout:
    """`seen` counts results. Each comes with the count at which its rollout began."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._stop = experiment, experiment.contract.stop
        self.pace = Pace(experiment.budget.slots, wary=experiment.failing)
        self._search_seeds = {seed.id for seed in experiment.workspace.seeds.search}
        self._usual, self._spell = UsualRates(), Spell()
        self._held: list[_Held] = []
        self._redraws = Counter[tuple[str, str]]()
        self.seen = self._scores = self._streak = self._last_streak = self._calm = 0
        self._odds = 0.0
        self._checks: _Checks | None = None
        self._outage: Outage | None = None
        # A wait that the service asked for, while there is no outage.
        self._pause: Outage | None = None
        # The count at which the last outage ended, and its kinds of failure.
        self._ended, self._kinds = 0, set[str]()
        # Until this count, failures that name no cause are taken for more of the last outage.
        self._flaky_until = 0
        self._halt: str | None = None
        self.scored_seeds: set[str] = set()
        for rollout in filter(_is_control, experiment.planned_results()):
            self._usual.add(True, failed := self._symptom(rollout) is not None)
            self.scored_seeds.update([] if failed else [rollout.seed])

    @property
    def halt(self) -> str | None:
        waits = (each.halt for each in (self._outage, self._pause) if each and each.halt)
        return self._halt or next(waits, None)

    @property
    def seconds_to_wait(self) -> float:
        return max(each.seconds_to_wait if each else 0.0 for each in (self._outage, self._pause))

    @property
    def checking(self) -> bool:
        """Whether nothing may start but checks, one at a time."""
        return self._checks is not None

    @property
    def wants_a_check(self) -> bool:
        return self.checking or self._spell.needs_the_champion

    def take(self, rollout: Rollout, began: int) -> list[Event]:
        """What to record now."""
        self.seen += 1
        if rollout.gap == Gap.INVALID_COST:
            self._halt = f"{rollout.note} The budget cannot be held until the audit mends that."
            return [rollout.voided()]
        symptom, check = self._symptom(rollout), rollout.purpose == "check"
        if symptom and symptom.cause == "unknown" and self.seen < self._flaky_until:
            symptom, self._flaky_until = Symptom("service"), self.seen + QUIET
        down = bool(self._checks and self._checks.owed)
        if symptom and not check and (down or began < self._ended) and symptom.kind in self._kinds:
            return self._void([_Held(rollout, symptom, self.seen, self._scores)])
        self._streak, self._calm = (self._streak + 1, 0) if symptom else (0, self._calm + 1)
        self._last_streak = self._streak or self._last_streak
        if not down:
            self._learn(rollout, symptom)
        events: list[Event] = [rollout.voided()] if check else [] if symptom else [rollout]
        if symptom:
            self._held += [] if check else [_Held(rollout, symptom, self.seen, self._scores)]
            events += self._after_failure(rollout, symptom)
        else:
            events += self._after_score(rollout)
        if self.checking or self.halt:
            return events
        old = [held for held in self._held if self.seen - held.number >= OLDEST]
        return events + self._settle(self._held if self._calm >= ALL_CLEAR else old)

    def idle(self, can_check: bool) -> list[Event]:
        """Nothing is under way, and no more work waits that could settle the gaps."""
        if can_check and self._streak > 1 and not self.checking:
            self._checks = _Checks(AFTER_A_SCORE)
            return []
        return self._settle(self._held) if can_check else self.stop()

    def stop(self) -> list[Event]:
        """The latest failures may be the start of an outage."""
        latest = [held for held in self._held if held.scores == self._scores]
        unsure = [held for held in latest if self.halt or held.symptom.cause != "answer"]
        return self._void(unsure if self.halt or self.checking else []) + self._settle(self._held)

    def _learn(self, rollout: Rollout, symptom: Symptom | None) -> None:
        control = _is_control(rollout)
        self._spell.add(control, bool(symptom and symptom.outside))
        step = self._surprise(control, symptom)
        self._odds = max(self._odds + step, 0.0)
        if self._checks and rollout.purpose == "check":
            self._checks.odds += step
        # A long row of failures says nothing of what is usual, nor do the checks that follow it.
        elif self._streak <= BURST:
            kinds = ("unknown",) if control else ("unknown", "outside")
            self._usual.add(control, bool(symptom and symptom.kind in kinds))

    def _surprise(self, control: bool, symptom: Symptom | None) -> float:
        if not symptom:
            return AFTER_A_SCORE
        return self._usual.surprise(control, symptom, suspected=self._spell.uneven)

    def _after_score(self, rollout: Rollout) -> list[Event]:
        self._scores += 1
        self._redraws.pop((rollout.policy, rollout.seed), None)
        self.scored_seeds.update([rollout.seed] if _is_control(rollout) else [])
        if not (checks := self._checks):
            self.pace.passed()
            return [*self._pause.end()] if self._pause and not self.seconds_to_wait else []
        # Only a check can end the checks: other rollouts began before them.
        if rollout.purpose != "check":
            return []
        if self._outage and checks.owed:
            checks.owed, checks.scored = checks.owed - 1, True
            self._outage.wasted += 1
            if not checks.owed:
                return self._recover(self._outage)
        elif checks.odds <= checks.disproof:
            self._checks, self._odds, self._calm = None, 0.0, 0
        return []

    def _recover(self, outage: Outage) -> list[Event]:
        self._checks, self._pause, self._odds, self._ended = None, None, 0.0, self.seen
        self._spell.clear()
        if "unknown" in self._kinds:
            self._kinds, self._flaky_until = {*self._kinds, "outside"}, self.seen + QUIET
        return [*outage.end()]

    def _after_failure(self, rollout: Rollout, symptom: Symptom) -> list[Event]:
        most, checks = self._stop.failures_in_a_row, self._checks
        passing = may_pass(symptom, bool(self.scored_seeds), self._stop)
        if symptom.outside:
            self.pace.slow_down(too_fast=symptom.cause == "pace")
        counted = not passing or counts_all(self._stop)
        if counted and self._streak >= most and _is_control(rollout):
            self._halt = f"{most} rollouts in a row failed. The last was {self._cause(rollout)}"
            return []
        if checks and rollout.purpose == "check":
            checks.kinds.add(symptom.kind)
            proved = symptom.outside or checks.odds >= PROOF or self._streak >= most
            if passing and (proved or checks.owed):
                return self._in_an_outage(checks, rollout, symptom)
        elif not checks and (self._odds >= ALARM or self._streak >= min(STREAK, most)):
            self._checks = _Checks(DISPROOF if self._odds >= ALARM else AFTER_A_SCORE)
        if passing and symptom.wait:
            if not (self._pause and self._pause.seconds_to_wait):
                self._pause = Outage("audit", self._stop)
            return [*self._pause.wait(self._cause(rollout), symptom.wait)]
        return []

    def _in_an_outage(self, checks: _Checks, check: Rollout, symptom: Symptom) -> list[Event]:
        relapse = self._outage and (checks.owed or self.seen - self._ended < RELAPSE)
        self._outage = outage = (relapse and self._outage) or Outage("audit", self._stop)
        if not checks.owed:
            checks.owed = SURE_RECOVERY if relapse else RECOVERY
        elif checks.scored:
            checks.owed = min(checks.owed + 1, SURE_RECOVERY)
        self._kinds, outage.wasted = checks.kinds, outage.wasted + 1
        self.pace.start_again()
        alike = [held for held in self._held if held.symptom.kind in checks.kinds]
        events = self._void([held for held in alike if self._times(held) < MOST_REDRAWS])
        return [*events, *outage.wait(self._cause(check, symptom.outside), symptom.wait)]

    def _settle(self, due: list[_Held]) -> list[Event]:
        """No outage was proved. Only a lone burst, and a flaky provider's gaps, are drawn again."""
        if not due:
            return []
        burst = [held for held in due if held.symptom.cause != "answer" and not self._times(held)]
        if self._last_streak < BURST or self._held[0].scores != self._held[-1].scores:
            burst = []
        elif self._spell.failures <= self._last_streak:
            self._spell.clear()
        flaky = [held for held in due if held.symptom.outside and self._times(held) < MOST_REDRAWS]
        void = {held.number: held for held in (*burst, *([] if self._spell.uneven else flaky))}
        standing = [held for held in due if held.number not in void]
        self._release(standing)
        return [*self._void(list(void.values())), *(held.rollout for held in standing)]

    def _void(self, gaps: list[_Held]) -> list[Event]:
        self._release(gaps)
        self._redraws.update({(held.rollout.policy, held.rollout.seed) for held in gaps})
        if self._outage:
            self._outage.wasted += len(gaps)
        return [held.rollout.voided() for held in gaps]

    def _release(self, gaps: list[_Held]) -> None:
        numbers = {held.number for held in gaps}
        self._held = [held for held in self._held if held.number not in numbers]

    def _times(self, held: _Held) -> int:
        return self._redraws[held.rollout.policy, held.rollout.seed]

    def _symptom(self, rollout: Rollout) -> Symptom | None:
        scored = self._experiment.objective.value(rollout.scores) is not None
        return None if scored else symptom_of(rollout.gap, rollout.note)

    def _cause(self, rollout: Rollout, in_full: bool = True) -> str:
        what = rollout.gap or f"no score for {self._experiment.objective.goal}"
        # What a holdout seed asks must not reach the operator's next proposals.
        shown = (in_full and rollout.gap) or rollout.seed in self._search_seeds
        return f"{what}: {rollout.note}" if rollout.note and shown else str(what)


def _is_control(rollout: Rollout) -> bool:
    """Whether it is of the policy that others are measured against."""
    second = rollout.purpose != "baseline" and rollout.slot is not None and rollout.slot % 2
    return not rollout.on and not second
