"""Has a change wrecked a label, or broken a case that must pass? No I/O.

The evidence is every rollout that the run has of the two sides, whatever it was run for. Stored
verdicts rest on `LabelEvidence.falls`.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np

from evolve.datasets.seed import likeness
from evolve.events.records import Fall, Rollout
from evolve.proof.statistics import grouped
from evolve.proof.two_sided import BLAMELESS
from evolve.workspace.case_facts import FIELD, CaseFacts
from evolve.workspace.rubric import Objective

# Here scores run from 0, the worst, to 1. A wrecked label has lost this much, and this share.
LEAST_FALL, LEAST_SHARE_LOST = 0.15, 0.3
FEWEST_UNITS = 3
# With fewer units than this, even a total loss could be put down to luck.
FEWEST_TO_CHECK = 5
# Bounds on how often luck alone breaks a case. Two tosses of a coin do so one time in four.
LUCK = (0.05, 0.25)
# A label that loses over half of its recall must gain this much in informedness to be excused.
CLEARLY_MORE_INFORMED = 0.15
# A side that has failed so often to give a score on a case, by its own fault, has failed the case.
GAPS_THAT_FAIL = 2
# A case that must pass is broken if its score has fallen by this much.
BROKEN = 0.5

# A policy's hash, and the epoch that it is measured in.
SideKey = tuple[str, str]


class RolloutsBySide:
    def __init__(self, rollouts: Iterable[Rollout] = ()) -> None:
        self._sides = defaultdict[SideKey, dict[str, list[Rollout]]](dict)
        for rollout in rollouts:
            self.add(rollout)

    def add(self, rollout: Rollout) -> None:
        self._sides[rollout.policy, rollout.epoch].setdefault(rollout.seed, []).append(rollout)

    def __getitem__(self, side: SideKey) -> dict[str, list[Rollout]]:
        """By case."""
        return self._sides.get(side, {})


class Case(NamedTuple):
    """A case that the new side has a score on. The old one may not have run it."""

    id: str
    unit: str
    facts: CaseFacts
    old: float | None
    new: float
    unseen: bool

    @property
    def loss(self) -> float:
        return 0.0 if self.old is None else self.old - self.new


def mean_score(rollouts: Sequence[Rollout], objective: Objective, label: str = "") -> float | None:
    """On the goal, or on the field that `label` names."""
    field = label.removeprefix(FIELD) if label.startswith(FIELD) else ""
    shares = [
        (rollout.fields or {}).get(field, 1 - (objective.best - value) / objective.span)
        for rollout in rollouts
        if (value := objective.value(rollout.scores)) is not None
    ]
    if shares:
        return fmean(shares)
    failed = sum(rollout.gap not in BLAMELESS for rollout in rollouts) >= GAPS_THAT_FAIL
    return 0.0 if failed else None


def by_unit(values: Iterable[tuple[Case, float]]) -> list[float]:
    return [fmean(own) for own in grouped((case.unit, value) for case, value in values).values()]


class LabelEvidence:
    """`old` and `new` are each side's rollouts, by case."""

    def __init__(
        self,
        old: dict[str, list[Rollout]],
        new: dict[str, list[Rollout]],
        objective: Objective,
        alpha: float,
    ) -> None:
        self.old, self.new, self._objective, self._alpha = old, new, objective, alpha
        self.cases: dict[str, Case] = {}
        for name, own in new.items():
            if (score := mean_score(own, objective)) is not None:
                before, facts = mean_score(old.get(name, ()), objective), own[0].case
                unseen = own[0].purpose == "holdout"
                self.cases[name] = Case(
                    name, own[0].unit, facts or CaseFacts(), before, score, unseen
                )
        labelled = ((n, self._on(n, c)) for c in self.cases.values() for n in c.facts.labels)
        self.by_label = {label: _counted(own) for label, own in grouped(labelled).items()}

    def _on(self, label: str, case: Case) -> Case:
        if not label.startswith(FIELD):
            return case
        sides = self.old.get(case.id, ()), self.new[case.id]
        old, new = (mean_score(side, self._objective, label) for side in sides)
        return case._replace(old=old, new=new or 0.0)

    @cached_property
    def falls(self) -> list[Fall]:
        """The deepest first."""
        broken = (c for c in self.cases.values() if c.facts.must_pass and c.loss >= BROKEN)
        found = [self._fall(case.id, [case], is_case=True) for case in broken]
        for label, own in self.by_label.items():
            # Gains on the cases that it was tuned on must not hide a loss on the others.
            parts = own, [case for case in own if case.unseen]
            found += [self._fall(label, part) for part in parts if self._is_wrecked(label, part)][
                :1
            ]
        return sorted(found, key=lambda fall: (-abs(fall.before - fall.after), fall.name))

    def is_excused(self, label: str, own: Sequence[Case]) -> bool:
        """Whether it is now told from other labels better, though its recall may be lower.

        That is Youden's informedness: recall less false alarms. It is 0 for a start that gives one
        answer to everything.
        """
        paired = [case for case in own if case.old is not None]
        if not paired or not any(case.facts.label == label for case in own):
            return False
        before, after = fmean(case.old or 0.0 for case in paired), fmean(case.new for case in own)
        alarms = [
            self._false_alarms(label, *side) for side in ((self.old, before), (self.new, after))
        ]
        if alarms[0] is None or alarms[1] is None:
            return False
        gain = (after - alarms[1]) - max(before - alarms[0], 0)
        return gain > (0 if after >= before / 2 else CLEARLY_MORE_INFORMED)

    def _is_wrecked(self, label: str, own: Sequence[Case]) -> bool:
        losses = by_unit((case, case.loss) for case in own)
        had = by_unit((case, case.old) for case in own if case.old is not None)
        if len(had) < FEWEST_UNITS or fmean(losses) < max(
            LEAST_FALL, LEAST_SHARE_LOST * fmean(had)
        ):
            return False
        # Luck breaks a case about as often as it mends one here, or breaks one of another label.
        others = [max(c.loss, 0) for c in self.cases.values() if label not in c.facts.labels]
        mended = fmean(max(-loss, 0) for loss in losses)
        luck = float(np.clip(max((sum(others) + 1) / (len(others) + 4), mended), *LUCK))
        chance = _chance_of_net_losses(sum(losses), len(losses), luck)
        return chance * len(self.by_label) <= self._alpha / 2 and not self.is_excused(label, own)

    def _false_alarms(
        self, label: str, side: dict[str, list[Rollout]], recall: float
    ) -> float | None:
        """How often a case of another label gets this one.

        Where the answers are not known, mistakes are taken to go to each label as its recall does.
        """
        others = [own for own in side.values() if not (own[0].case and own[0].case.label == label)]
        scores = [(own[-1].answer, mean_score(own, self._objective)) for own in others]
        errors = [(likeness(a or ""), 1 - score) for a, score in scores if score is not None]
        if not errors:
            return None
        classes = {likeness(case.facts.label or "") for case in self.cases.values()}
        wrong = sum(error for _, error in errors)
        if 2 * sum(error for answer, error in errors if answer and answer in classes) > wrong:
            return sum(error for answer, error in errors if answer == likeness(label)) / len(errors)
        rivals = max(len(classes) - 2, 0) * (1 - wrong / len(errors))
        return wrong / len(errors) * (recall / (recall + rivals) if rivals else 1.0)

    def _fall(self, name: str, cases: Sequence[Case], is_case: bool = False) -> Fall:
        paired, objective = [case for case in cases if case.old is not None], self._objective
        shares = fmean(case.old or 0.0 for case in paired), fmean(case.new for case in paired)
        before, after = (
            objective.sign * (objective.best - (1 - s) * objective.span) for s in shares
        )
        return Fall(name=name, is_case=is_case, cases=len(paired), before=before, after=after)


def fall_in_words(fall: Fall, objective: Objective) -> str:
    went = f"from {objective.score_in_words(fall.before)} to {objective.score_in_words(fall.after)}"
    if fall.is_case:
        return f"{fall.subject}, which must pass, went {went}"
    return f"{fall.subject} went {went}, on {fall.cases:,} cases"


def _counted(cases: list[Case]) -> list[Case]:
    """If a label's cases come from a few groups, each counts. Grouping must not excuse a loss."""
    if len({case.unit for case in cases}) >= FEWEST_TO_CHECK:
        return cases
    return [case._replace(unit=case.id) for case in cases]


def _chance_of_net_losses(net: float, cases: int, luck: float) -> float:
    """If each case is broken with the chance `luck`, and mended with the same."""
    chances = np.ones(1)
    for _ in range(cases):
        chances = np.convolve(chances, [luck, 1 - 2 * luck, luck])
    return float(chances[cases + round(net) :].sum())
