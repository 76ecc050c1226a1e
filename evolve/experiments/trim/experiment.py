"""Estimate each section's effect, then test the prompt without those that do nothing.

Nothing reaches the policy before the holdout has passed it.
"""

import math
from collections import deque
from collections.abc import Iterator

from evolve.events import records
from evolve.events.records import Event, Member, Part, Rollout, SearchEnded, TrialOpened, Weighed
from evolve.experiments.base import PairedExperiment
from evolve.experiments.setup import ExperimentSetup
from evolve.experiments.trim.removable import protected, removals
from evolve.experiments.trim.vetting import LabelVetting
from evolve.measuring.auditors.base import Variant
from evolve.measuring.measure import Order
from evolve.policy import Policy
from evolve.proof import fitness, no_worse
from evolve.proof.boundary import NORMAL
from evolve.proof.comparison import Comparison
from evolve.proof.difference import USUAL_TOLERANCE, covered_range, usual_range
from evolve.proof.gate import Evidence
from evolve.proof.no_worse import BOTH_PARTS, FIRST_PART
from evolve.proof.plans import FEWEST_PAIRS, RARE_HARM, even_draws
from evolve.proof.rules import Question
from evolve.search.ablation import Ablation, Weight
from evolve.search.edits import Edits
from evolve.search.table import RolloutTable

MOST_TESTS = 4
# Shares of what is left of the budget: the most for a proof, and the reserve for another try.
PROOF_SHARE, RETRY_SHARE = 0.47, 0.3
HOLDOUT_SHARES = (0.3, 0.6)
# With noise a proof has at least so many pairs, so that rare harm has a chance to show.
AMPLE_PAIRS = 100
# The z of a proof's chance to pass: that which is planned for, and that below which none is tried.
POWER, LEAST_POWER = 1.9, -0.5
# Weighing ends early once effects are known to this share of the tolerance, and every section
# has been out often enough to show a rare harm.
PRECISE_ENOUGH, AMPLE_ROLLOUTS, ROLLOUTS_A_SECTION = 0.1, 300, 12
MIXES_A_SECTION = 6
STREAK = 3
# After a failed test most suspects are out of each mix, since several may say the same thing.
SUSPECTS_SHARE_OUT = 0.75
TOO_FAINT = "But the unseen cases are too few to show that it loses less than {tolerance}."


