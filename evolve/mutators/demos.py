"""Adds labelled examples to the prompt, a section each. It calls no model."""

import random
from collections import Counter
from collections.abc import Container

from evolve.common.errors import InputError
from evolve.datasets.seed import Seed
from evolve.datasets.split import label_of, labels_among
from evolve.mutators.base import Brief, Mutator, Offer
from evolve.mutators.demo_text import demo_of
from evolve.mutators.guards import proposal
from evolve.policy import Mutation
from evolve.prompts.sections import demo_name
from evolve.workspace.loading import Workspace

# A label that always fails gets this many examples for each of one that never does.
FAILING_WEIGHT = 4


class DemosMutator(Mutator):
    """Proposes examples label by label in turn, with more for the labels that fail."""

    listed = True

    def __init__(self, workspace: Workspace, rng: random.Random) -> None:
        self._rng = rng
        self._labelled = bool(labels_among([*workspace.examples, *workspace.seeds.search]))
        self._demos = {
            text: seed for seed in workspace.examples if (text := demo_of(seed, workspace))
        }
        if not self._demos:
            remedy = "Put cases with expected answers there, or choose another `mutator.kind`."
            raise InputError(workspace.layout.examples, "it holds no labelled example", remedy)
        self.resume(0, ())

    def resume(self, offered: int, tried: Container[str]) -> None:
        self._tried, self._given = tried, Counter[str]()
        self._left: dict[str, list[str]] = {}
        for text in self._rng.sample(list(self._demos), len(self._demos)):
            self._left.setdefault(self._label(self._demos[text]), []).append(text)

    def propose(self, brief: Brief) -> Offer:
        failing = Counter(self._label(each.seed) for each in brief.failures)
        seen = failing + Counter(self._label(each.seed) for each in brief.successes)
        urgent = {self._label(each.seed) for each in brief.failures if each.seed.id in brief.added}
        present, offered = set(brief.champion.prompt.values()), list[Mutation]()

        def turn(label: str) -> float:
            need = (failing[label] + 0.5) / (seen[label] + 1) + (label in urgent)
            return (self._given[label] + 0.5) / (1 + (FAILING_WEIGHT - 1) * need)

        while len(offered) < brief.count and self._left:
            label = min(self._left, key=turn)
            text = self._left[label].pop()
            self._given[label] += 1
            if not self._left[label]:
                del self._left[label]
            mutation = Mutation(
                surface="prompt",
                section=demo_name(text),
                value=text,
                hypothesis=f"An example of {f'`{label}`' if label else 'a right answer'} shows "
                "the model what is wanted.",
                evidence=f"{failing[label]} of {seen[label]} such cases fail." * bool(seen[label]),
            )
            if text not in present and proposal(mutation, brief.champion).key not in self._tried:
                offered.append(mutation)
        return Offer(offered, exhausted=not self._left)

    def _label(self, seed: Seed) -> str:
        return label_of(seed) if self._labelled else ""
