"""What an experiment is given, and what follows from that before any rollout."""

import random
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

from evolve.events import records
from evolve.events.records import Changed, Proposed
from evolve.experiments.past import Past
from evolve.policy import Policy
from evolve.proof.plans import Sizes, sizes_of
from evolve.workspace.contract import Keep
from evolve.workspace.loading import Workspace
from evolve.workspace.metrics import Metric


@dataclass(frozen=True)
class ExperimentSetup:
    """The inputs of an experiment.

    `subject` is what `replicate` tests. `rng` seeds this arm, `panel_rng` all runs alike.

    `priority` names the search seeds that the user has just added. `first_sizes` are those that
    a resumed run began with.
    """

    arm: records.ArmName
    workspace: Workspace
    epoch: str
    start: Policy
    replicate: int
    rng: str
    panel_rng: str
    keep: Keep
    subject: Changed | Proposed | None = None
    priority: tuple[str, ...] = ()
    inquiry: records.Inquiry = field(default_factory=records.Inquiry)
    first_sizes: Sizes | None = None
    past: Past = field(default_factory=Past)

    @cached_property
    def search(self) -> list[str]:
        return [seed.id for seed in self.workspace.seeds.search]

    @cached_property
    def holdout(self) -> list[str]:
        return self.workspace.unseen

    @cached_property
    def sizes(self) -> Sizes:
        sizes = sizes_of(self.workspace, self.replicate)
        panel = (self.first_sizes or sizes).panel
        room = min(len(self.priority) + panel // 2, sizes.search_seeds)
        return replace(sizes, panel=max(panel, room))

    @cached_property
    def panel(self) -> list[str]:
        """The baseline's seeds.

        All arms and runs pick the same, so that they can share a baseline.
        """
        drawn = random.Random(self.panel_rng).sample(self.search, self.sizes.panel)
        return sorted(list(dict.fromkeys([*self.priority, *drawn]))[: self.sizes.panel])

    @cached_property
    def screened(self) -> list[str]:
        """The seeds that a search may run. A mutator never sees the others."""
        count = replace(self.first_sizes or self.sizes, panel=self.sizes.panel).screened
        if self.workspace.contract.metric:
            return self._in_the_metrics_proportions(count)
        others = sorted(set(self.search) - set(self.panel))
        return [*self.panel, *random.Random(self.panel_rng).sample(others, count - len(self.panel))]

    @cached_property
    def ablated(self) -> list[str]:
        """The seeds on which a trim weighs the sections."""
        has_metric = self.workspace.contract.metric
        return self._in_the_metrics_proportions(len(self.search)) if has_metric else self.search

    def _in_the_metrics_proportions(self, most: int) -> list[str]:
        """The panel, and more of each label the more a mistake on it costs.

        The mean score on these then moves as the metric does, so a screen needs to know no metric.
        """
        truths = {name: self.workspace.facts[name].truth or "" for name in self.search}
        counts, metric = Counter(truths.values()), self.workspace.contract.metric or Metric()
        worth = {n: cost * counts[n] for n, cost in metric.costs_of_mistakes(counts).items()}
        share, taken = min(most / sum(worth.values()), 1), Counter(map(truths.get, self.panel))
        others, pool = sorted(set(self.search) - set(self.panel)), list(self.panel)
        for name in random.Random(self.panel_rng).sample(others, len(others)):
            taken[label := truths[name]] += 1
            pool += [name] * (taken[label] <= share * worth[label])
        return pool
