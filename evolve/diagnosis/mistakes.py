"""Which answers are mistaken for which, and which cases may have a wrong label."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from evolve.datasets.seed import likeness
from evolve.datasets.split import USES_OF_A_LABEL
from evolve.diagnosis.catalogue import Catalogue
from evolve.events.records import Rollout
from evolve.proof.statistics import grouped
from evolve.workspace.rubric import Objective

# A suspect passed in at most this share of its rollouts, and got one other answer in at least that.
MOST_PASSES, LEAST_AGREEMENT = 1 / 5, 2 / 3
# One policy that fails twice may only have the same luck twice.
FEWEST_POLICIES = 2
# When half of a label's cases get one wrong answer, the prompt is at fault and not the labels.
FEWEST_CASES_TO_BLAME_THE_PROMPT = 4
EITHER = " | "


class Confusion(NamedTuple):
    """Of the `out_of` cases that should get `expected`, so many got `answered`."""

    expected: str
    answered: str
    cases: int
    out_of: int


class Suspect(NamedTuple):
    """A case that got one other answer so many `times` in its `tries`, under several policies."""

    id: str
    text: str
    expected: str
    answered: str
    times: int
    tries: int


class Mistakes:
    """Of the tuning cases that have an expected answer, from audits that report the given one."""

    def __init__(
        self, rollouts: Iterable[Rollout], objective: Objective, catalogue: Catalogue
    ) -> None:
        self._objective, self._text = objective, catalogue.text
        self._expected = {case: catalogue.expected[case] for case in catalogue.texts}
        scored = (r for r in rollouts if objective.value(r.scores) is not None)
        self._by_case = grouped((r.seed, r) for r in scored if self._expected.get(r.seed))
        uses = Counter(answer for each in self._expected.values() for answer in each)
        repeat = len(uses) * USES_OF_A_LABEL <= uses.total()
        self._labels = {likeness(label): label for label in uses} if repeat else {}

    @property
    def cases(self) -> int:
        return len(self._by_case)

    def confusions(self, policy: str, changes: Collection[str]) -> list[Confusion]:
        """Commonest first. Each case counts once, by its rollout nearest to this policy."""

        def nearness(rollout: Rollout) -> tuple[bool, int]:
            return rollout.policy == policy, -len(set(rollout.on).symmetric_difference(changes))

        sizes = Counter(map(self._label_of, self._by_case))
        counts = Counter(
            (self._label_of(case), answer)
            for case, own in self._by_case.items()
            if self._labels and (answer := self._wrong_answer(max(reversed(own), key=nearness)))
        )
        ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
        return [Confusion(label, answer, n, sizes[label]) for (label, answer), n in ranked]

    def suspects(self) -> list[Suspect]:
        """The best supported first."""
        found = [each for case, own in self._by_case.items() if (each := self._suspect(case, own))]
        blamed = self._confusions_of_the_prompt()
        found = [each for each in found if (each.expected, each.answered) not in blamed]
        return sorted(found, key=lambda each: (each.tries - 2 * each.times, each.id))

    def _suspect(self, case: str, rollouts: Sequence[Rollout]) -> Suspect | None:
        answer, agreeing = self._commonest_wrong_answer(rollouts)
        passes = sum(map(self._passed, rollouts))
        steady = (
            passes <= MOST_PASSES * len(rollouts)
            and len(agreeing) >= LEAST_AGREEMENT * len(rollouts)
            and len({rollout.policy for rollout in agreeing}) >= FEWEST_POLICIES
        )
        if not (steady and self._could_be_right(answer, self._expected[case])):
            return None
        label = self._label_of(case)
        return Suspect(case, self._text(case), label, answer, len(agreeing), len(rollouts))

    def _could_be_right(self, answer: str, expected: Sequence[str]) -> bool:
        """An answer that is no label, or is the expected one in a wrong form, could not."""
        if self._labels:
            return likeness(answer) in self._labels.keys() - map(likeness, expected)
        return not any(f" {likeness(each)} " in f" {likeness(answer)} " for each in expected)

    def _confusions_of_the_prompt(self) -> set[tuple[str, str]]:
        sizes, usual = Counter(map(self._label_of, self._by_case)), Counter[tuple[str, str]]()
        for case, own in self._by_case.items():
            answer, agreeing = self._commonest_wrong_answer(own)
            usual[self._label_of(case), answer] += 2 * len(agreeing) > len(own)
        return {
            (label, answer)
            for (label, answer), count in usual.items()
            if 2 * count >= sizes[label] >= FEWEST_CASES_TO_BLAME_THE_PROMPT
        }

    def _commonest_wrong_answer(self, rollouts: Sequence[Rollout]) -> tuple[str, list[Rollout]]:
        wrong = ((self._wrong_answer(rollout), rollout) for rollout in rollouts)
        groups: Mapping[str, list[Rollout]] = grouped((a, r) for a, r in wrong if a)
        return max(groups.items(), key=lambda item: len(item[1]), default=("", []))

    def _wrong_answer(self, rollout: Rollout) -> str | None:
        """Spelled as the cases spell it, if it is another label."""
        if (
            not rollout.answer
            or rollout.answer in self._expected[rollout.seed]
            or self._passed(rollout)
        ):
            return None
        label = self._labels.get(likeness(rollout.answer))
        return label if label and label not in self._expected[rollout.seed] else rollout.answer

    def _passed(self, rollout: Rollout) -> bool:
        return self._objective.passes(self._objective.value(rollout.scores) or 0.0)

    def _label_of(self, case: str) -> str:
        return EITHER.join(self._expected[case])
