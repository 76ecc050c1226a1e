"""Runs the cases that protect each label, and finds which of several changes wrecked one.

It keeps only rollouts, and works out its next step from them, so a resumed run goes on alike.
"""

from collections import deque
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from evolve.engine.budget import Budget
from evolve.events.records import Fall, Rollout
from evolve.experiments.observations import Observations
from evolve.experiments.setup import ExperimentSetup
from evolve.measuring.measure import Order, epoch_under
from evolve.proof.labels import GAPS_THAT_FAIL, LabelEvidence, RolloutsBySide, mean_score
from evolve.search.label_draws import LabelDraws

# So many labels are worked on at once, so that a small budget finishes those that it begins.
LABELS_AT_ONCE = 12
# Calls that a test leaves, for a label that only its own pairs have put in doubt.
CALLS_AFTER_A_TEST = 24
# A part of the changes is tried on so many broken cases, and on more if those disagree.
WITNESSES = (3, 5)


class Checked(NamedTuple):
    """The labels that fell, and those for which cases or budget were too few to tell."""

    falls: Sequence[Fall] = ()
    unchecked: Sequence[str] = ()


class Vetted(NamedTuple):
    """The `culprit` of the first fall is None if the budget ended before it was found."""

    falls: Sequence[Fall] = ()
    culprit: str | None = None


class LabelGuard:
    """Its methods give None while they wait for rollouts. A side is an order with no case."""

    def __init__(self, setup: ExperimentSetup, budget: Budget, seen: Observations) -> None:
        self._setup, self._budget, self._seen = setup, budget, seen
        self._rollouts, self._queue = RolloutsBySide(), deque[Order]()
        self._unseen = {seed.id for seed in setup.workspace.seeds.holdout}
        quoted = set(setup.inquiry.quoted)
        sides = [setup.search, sorted(self._unseen) * (not setup.inquiry.dry_run)]
        cases = [[name for name in side if name not in quoted] for side in sides]
        order = cases[::-1] if setup.inquiry.holdout else cases
        self._draws = LabelDraws(setup.workspace.facts, order, setup.sizes.rollouts)
        # The calls to save for it, and their two parts.
        self.calls = self._draws.calls
        self.calls_after_a_test = min(CALLS_AFTER_A_TEST, self.calls // 4)
        self.calls_to_vet = self.calls - self.calls_after_a_test
        self._fallen: set[str] = set()

    @property
    def busy(self) -> bool:
        return bool(self._queue) and not self._budget.stalled

    def add(self, rollout: Rollout) -> None:
        if self.calls:
            self._rollouts.add(rollout)

    def orders(self) -> list[Order]:
        return [self._queue.popleft()] if self._queue else []

    def check(self, old: Order, new: Order, *, draw: bool = True) -> Checked | None:
        """Before a verdict. It may use all the budget that is left."""
        if old.variant == new.variant:
            return Checked()
        if not self.calls:
            return Checked((), self._draws.too_small)
        if self._waiting or (draw and self._draw(old, new, set(), (0, 0))):
            return None
        evidence = self._evidence(old, new)
        open_ = (need.name for need in self._draws.needs(evidence, noisy=False))
        return Checked(evidence.falls, sorted({*open_, *self._draws.too_small}) * draw)

    def vet(
        self, changes: Sequence[str], side: Callable[[Sequence[str]], Order], keep: tuple[int, int]
    ) -> Vetted | None:
        """Before a test, on tuning cases. `side` gives the policy with some of the changes.

        It leaves the first count of calls in `keep`, or for a suspect only the second.
        """
        if not self.calls or not changes:
            return Vetted()
        old, new = side(()), side(changes)
        if self._waiting or self._draw(old, new, self._unseen, keep):
            return None
        if not (evidence := self._evidence(old, new)).falls:
            return Vetted()
        self._fallen.add(evidence.falls[0].name)
        culprit = self._bisect(changes, side, evidence, keep[1])
        return None if self.busy else Vetted(evidence.falls, culprit)

    @property
    def _waiting(self) -> bool:
        return self.busy or bool(self._budget.running)

    def _draw(self, old: Order, new: Order, barred: set[str], keep: tuple[int, int]) -> bool:
        evidence = self._evidence(old, new)
        needs = self._draws.needs(evidence, self._seen.noisy or not self._seen.repeats, barred)
        if evidence.falls:
            # One is enough, once it is sure.
            needs = [need for need in needs if need.name == evidence.falls[0].name]
        urgent = [need for need in needs if need.suspect or need.name in self._fallen]
        draws = (draw for need in (urgent or needs)[:LABELS_AT_ONCE] for draw in need.draws)
        # One side's calls follow each other, which suits a prompt cache.
        wanted = sorted(dict.fromkeys(draws), key=lambda draw: draw.side)
        return self._order([((old, new)[side], case) for side, case in wanted], keep[bool(urgent)])

    def _bisect(
        self,
        changes: Sequence[str],
        side: Callable[[Sequence[str]], Order],
        evidence: LabelEvidence,
        keep: int,
    ) -> str | None:
        """The change with which, as they are made in turn, the broken cases begin to fail."""
        fall, objective = evidence.falls[0], self._setup.workspace.objective
        own = [evidence.cases[fall.name]] if fall.is_case else evidence.by_label[fall.name]
        broken = sorted(
            (c for c in own if c.loss > 0), key=lambda c: (c.id in self._unseen, -c.loss)
        )
        sound, wrecked = 0, len(changes)
        while wrecked - sound > 1:
            part = side(changes[: (middle := (sound + wrecked) // 2)])
            known, fails = self._of(part), list[bool]()
            for count in WITNESSES:
                scores = {
                    c: mean_score(known.get(c.id, ()), objective, fall.name) for c in broken[:count]
                }
                lacking = [c.id for c, score in scores.items() if score is None]
                if lacking := [n for n in lacking if len(known.get(n, ())) < GAPS_THAT_FAIL]:
                    self._order([(part, name) for name in lacking], keep)
                    return None
                fails = [s < c.new + c.loss / 2 for c, s in scores.items() if s is not None]
                if len(set(fails)) == 1:
                    break
            is_wrecked = not fails or fmean(fails) >= 0.5
            sound, wrecked = (sound, middle) if is_wrecked else (middle, wrecked)
        return changes[wrecked - 1]

    def _order(self, wanted: Sequence[tuple[Order, str]], keep: int) -> bool:
        """Whether any of them fits the budget."""
        self._queue.clear()
        for side, case in wanted[: max(self._budget.remaining()[0] - keep, 0)]:
            order = side._replace(seed=case, trial=None, slot=None)
            self._queue.append(
                order._replace(purpose="holdout" if case in self._unseen else "labels")
            )
        return self.busy

    def _evidence(self, old: Order, new: Order) -> LabelEvidence:
        objective, alpha = self._setup.workspace.objective, self._setup.sizes.alpha
        return LabelEvidence(self._of(old), self._of(new), objective, alpha)

    def _of(self, side: Order) -> dict[str, list[Rollout]]:
        return self._rollouts[
            side.variant.policy.hash, epoch_under(self._setup.epoch, side.variant)
        ]
