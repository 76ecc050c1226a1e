"""The arms behind `evolve measure` and `evolve replicate`."""

from collections.abc import Iterator

from evolve.events.records import Event, Member, SearchEnded
from evolve.loop.arms.base import Arm, LoneArm
from evolve.proof.boundary import Prior

# A second look must not overturn a real gain lightly, so it is long and slow to give up.
REPLICATION_STRETCH = 2
REPLICATION_FUTILITY = 0.03


class MeasureArm(Arm):
    """Takes a baseline of the live policy, and stops."""

    def search(self) -> Iterator[Event]:
        yield SearchEnded(reason="The live policy was measured.")


class ReplicateArm(LoneArm):
    """Tests one mutation afresh. If the policy holds it and the gate rejects it, it is undone."""

    def search(self) -> Iterator[Event]:
        state, subject, pairs = self.state, self.state.setup.subject, self.state.room // 2
        if not subject or state.trial or (state.probing and pairs):
            return
        if state.verdicts and (decision := state.verdicts[-1].decision).cause != "noise":
            yield SearchEnded(reason=decision.reason)
        elif exact := self.planner.one_pass([Member(id=subject.id)]):
            yield exact
        elif pairs < self.sizes.least_pairs:
            yield self.out_of_budget()
        else:
            gain = self.screen.scale / 2**0.5
            horizon = min(pairs, REPLICATION_STRETCH * self.planner.pairs_for(gain))
            prior = Prior(gain, gain, REPLICATION_FUTILITY)
            yield self.sequential([Member(id=subject.id)], horizon, prior)
