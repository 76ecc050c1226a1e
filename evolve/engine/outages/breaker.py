"""A circuit breaker that tells an outage from a candidate's own failures, by checking the champion.

A failed rollout is held for a while before it is recorded. If the champion's health checks fail
too, it is void and is drawn again. Otherwise it stands as a gap, so that a candidate cannot hide
its failures in new draws.
"""

from collections import Counter
from enum import Enum, auto
from typing import NamedTuple

from evolve.common.protocol import Gap
from evolve.engine.experiment import Experiment
from evolve.engine.outages.backoff import Backoff, counts_all, may_pass
from evolve.engine.outages.concurrency import ConcurrencyLimit
from evolve.engine.outages.flakiness import Flakiness
from evolve.engine.outages.symptoms import Symptom, symptom_of
from evolve.events.records import Event, Rollout

# The breaker trips once failures outnumber scores by this many, and so many checks close it.
FAILURES_TO_TRIP, CHECKS_TO_CLOSE = 5, 3
# Failures are held until so many rollouts in a row have scored, and for no more than RECENT
# results. An outage that follows another within RECENT results continues its backoff.
ALL_CLEAR, RECENT = 6, 24
# So many failures in a row, with none around them, were an outage too short for a health check.
BURST = 3
MOST_REDRAWS = 4


class BreakerState(Enum):
    CLOSED = auto()  # Rollouts run as usual.
    HALF_OPEN = auto()  # Many have failed. Only health checks run, to find out why.
    OPEN = auto()  # The checks failed too. Each further failure is followed by a backoff.


class _Failure(NamedTuple):
    """`number` is its place among the results."""

    rollout: Rollout
    symptom: Symptom
    number: int


