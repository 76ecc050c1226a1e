"""What a trim knows. Its mutations are the removals of the prompt's sections."""

from evolve.events import records
from evolve.events.records import Event, Part, Rollout, TrialClosed, Weighed
from evolve.experiments.base import PairedExperiment
from evolve.experiments.setup import Setup
from evolve.experiments.trim.removable import protected, removals
from evolve.policy import Policy
from evolve.proof import fitness
from evolve.proof.comparison import Comparison
from evolve.proof.difference import covered_range, usual_range
from evolve.proof.gate import Evidence
from evolve.search.ablation import Ablation

# After a failed test most suspects are out of each mix, since several may say the same thing.
SUSPECTS_SHARE_OUT = 0.75


class TrimState(PairedExperiment):
    """A round weighs the sections that may still go, and then tests the prompt without them."""

    live = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.removals = removals(setup.start)
        self.proposals.by_id |= {removal.id: removal for removal in self.removals.values()}
        staying = protected(setup.start, setup.workspace)
        open_to_question = [each.id for name, each in self.removals.items() if name not in staying]
        self.first_ablation = self.ablation = Ablation(open_to_question, self.objective)
        self.round_began = 0
        self.weighings: list[Weighed] = []
        self.reached: set[str] = set()
        self.fallen: list[str] = []
        # Mixes in a row that went unscored, since the whole prompt last ran.
        self._unscored_mixes = 0
        self._values: list[float] = []
        self._ranges = (0, (self.objective.span, self.objective.span))

    def apply(self, event: Event) -> None:
        super().apply(event)
        if isinstance(event, Rollout):
            unscored = event.on and self.objective.value(event.scores) is None
            self._unscored_mixes = self._unscored_mixes + 1 if unscored else 0
        match event:
            case Rollout(purpose="screen" | "baseline"):
                self._learn(event)
            case records.Baseline():
                self.round_began = self.budget.rollouts
            case Weighed():
                self.weighings.append(event)
            case records.HoldoutOpened() if self.holdout and self.tests:
                self.holdout.earlier = self.tests[-1].measured
            case records.HoldoutClosed() if event.finding.verdict == "confirmed":
                self.proven = list(self.verdicts[-1].ids)

    @property
    def parts(self) -> list[Part]:
        return self.weighings[-1].parts if self.weighings else []

    @property
    def passed(self) -> Evidence | None:
        """The first part of the proof, if the shorter prompt has got through it."""
        return self.tests[-1] if self.verdicts and self.verdicts[-1].decision.keep else None

    @property
    def ranges(self) -> tuple[float, float]:
        """The usual range of the goal's scores, and their whole range."""
        values = self._values
        if len(values) > 1.05 * self._ranges[0]:
            found = usual_range(values, self.objective), covered_range(values, self.objective)
            self._ranges = len(values), found
        return self._ranges[1]

    def _comparison(
        self,
        plan: records.Plan,
        before: Policy,
        after: Policy,
        trial: int | None = None,
        on: tuple[str, ...] = (),
    ) -> Comparison:
        # The champion is still the whole prompt when the holdout opens.
        after = after if trial else self.sides(self.verdicts[-1].ids)[1]
        return super()._comparison(plan, before, after, trial, on)

    def _learn(self, rollout: Rollout) -> None:
        if rollout.purpose == "screen":
            self.ablation.rollouts.append(rollout)
        if (value := self.objective.value(rollout.scores)) is not None:
            self._values.append(value)
            present = (name for name, each in self.removals.items() if each.id not in rollout.on)
            self.reached |= {f"prompt.{name}" for name in present} - set(rollout.unreached)

    def _close(self, closed: TrialClosed) -> None:
        super()._close(closed)
        self.fallen, self.round_began = _fallen(self.tests[-1]), self.budget.rollouts
        self.ablation = Ablation(closed.ids, self.objective, SUSPECTS_SHARE_OUT)


def _fallen(evidence: Evidence) -> list[str]:
    """A seed for each pair in which the goal or a critical dimension got worse."""
    objective = evidence.objective
    readers = [objective.value, *map(objective.reader, objective.critical)]
    moves = (move for read in readers for move in fitness.charged_changes(evidence.pairs, read))
    return [pair.seed for pair, change in moves if change < 0]
