"""The arms behind `evolve measure` and `evolve replicate`."""

from collections.abc import Iterator
from typing import ClassVar

from evolve.events import changes, records
from evolve.events.records import Changed, Event, Proposed, SearchEnded
from evolve.loop.arms.base import Arm
from evolve.loop.state import ArmState
from evolve.policy import Policy
from evolve.selection.blocks import Order

# A second look must not overturn a real gain lightly, so it is long and slow to give up.
REPLICATION_STRETCH = 2
REPLICATION_HOPELESS = 0.03


class MeasureArm(Arm):
    """Takes a baseline of the live policy, and stops."""

    @property
    def probing(self) -> bool:
        return False

    def search(self) -> Iterator[Event]:
        yield SearchEnded(reason="The live policy was measured.")


class ReplicateArm(Arm):
    """Tests one mutation afresh. If the policy holds it and the gate rejects it, it is undone."""

    live: ClassVar[bool] = True

    def __init__(self, state: ArmState, subject: Changed | Proposed) -> None:
        super().__init__(state)
        self._subject, live = subject, state.setup.start
        if isinstance(subject, Changed):
            self._label = f"{subject.surface}.{subject.section}"
            self._without, self._with = (
                changes.applied(changes.undoing(subject, live, ""), live),
                live,
            )
        else:
            self._label = subject.mutation.label
            self._without, self._with = live, live.with_sections(changes.rebased(subject, live))

    def holdout_reserve(self, rollouts: int) -> int:
        return 0

    def policy_for(self, order: Order) -> Policy:
        if order.purpose != "trial":
            return self.setup.start
        return self._with if order.on else self._without

    def section_of(self, name: str | None) -> str:
        return self._label

    def search(self) -> Iterator[Event]:
        state, subject, pairs = self.state, self._subject, self.room() // 2
        if state.trial or (self.probing and pairs):
            return
        if state.verdicts and (decision := state.verdicts[-1].decision).cause != "noise":
            refuted = decision.cause in ("no_gain", "critical", "auxiliary", "unreached")
            if refuted and isinstance(subject, Changed) and not state.generation:
                yield changes.undoing(subject, state.champion, f"Overturned. {decision.reason}")
            yield SearchEnded(reason=decision.reason)
        elif self.exact_is_affordable():
            yield self.even_trial(
                subject.id, "exact", len(self.setup.search) * self.setup.replicate
            )
        elif pairs < self.sizes.least_pairs:
            yield self.out_of_budget()
        else:
            hope = state.screen.scale / 2**0.5
            horizon = min(pairs, REPLICATION_STRETCH * self.pairs_for(hope))
            yield self.sequential_trial(subject.id, horizon, hope, hope, REPLICATION_HOPELESS)

    def summary(self) -> records.ArmFinished:
        verdict = "reverted" if self.state.generation else "unchanged"
        return super().summary().model_copy(update={"verdict": verdict})