class CircuitBreaker:
    """The breaker's state machine.

    `results` counts the rollouts that have ended, and `scored_seeds` are the champion's.
    """

    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._stop = experiment, experiment.contract.stop
        self._search_seeds = {seed.id for seed in experiment.workspace.seeds.search}
        self.state = BreakerState.CLOSED
        self.concurrency = ConcurrencyLimit(experiment.budget.slots, experiment.failing)
        self.results = self._excess_failures = self._failures_in_a_row = self._scores_in_a_row = 0
        self._held: list[_Failure] = []
        self._redraws = Counter[tuple[str, str]]()
        self._flakiness = Flakiness()
        # Since the breaker last tripped: the checks that passed, and how each of the others failed.
        self._checks_passed, self._checks_failed = 0, list[str]()
        self._outage, self._retry_after = Backoff("audit", self._stop), Backoff("audit", self._stop)
        self._recovered_at = -RECENT
        self._halt: str | None = None
        planned = list(filter(_is_champion, experiment.planned_results()))
        self.scored_seeds = {rollout.seed for rollout in planned if not self._symptom(rollout)}
        self._champion_failed = Counter(bool(self._symptom(rollout)) for rollout in planned)

    @property
    def halt(self) -> str | None:
        """Why the run must not go on."""
        return self._halt or self._outage.halt or self._retry_after.halt

    @property
    def seconds_to_wait(self) -> float:
        return max(self._outage.seconds_to_wait, self._retry_after.seconds_to_wait)

    @property
    def wants_a_check(self) -> bool:
        return self.state is not BreakerState.CLOSED or self._flakiness.needs_the_champion

    def take(self, rollout: Rollout, began: int) -> list[Event]:
        """The events to record now. `began` is the count of `results` when the rollout started."""
        self.results += 1
        if rollout.gap == Gap.INVALID_COST:
            self._halt = (
                f"{rollout.note} Fix that in the evaluation, or spending cannot be counted."
            )
            return [rollout.voided()]
        if symptom := self._symptom(rollout):
            events = self._on_failure(_Failure(rollout, symptom, self.results), began)
        else:
            events = self._on_score(rollout)
        if self.state is not BreakerState.CLOSED or self.halt:
            return events
        old = [failure for failure in self._held if self.results - failure.number >= RECENT]
        return events + self._settle(self._held if self._scores_in_a_row >= ALL_CLEAR else old)

    def idle(self, can_check: bool) -> list[Event]:
        """Settle the held failures, or check the champion first, when nothing else can run."""
        if not can_check:
            return self.stop()
        if self._failures_in_a_row > 1:
            self._trip()
            return []
        return self._settle(self._held)

    def stop(self) -> list[Event]:
        """Release every held failure. The latest are void if they may be the start of an outage."""
        latest = [f for f in self._held if self.results - f.number < self._failures_in_a_row]
        unsure = [failure for failure in latest if self.halt or failure.symptom.cause != "answer"]
        tripped = self.halt or self.state is not BreakerState.CLOSED
        return self._void(unsure if tripped else []) + self._settle(self._held)

    def _on_score(self, rollout: Rollout) -> list[Event]:
        self._count(rollout, None)
        self._redraws.pop((rollout.policy, rollout.seed), None)
        if _is_champion(rollout):
            self.scored_seeds.add(rollout.seed)
        is_check = rollout.purpose == "check"
        events: list[Event] = [rollout.voided() if is_check else rollout]
        if self.state is BreakerState.CLOSED:
            self.concurrency.increase()
            return events if self.seconds_to_wait else [*events, *self._retry_after.end()]
        # Only checks count here: any other rollout began before the breaker tripped.
        self._checks_passed += is_check
        self._outage.wasted += is_check and self.state is BreakerState.OPEN
        return events + self._close() if self._checks_passed >= CHECKS_TO_CLOSE else events

    def _on_failure(self, failure: _Failure, began: int) -> list[Event]:
        rollout, symptom, _ = failure
        is_check, limit = rollout.purpose == "check", self._stop.failures_in_a_row
        ran_in_outage = self.state is BreakerState.OPEN or began < self._recovered_at
        if ran_in_outage and not is_check and symptom.kind in self._checks_failed:
            return self._void([failure])
        self._count(rollout, symptom)
        events: list[Event] = [rollout.voided()] if is_check else []
        if not is_check:
            self._held.append(failure)
        if symptom.outside:
            self.concurrency.decrease(rate_limited=symptom.cause == "pace")

        transient = may_pass(symptom, bool(self.scored_seeds), self._stop)
        counted = not transient or counts_all(self._stop)
        if counted and self._failures_in_a_row >= limit and _is_champion(rollout):
            self._halt = f"{limit} calls in a row failed. The last was {self._cause(failure)}"
            return events
        if is_check and self.state is not BreakerState.CLOSED:
            self._checks_failed.append(symptom.kind)
            # One failed check that names no cause may be bad luck, and so may the usual gaps.
            unusual = len(self._checks_failed) > 1 + self._usual_gaps_in_ten
            if transient and (symptom.outside or unusual or self.state is BreakerState.OPEN):
                return events + self._open(failure)
        elif self._excess_failures >= min(FAILURES_TO_TRIP, limit):
            self._trip()
        if transient and symptom.wait:
            if not self._retry_after.seconds_to_wait:
                self._retry_after = Backoff("audit", self._stop)
            events += self._retry_after.wait(self._cause(failure), symptom.wait)
        return events

    def _count(self, rollout: Rollout, symptom: Symptom | None) -> None:
        self._failures_in_a_row = self._failures_in_a_row + 1 if symptom else 0
        self._scores_in_a_row = 0 if symptom else self._scores_in_a_row + 1
        self._excess_failures = max(self._excess_failures + self._weight(symptom), 0)
        if self.state is not BreakerState.OPEN:
            self._flakiness.add(_is_champion(rollout), bool(symptom and symptom.outside))
        # A row of failures says nothing of what is usual.
        if (
            self.state is BreakerState.CLOSED
            and _is_champion(rollout)
            and self._failures_in_a_row < BURST
        ):
            self._champion_failed[bool(symptom and not symptom.outside)] += 1

    def _weight(self, symptom: Symptom | None) -> int:
        """What a result adds to the count that trips the breaker.

        An unusual failure with no known cause counts double, since only a health check can get it
        retried.
        """
        if not symptom:
            return -1
        return 2 if symptom.cause == "unknown" and not self._usual_gaps_in_ten else 1

    @property
    def _usual_gaps_in_ten(self) -> int:
        return round(10 * self._champion_failed[True] / max(self._champion_failed.total(), 1))

    def _trip(self) -> None:
        if self.state is BreakerState.CLOSED:
            self.state, self._checks_passed, self._checks_failed = BreakerState.HALF_OPEN, 0, []

    def _open(self, check: _Failure) -> list[Event]:
        if self.state is BreakerState.HALF_OPEN and self.results - self._recovered_at >= RECENT:
            self._outage = Backoff("audit", self._stop)
        self.state, self._checks_passed = BreakerState.OPEN, 0
        self._outage.wasted += 1
        self.concurrency.restart()
        alike = [failure for failure in self._held if failure.symptom.kind in self._checks_failed]
        events = self._void([f for f in alike if self._times_redrawn(f) < MOST_REDRAWS])
        return [*events, *self._outage.wait(self._cause(check), check.symptom.wait)]

    def _close(self) -> list[Event]:
        if self.state is BreakerState.OPEN:
            self._recovered_at, self._flakiness = self.results, Flakiness()
            self._retry_after = Backoff("audit", self._stop)
        self.state, self._excess_failures, self._scores_in_a_row = BreakerState.CLOSED, 0, 0
        return [*self._outage.end()]

    def _settle(self, due: list[_Failure]) -> list[Event]:
        """Record failures that no outage explains. Most stand as gaps."""
        events = self._void([failure for failure in due if self._deserves_a_redraw(failure)])
        gaps = [failure.rollout for failure in due if failure in self._held]
        self._release(due)
        return [*events, *gaps]

    def _deserves_a_redraw(self, failure: _Failure) -> bool:
        """Whether it is of a lone burst, or of a provider that is flaky for the champion too."""
        held, redrawn = self._held, self._times_redrawn(failure)
        is_burst = BURST <= len(held) == held[-1].number - held[0].number + 1
        if is_burst and not redrawn and failure.symptom.cause != "answer":
            return True
        flaky = failure.symptom.outside and not self._flakiness.candidates_fail_more
        return flaky and redrawn < MOST_REDRAWS

    def _void(self, failures: list[_Failure]) -> list[Event]:
        self._release(failures)
        self._redraws.update({(each.rollout.policy, each.rollout.seed) for each in failures})
        self._outage.wasted += len(failures)
        return [failure.rollout.voided() for failure in failures]

    def _release(self, failures: list[_Failure]) -> None:
        numbers = {failure.number for failure in failures}
        self._held = [failure for failure in self._held if failure.number not in numbers]

    def _times_redrawn(self, failure: _Failure) -> int:
        return self._redraws[failure.rollout.policy, failure.rollout.seed]

    def _symptom(self, rollout: Rollout) -> Symptom | None:
        scored = self._experiment.objective.value(rollout.scores) is not None
        return None if scored else symptom_of(rollout.gap, rollout.note)

    def _cause(self, failure: _Failure) -> str:
        rollout = failure.rollout
        what = rollout.gap or f"no score for {self._experiment.objective.goal}"
        # A note may quote its seed, and a holdout seed must not reach the user's proposals.
        shown = rollout.seed in self._search_seeds or (rollout.gap and failure.symptom.outside)
        return f"{what}: {rollout.note}" if rollout.note and shown else str(what)


def _is_champion(rollout: Rollout) -> bool:
    """Whether it is of the policy that others are measured against."""
    second = rollout.purpose != "baseline" and rollout.slot is not None and rollout.slot % 2
    return not rollout.on and not second