class Trim(PairedExperiment):
    """A round weighs the sections that may still go, and then tests the prompt without them."""

    live = True

    def __init__(self, setup: ExperimentSetup) -> None:
        super().__init__(setup)
        self.removals = removals(setup.start)
        self.proposals.by_id |= {removal.id: removal for removal in self.removals.values()}
        self._protected = protected(setup.start, setup.workspace)
        removable = [each.id for name, each in self.removals.items() if name not in self._protected]
        self.first_ablation = self.ablation = Ablation(removable, self._new_table())
        self.round_began = 0
        self.weighings: list[Weighed] = []
        self.reached: set[str] = set()
        self.fallen: list[str] = []
        self._vetting = LabelVetting(self)
        # Mixes in a row that went unscored, since the whole prompt last ran.
        self._unscored_mixes = 0
        self._values: list[float] = []
        self._ranges = (0, (self.objective.span, self.objective.span))
        self._orders, self._seeds = deque[Order](), deque[str]()
        self._last_round_weighed = -1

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

    def _set_aside(self) -> int:
        return self.labels.calls_after_a_test

    def _new_table(self) -> RolloutTable:
        return RolloutTable(
            self.setup.ablated, self.objective, Edits(self.champion, self.contract.caps)
        )

    def _learn(self, rollout: Rollout) -> None:
        if rollout.purpose == "screen":
            self.ablation.table.add(rollout)
        if (value := self.objective.value(rollout.scores)) is not None:
            self._values.append(value)
            present = (name for name, each in self.removals.items() if each.id not in rollout.on)
            self.reached |= {f"prompt.{name}" for name in present} - set(rollout.unreached)

    def _close(self, closed: records.TrialClosed) -> None:
        super()._close(closed)
        self.fallen, self.round_began = _fallen(self.tests[-1]), self.budget.rollouts
        self.ablation = Ablation(closed.ids, self._new_table(), SUSPECTS_SHARE_OUT)

    def _next_steps(self) -> Iterator[Event]:
        if self.baseline and not self.search_ended:
            yield from self._weigh_and_test()
        due = self.search_ended and not self.holdout and not self.setup.inquiry.dry_run
        if due and (first := self.passed) and self._may_yet_pass(first):
            yield records.HoldoutOpened(plan=self._holdout_plan(first))

    def _weigh_and_test(self) -> Iterator[Event]:
        busy = self.trial or self.budget.running or self.labels.busy
        if busy or (self.probing and not self.budget.stalled):
            return
        blind = self.verdicts and self.verdicts[-1].decision.cause == "blind"
        if self.passed or blind or len(self.verdicts) >= MOST_TESTS:
            reason = self.verdicts[-1].decision.reason
            if self.passed and not self._may_yet_pass(self.passed):
                allowed = self.objective.amount_in_words(self._tolerance())
                reason += f" {TOO_FAINT.format(tolerance=allowed)}"
            yield SearchEnded(reason=reason)
            return
        if len(self.weighings) == len(self.verdicts):
            if self._weighing or not (weighed := self._weighed()):
                return
            yield weighed
        yield self._test()

    def _other_orders(self, most: int) -> list[Order]:
        order = None if self.search_ended else self._weighing_order()
        return [order] if order else []

    def _weighing_order(self) -> Order | None:
        between_tests = len(self.weighings) == len(self.verdicts) < MOST_TESTS
        if not self.baseline or self.probing or self.passed or not between_tests:
            return None
        if not self._weighing:
            self._orders.clear()
            return None
        if self._unscored_mixes >= STREAK:
            # Run the whole prompt, to tell an outage from a section that the agent needs to run at
            # all.
            return Order(Variant(self.champion), "probe", self.rng.choice(self.setup.panel))
        if not self._orders:
            self._orders += self._next_mixes()
        return self._orders.popleft()

    @property
    def _weighing(self) -> bool:
        """Whether this round wants more rollouts."""
        ablation = self.ablation
        left = self.room - self.labels.calls_to_vet * (not self.verdicts)
        used = self.budget.rollouts - self.round_began
        proof = 2 * self._proof_pairs(left + used)
        retry = RETRY_SHARE * (left + used) if proof <= RETRY_SHARE * (left + used) else 0
        ample = max(AMPLE_ROLLOUTS, ROLLOUTS_A_SECTION * len(ablation.names))
        known = used >= ample and (ablation.error or 0.0) <= PRECISE_ENOUGH * self._tolerance()
        if known or left <= proof + retry or not ablation.names or self.budget.stalled:
            self._last_round_weighed = len(self.verdicts)
        return self._last_round_weighed < len(self.verdicts)

    def _next_mixes(self) -> Iterator[Order]:
        """A mix serves several seeds where a server may cache it, if that leaves mixes enough."""
        ablation = self.ablation
        room = self.sizes.rollouts // (2 * MIXES_A_SECTION * len(ablation.names))
        seeds = [self._next_seed() for _ in range(max(min(self.contract.seeds_per_mix, room), 1))]
        for mix in ablation.mixes(self.rng):
            # Some agents refuse an empty prompt.
            mix = mix[1:] if len(mix) == len(self.champion.prompt) else mix
            variant = Variant(self.sides(mix)[1])
            yield from (Order(variant, "screen", seed, on=mix) for seed in seeds)

    def _next_seed(self) -> str:
        """The next seed. After a failed test, half are drawn from those that got worse in it."""
        if self.fallen and self.rng.random() < 0.5:
            return self.rng.choice(self.fallen)
        if not self._seeds:
            self._seeds += even_draws(self.setup.search, self.sizes.search_seeds, self.rng)
        return self._seeds.popleft()

    def _tolerance(self) -> float:
        """That which was asked for or has been fixed, and until then the usual one."""
        fixed = self.weighings[0].tolerance if self.weighings else self.setup.inquiry.tolerance
        return fixed or float(f"{USUAL_TOLERANCE * self.ranges[0]:.2g}")

    def _proof_terms(self, tolerance: float) -> tuple[float, float, float]:
        """The variance of a pair, the largest move to allow for, and the z that a proof needs."""
        step = max(self.ranges[1], min(self.objective.span, tolerance / RARE_HARM))
        z = NORMAL.inv_cdf(1 - self.sizes.alpha / (1 + len(self.verdicts)))
        return self.first_ablation.pair_variance, step, z

    def _proof_pairs(self, rollouts: float) -> int:
        seeds, tolerance = self.sizes.search_seeds + self.sizes.holdout_seeds, self._tolerance()
        needed = no_worse.pairs_to_prove(tolerance, *self._proof_terms(tolerance), POWER)
        wanted = seeds if self.noiseless else max(needed, seeds, AMPLE_PAIRS)
        share = PROOF_SHARE if not self.verdicts else 2 * PROOF_SHARE - RETRY_SHARE
        return int(min(wanted, share * rollouts / 2))

    def _pairs_left(self) -> int:
        """For the proof, once the weighing is over."""
        left = self.room
        return min(left // 2, self._proof_pairs(left / PROOF_SHARE + 2 * self.budget.slots))

    def _weighed(self) -> Weighed | None:
        """None while the shorter prompt is being vetted on each label."""
        weights, tolerance = self.ablation.weights(), self._tolerance()
        parts = [self._part(name, weights, tolerance) for name in self.champion.prompt]
        going = [part.id for part in parts if not part.stays]
        # After a fall of a label, the section at fault is found by trying them.
        same = self.verdicts and self.verdicts[-1].decision.cause != "label"
        if len(going) == len(parts) or (same and len(going) == len(self.ablation.names)):
            parts = self._with_more_caution(parts, weights)
        vetted = self._vetting.vetted(parts)
        return None if vetted is None else Weighed(tolerance=tolerance, parts=vetted)

    def _part(self, name: str, weights: dict[str, Weight], tolerance: float) -> Part:
        if reason := self._protected.get(name):
            return Part(section=name, stays=reason)
        removal = self.removals[name].id
        earlier = next((p for p in self.parts if p.section == name), None)
        if earlier and (earlier.stays or removal not in weights):
            return earlier
        if not (weight := weights.get(removal)):
            return Part(section=name, id=removal, stays="unmeasured")
        reasons = {
            "spared": name in self.setup.inquiry.spared,
            "crashes": weight.crashes,
            "guards": bool(weight.guards) and weight.guards in self.objective.critical,
            "helps": weight.helps(tolerance),
            "serves": bool(weight.guards),
            "unreached": f"prompt.{name}" not in self.reached,
        }
        stays = next((reason for reason, holds in reasons.items() if holds), "")
        # Later rounds dwell on the seeds that fell, so their effects are not those of all seeds.
        found = earlier.effect if earlier else weight.estimate(self.sizes.alpha)
        return Part(
            section=name,
            id=removal,
            effect=None if weight.crashes else found,
            stays="suspect" if earlier and stays == "helps" else stays,
            dimension=weight.guards,
        )

    def _with_more_caution(self, parts: list[Part], weights: dict[str, Weight]) -> list[Part]:
        """Keep back the sections most likely to matter, so that the prompt is not empty or a failed
        one.
        """
        known = self.first_ablation.weights() | weights
        going = sorted((p for p in parts if not p.stays), key=lambda p: -known[p.id].z)
        held = going[: math.ceil(len(going) / 3) if self.verdicts else 1]
        reason = "suspect" if self.verdicts else "last"
        return [p.model_copy(update={"stays": reason}) if p in held else p for p in parts]

    def _test(self) -> TrialOpened | SearchEnded:
        pairs, tolerance = self._pairs_left(), self._tolerance()
        failed = f"{self.verdicts[-1].decision.reason} " if self.verdicts else ""
        if not (going := [part.id for part in self.parts if not part.stays]):
            unmeasured = any(part.stays == "unmeasured" for part in self.parts)
            none = (
                "Too few calls got a score." if unmeasured else "Every section seems to be needed."
            )
            return SearchEnded(reason=f"{failed}{none}")
        # With no noise, what the mixes showed is far more than two whole prompts will differ by.
        variance, step, z = self._proof_terms(tolerance)
        terms = 0.0 if self.noiseless else variance, step, z
        if pairs < max(FEWEST_PAIRS * (not self.noiseless), self._exposure, 4) or (
            no_worse.provable_tolerance(pairs, *terms, LEAST_POWER) >= tolerance
        ):
            return SearchEnded(reason=failed + self._out_of_reach(pairs, terms))
        first = self._first_part(pairs)
        question = self._question(self.setup.search, first, going)
        opened = self.opening(FIRST_PART, question, [Member(id=name) for name in going])
        return opened.model_copy(update={"plan": self._with_terms(opened.plan)})

    def _out_of_reach(self, pairs: int, terms: tuple[float, float, float]) -> str:
        tolerance, seeds = self._tolerance(), self.sizes.search_seeds + self.sizes.holdout_seeds
        needed = math.ceil(no_worse.pairs_to_prove(tolerance, *terms, POWER))
        if self.noiseless and pairs >= seeds:
            lack = f"A repeat scores the same, and {seeds} cases are too few"
            takes = f"at least {needed:,} cases"
        elif self.verdicts:
            return "The budget has no room to try again."
        else:
            lack, needed = "The budget is too small", max(needed, AMPLE_PAIRS)
            takes = f"a `budget.rollouts` of about {math.ceil(needed / PROOF_SHARE / 50) * 100:,}"
        return (
            f"{lack} to show a loss of less than {self.objective.amount_in_words(tolerance)}. "
            f"That takes {takes}."
        )

    def _first_part(self, pairs: int) -> int:
        search, holdout = self.sizes.search_seeds, self.sizes.holdout_seeds
        share = min(max(holdout / (search + holdout), HOLDOUT_SHARES[0]), HOLDOUT_SHARES[1])
        if self.noiseless:
            return min(search, max(pairs - holdout, round(pairs * (1 - share))))
        return round(pairs * (1 - share))

    def _holdout_pairs(self, first: Evidence) -> int:
        """All that is left, up to somewhat more than the first part had."""
        seeds = self.sizes.holdout_seeds
        wanted = seeds if self.noiseless else max(seeds, 1.5 * len(first.measured))
        return int(min(wanted, self.room // 2))

    def _may_yet_pass(self, first: Evidence) -> bool:
        """Whether the proof would pass if the holdout showed no loss at all, and no noise."""
        difference, more = no_worse.difference_of(first), self._holdout_pairs(first)
        gains, z = difference.gains, NORMAL.inv_cdf(1 - first.plan.alpha)
        total = len(gains.values) + more
        variance = float(gains.values.var()) * len(gains.values) / total
        doubt = no_worse.provable_tolerance(total, variance, difference.step, z, 0.0)
        return more > 0 and doubt - gains.mean * len(gains.values) / total < difference.tolerance

    def _holdout_plan(self, first: Evidence) -> records.Plan:
        question = self._question(
            self.setup.holdout, self._holdout_pairs(first), self.verdicts[-1].ids
        )
        plan = self._with_terms(BOTH_PARTS.plan(question, self.rng))
        return plan.model_copy(update={"alpha": first.plan.alpha})

    def _question(self, seeds: list[str], pairs: int, going: list[str]) -> Question:
        whole, shorter = self.sides(going)
        retries = len(self.verdicts)
        return Question(whole.hash, shorter.hash, seeds, pairs, self.sizes, retries=retries)

    def _with_terms(self, plan: records.Plan) -> records.Plan:
        return plan.model_copy(update={"tolerance": self._tolerance(), "exposure": self._exposure})

    @property
    def _exposure(self) -> int:
        return 0 if self.noiseless else self.sizes.exposure


def _fallen(evidence: Evidence) -> list[str]:
    """A seed for each pair in which the goal or a critical dimension got worse."""
    objective = evidence.objective
    readers = [objective.value, *map(objective.reader, objective.critical)]
    pairs = [fitness.Pair(a.seed, 1.0, a.scores, b.scores) for a, b in evidence.measured]
    moves = (move for read in readers for move in fitness.charged_changes(pairs, read))
    return [pair.seed for pair, change in moves if change < 0]
