"""The experiments behind `evolve measure` and `evolve replicate`."""

from collections.abc import Iterable, Iterator

from evolve.events import changes, records
from evolve.events.records import Changed, Event, Member, SearchEnded
from evolve.events.statuses import refutes
from evolve.experiments.base import PairedExperiment
from evolve.policy import Policy
from evolve.proof.final_test import FINAL

# A second look must not overturn a real gain lightly, so it may be long.
MOST_PAIRS = 200


class Measure(PairedExperiment):
    """Takes a baseline of the live policy, and stops."""

    @property
    def probing(self) -> bool:
        return False

    def _next_steps(self) -> Iterator[Event]:
        if self.baseline and not self.search_ended:
            yield SearchEnded(reason="The current policy was measured.")


class Replicate(PairedExperiment):
    """Tests one mutation afresh. If the policy holds it and the gate rejects it, it is undone."""

    live = True

    def sides(self, on: Iterable[str]) -> tuple[Policy, Policy]:
        champion, subject = self.champion, self.setup.subject
        if isinstance(subject, Changed):
            return changes.without([subject], champion), champion
        return champion, changes.combined([subject] if subject else [], champion)

    def _next_steps(self) -> Iterator[Event]:
        subject, pairs, seeds = self.setup.subject, self.room // 2, self.setup.search
        waiting = not self.baseline or self.trial or (self.probing and pairs)
        if not subject or self.search_ended or waiting:
            return
        if self.verdicts:
            decision = self.verdicts[-1].decision
            if isinstance(subject, Changed) and not self.generation and refutes(decision, subject):
                yield changes.undoing(subject, self.champion, f"Overturned. {decision.reason}")
            yield SearchEnded(reason=decision.reason)
        elif pairs < self.sizes.fewest_pairs(len(seeds), self.noiseless):
            yield self._out_of_budget()
        else:
            members = [Member(id=subject.id)]
            horizon = min(pairs, max(MOST_PAIRS, 2 * self.sizes.least_pairs))
            question = self.question(members, seeds, horizon)
            yield self.opening(FINAL, question, members)

    def _set_aside(self) -> int:
        return self.labels.calls

    def _section(self, name: str) -> str:
        if isinstance(subject := self.setup.subject, Changed):
            return f"{subject.surface}.{subject.section}"
        return subject.mutation.label if subject else ""

    def _summary(self) -> records.ArmFinished:
        verdict = "reverted" if self.generation else "unchanged"
        return super()._summary().model_copy(update={"verdict": verdict})
