"""Is B better than A, worse, or the same within a tolerance? The rule of `compare`. No I/O."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from evolve.common.protocol import Gap
from evolve.events.records import AnyCause, Decision, Look, Plan
from evolve.proof import fitness
from evolve.proof.boundary import GRID, NORMAL, SHARE_OF_ALPHA, crossing_chance
from evolve.proof.difference import MATCHING_REPEATS, NEARLY_MATCHING_REPEATS, Difference
from evolve.proof.gate import Concern, Evidence, Gate
from evolve.proof.plans import LARGEST_REPLICATE, even_draws
from evolve.proof.rules import Question, Sequential

Answer = Literal["better", "worse", "equivalent", "inconclusive"]
_ANSWERS: dict[AnyCause, Answer] = {
    "gain": "better",
    "loss": "worse",
    "critical": "worse",
    "failing": "worse",
    "label": "worse",
    "equivalent": "equivalent",
}
# The bar falls as (pairs / horizon) ** -TILT, which is near Pocock's flat one and so ends soon.
TILT = 0.12
FIRST_LOOK, LOOK_GROWTH, FEWEST_BETWEEN_LOOKS = 12, 1.2, 4
# The goal has half of alpha in each tail. The critical dimensions share this much of such a half.
CRITICAL_SHARE = 0.6
FAILING_Z = 3.3
# These gaps are the provider's doing, or the judge's, and never a side's own.
BLAMELESS = (Gap.CREDENTIALS, Gap.RATE_LIMIT, Gap.QUOTA, Gap.CACHED, Gap.JUDGE_UNPARSEABLE)


def answer_of(decision: Decision) -> Answer:
    return _ANSWERS.get(decision.cause, "inconclusive")


class TwoSided(Sequential):
    """A two-sided sequential test.

    The plan's `alpha` is for one tail, and `keep` is the z either way.
    """

    def plan(self, question: Question, rng: random.Random) -> Plan:
        return super().plan(question, rng).model_copy(update={"alpha": question.alpha / 2})

    def cut_short(self, evidence: Evidence, reason: str) -> Decision:
        return self._closing(evidence, _difference(evidence))

    def _design(self, question: Question, rng: random.Random) -> dict[str, Any]:
        counts = _counts(len(question.seeds), question.pairs)
        shape = tuple((count / question.pairs) ** -TILT for count in counts)
        height = _height(counts, (), shape, question.alpha / 2)
        bars = [round(height * each, 3) for each in shape]
        return {
            "seeds": even_draws(question.seeds, question.pairs, rng),
            "weights": [1.0] * question.pairs,
            "looks": [Look(pairs=n, keep=z, quit=-z) for n, z in zip(counts, bars, strict=True)],
        }

    def _at_look(self, evidence: Evidence, look: Look) -> Decision | None:
        difference = _difference(evidence)
        if look == evidence.plan.looks[-1] or difference.surely_repeats:
            return self._closing(evidence, difference)
        return _Reading(evidence, difference, self.gate, look.keep or math.inf, False).decision()

    def _closing(self, evidence: Evidence, difference: Difference) -> Decision:
        """The last look, which spends all the alpha that earlier looks have left."""
        plan, count = evidence.plan, max(len(evidence.measured), 1)
        count = min(count, len(set(plan.seeds))) if difference.repeats else count
        earlier = [look for look in plan.looks if look.pairs < count]
        counts = (*(look.pairs for look in earlier), count)
        bar = _height(counts, tuple(look.keep or math.inf for look in earlier), (1.0,), plan.alpha)
        reading = _Reading(evidence, difference, self.gate, bar, True)
        return reading.decision() or reading.unclear()


def safety_concerns(evidence: Evidence, difference: Difference, gate: Gate) -> Iterator[Concern]:
    """The gate's concerns.

    Where scores repeat, a seed counts once and one new failure is enough.
    """
    if difference.repeats:
        for name in evidence.objective.critical:
            if (harms := difference.harms(name)).sum() > 0:
                yield Concern("critical", _harm_in_words(name, harms, "seeds"))
        plan = evidence.plan.model_copy(update={"exposure": 0})
        evidence = replace(evidence, plan=plan, measured=difference.distinct)
    yield from gate.concerns(evidence)


class _Reading:
    """What the pairs say at one look, where a z of `bar` is clear."""

    def __init__(
        self, evidence: Evidence, difference: Difference, gate: Gate, bar: float, last: bool
    ) -> None:
        self._evidence, self._difference, self._gate = evidence, difference, gate
        self._bar, self._last = bar, last
        self._estimate = difference.estimate(bar)

    def decision(self) -> Decision | None:
        if stop := self._harm() or self._gaps():
            return stop
        if not (shown := self._shown()):
            return None
        count, seeds = len(self._evidence.measured), len(set(self._evidence.plan.seeds))
        blind = not self._last and count < min(seeds, LARGEST_REPLICATE)
        if shown[0] != "loss" and (blind or self._concern()):
            return None
        return self._decided(shown[0], f"{shown[1]}.")

    def unclear(self) -> Decision:
        if (shown := self._shown()) and (concern := self._concern()):
            return self._decided("unclear", f"{shown[1]}, but with B {concern.words}.")
        within = f"that they are within {self._tolerance} of each other"
        repeats = "A repeat gives the same score, and the cases"
        few = repeats if self._difference.repeats else "These tries"
        differ = "that A and B differ"
        return self._decided("unclear", f"{few} are too few to show {differ}, or {within}.")

    @property
    def _tolerance(self) -> str:
        return self._evidence.objective.amount_in_words(self._difference.tolerance)

    def _shown(self) -> tuple[AnyCause, str] | None:
        found, tolerance = self._estimate, self._difference.tolerance
        if not found or found.low is None or found.high is None:
            return None
        if -tolerance < found.low and found.high < tolerance:
            return "equivalent", f"B scores within {self._tolerance} of A, either way"
        # A clear difference that looks smaller than the tolerance may yet prove to be so.
        if (found.low > 0 or found.high < 0) and (self._last or abs(found.gain) >= tolerance):
            way = "better" if found.gain > 0 else "worse"
            words = f"B scores {way} than A, by more than luck explains"
            return "gain" if found.gain > 0 else "loss", words
        return None

    def _concern(self) -> Concern | None:
        return next(safety_concerns(self._evidence, self._difference, self._gate), None)

    def _harm(self) -> Decision | None:
        critical, repeats = self._evidence.objective.critical, self._difference.repeats
        for name in critical:
            harms = self._difference.harms(name)
            chance = NORMAL.cdf(-self._bar) * CRITICAL_SHARE / len(critical)
            bar = -NORMAL.inv_cdf(max(chance, 1e-12))
            # Harm that comes back every time, and that no seed offsets, needs no such allowance.
            if self._last and repeats and not (harms < 0).any():
                bar = NORMAL.inv_cdf(1 - self._evidence.plan.alpha / len(critical))
            if fitness.z_score(harms) >= bar:
                words = _harm_in_words(name, harms, "cases" if repeats else "tries")
                return self._decided("critical", f"With B {words}.")
        return None

    def _gaps(self) -> Decision | None:
        measured, scored = self._evidence.measured, self._difference.scored
        own = np.zeros(scored.shape)
        for pair, side in np.argwhere(~scored):
            own[pair, side] = measured[pair][side].gap not in BLAMELESS
        if fitness.z_score(own[:, 1] - own[:, 0]) >= FAILING_Z:
            a, b = own.sum(0)
            reason = f"B gave no score in {b:.0f} of {len(own)} tries, and A in {a:.0f}."
            return self._decided("failing", reason)
        whole = int(scored.all(axis=1).sum())
        hopeless = len(measured) >= LARGEST_REPLICATE and whole < len(measured) / 3
        if hopeless or (self._last and whole < max(len(measured) * 2 / 3, 1)):
            reason = f"Only {whole} of {len(measured)} tries had scores on both sides."
            return self._decided("incomplete", reason)
        return None

    def _decided(self, cause: AnyCause, reason: str) -> Decision:
        return Decision(
            keep=False,
            cause=cause,
            reason=reason,
            pairs=len(self._evidence.measured),
            estimate=self._estimate,
            z=fitness.z_score(self._difference.moves.values),
            needed=self._bar,
        )


def _difference(evidence: Evidence) -> Difference:
    return Difference(evidence.measured, evidence.objective, evidence.plan.tolerance)


def _harm_in_words(name: str, harms: fitness.Floats, units: str) -> str:
    return f"the safety check {name} got worse in {(harms > 0).sum()} of {len(harms)} {units}"


def _counts(seeds: int, horizon: int) -> tuple[int, ...]:
    """Looks thin out as pairs add up. Three are where an audit with no noise can end."""
    counts = [FIRST_LOOK]
    while counts[-1] < horizon:
        counts.append(max(counts[-1] + FEWEST_BETWEEN_LOOKS, round(counts[-1] * LOOK_GROWTH)))
    ends = (seeds + repeats // 2 for repeats in (0, MATCHING_REPEATS, NEARLY_MATCHING_REPEATS))
    return (*sorted({n for n in (*counts, *ends) if FIRST_LOOK <= n < horizon}), horizon)


@lru_cache(maxsize=1024)
def _height(
    counts: Sequence[int], fixed: Sequence[float], shape: Sequence[float], alpha: float
) -> float:
    """The multiple of `shape`, after the `fixed` bars, that luck crosses `alpha` of the time."""
    from scipy.optimize import brentq

    def excess(height: float) -> float:
        bars = [*fixed, *(height * each for each in shape)]
        return crossing_chance(counts, bars, [-bar for bar in bars]) - alpha * SHARE_OF_ALPHA

    low = NORMAL.inv_cdf(1 - alpha)
    root = low if excess(low) <= 0 else low + 3 if excess(low + 3) > 0 else None
    return GRID * math.ceil((root or brentq(excess, low, low + 3, xtol=1e-6)) / GRID)


TWO_SIDED = TwoSided("compare", "a sequential test both ways, with the seed as its unit")
