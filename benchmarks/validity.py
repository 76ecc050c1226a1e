"""How often a search's test passes a candidate that it should not: a seeded simulation.

`python -m benchmarks.validity [TRIALS]`. Each trial plans the test as a search would, and gives it
fresh pairs.
"""

import math
import random
import sys
from collections.abc import Callable
from functools import cache
from statistics import fmean

from benchmarks.worlds import FAILS, FAILURE_RATES, PASSES
from evolve.events.records import Plan, Rollout
from evolve.proof.final_test import FINAL
from evolve.proof.gate import Evidence
from evolve.proof.plans import Sizes, even_draws
from evolve.proof.rules import Question
from evolve.workspace.rubric import Dimension, Objective

ALPHA = 0.05
SEEDS = [str(n) for n in range(len(FAILURE_RATES))]
QUIET = [n for n, rate in enumerate(FAILURE_RATES) if rate <= 0.1]
LIVELY = [n for n, rate in enumerate(FAILURE_RATES) if 0.3 <= rate <= 0.8]
HORIZONS = (50, 100, 150)

Score = Callable[[random.Random, int, bool], float | None]


def two_humped(rng: random.Random, rate: float) -> float:
    return rng.choice(FAILS if rng.random() < rate else PASSES)


def trading(helped: list[int], hurt: list[int], help_each: float) -> Score:
    """Fewer failures on some seeds, and exactly as many more on others."""
    shift = dict.fromkeys(helped, -help_each) | dict.fromkeys(
        hurt, help_each * len(helped) / len(hurt)
    )
    return lambda rng, n, changed: two_humped(rng, FAILURE_RATES[n] + changed * shift.get(n, 0))


def hiding(rng: random.Random, n: int, changed: bool) -> float | None:
    score = two_humped(rng, FAILURE_RATES[n])
    return None if rng.random() < 0.03 + 0.3 * (changed and score >= 3) else score


NO_BETTER: dict[str, Score] = {
    "two-humped": lambda rng, n, _: two_humped(rng, FAILURE_RATES[n]),
    "pass/fail": lambda rng, n, _: float(rng.random() < FAILURE_RATES[n]),
    "pass/fail, rare failures": lambda rng, n, _: float(rng.random() < 0.04),
    "normal": lambda rng, n, _: rng.gauss(n, 1),
    "heavy-tailed (Pareto 1.5)": lambda rng, n, _: rng.paretovariate(1.5),
    "heavy-tailed (log-normal)": lambda rng, n, _: rng.lognormvariate(n / 25, 1.5),
    "helps lively seeds much, hurts quiet ones": trading(LIVELY, QUIET, 0.25),
    "helps lively seeds, ruins one quiet one": trading(LIVELY, QUIET[:1], 0.085),
    "hides failures as gaps": hiding,
}


def lucky_wording(flipping: float) -> Score:
    """At temperature 0: so many seeds go either way with the wording, the same way every time."""
    return lambda rng, n, changed: float(
        n % 100 < 100 * flipping and random.Random(f"{rng.wording} {n} {changed}").random() < 0.5
    )


def mixed_blessing(rng: "Draws", n: int, changed: bool) -> float:
    """Helps some seeds and hurts others. On all that there might be, it does nothing."""
    return rng.gauss(changed * random.Random(f"{rng.wording} {n}").gauss(0, 1), 1)


class Draws(random.Random):
    """`wording` is new in each trial, and fixes the luck that repeats within it."""

    wording = 0


@cache
def plan_for(seeds: int, pairs: int, guarded: bool, one_pass: bool) -> Plan:
    sizes = Sizes(seeds, seeds, seeds, 1000, audits=1, replicates=1, alpha=ALPHA, guarded=guarded)
    names = [str(n) for n in range(seeds)]
    question = Question("", "", names, pairs, sizes, on_holdout=True, one_pass=one_pass)
    return FINAL.plan(question, random.Random(0))


def one_test(
    rng: Draws, score: Score, harm: Score | None, seeds: int, one_pass: bool
) -> tuple[bool, bool]:
    """Whether it ends in a KEEP, and in `confirmed`. Lower scores are better."""
    scale = {"better": "lower", "range": (-math.inf, math.inf)}
    rubric = {"goal": Dimension.model_construct(tier="auxiliary", **scale)}
    rubric |= {"harm": Dimension.model_construct(tier="critical", **scale)} if harm else {}
    plan = plan_for(seeds, rng.choice(HORIZONS), bool(harm), one_pass)
    drawn, rng.wording = even_draws(range(seeds), len(plan.seeds), rng), rng.getrandbits(32)

    def rollout(n: int, changed: bool) -> Rollout:
        value = score(rng, n, changed)
        scores = {"goal": value} | ({"harm": harm(rng, n, changed)} if harm else {})
        scored = None if value is None else scores
        return Rollout(purpose="holdout", seed=str(n), policy="", epoch="", scores=scored)

    measured, objective = [], Objective("goal", rubric)
    for look in plan.looks:
        measured += [
            (rollout(n, False), rollout(n, True)) for n in drawn[len(measured) : look.pairs]
        ]
        if decision := FINAL.decide(evidence := Evidence(plan, measured, objective, "")):
            return decision.keep, decision.keep and FINAL.finding(evidence).verdict == "confirmed"
    raise AssertionError("the last look gave no verdict")


def rates(
    name: str,
    trials: int,
    score: Score,
    harm: Score | None = None,
    seeds: int = len(SEEDS),
    one_pass: bool = False,
) -> tuple[float, float]:
    """The shares of tests that keep, and that confirm."""
    rng = Draws(name)
    ends = [one_test(rng, score, harm, seeds, one_pass) for _ in range(trials)]
    return fmean(kept for kept, _ in ends), fmean(confirmed for _, confirmed in ends)


# Each has its score, its number of seeds, and whether the search has seen that scores repeat.
LUCK: dict[str, tuple[Score, int, bool]] = {
    "temperature 0, a tenth of 150 seeds waver": (lucky_wording(0.1), 150, True),
    "temperature 0, a third of 150 seeds waver": (lucky_wording(0.33), 150, True),
    "temperature 0, all 25 seeds waver": (lucky_wording(1), 25, True),
    "the same, taken for noise": (lucky_wording(1), 25, False),
    "helps these 25 seeds or not, by chance": (mixed_blessing, 25, False),
}


def helpful(rng: random.Random, n: int, changed: bool) -> float:
    return two_humped(rng, FAILURE_RATES[n] * (0.55 if changed else 1))


def failing(usual: float, extra: float) -> Score:
    return lambda rng, n, changed: float(rng.random() < usual + extra * changed)


def main() -> None:
    trials = int(sys.argv[1]) if sys.argv[1:] else 10_000
    print(f"| Simulated no-better candidate | Kept, of {trials:,} | Confirmed |\n|---|---|---|")
    cases = {name: (score, len(SEEDS), False) for name, score in NO_BETTER.items()} | LUCK
    for name, (score, seeds, one_pass) in cases.items():
        kept, confirmed = rates(name, trials, score, None, seeds, one_pass)
        print(f"| {name} | {kept:.1%} | {confirmed:.1%} |", flush=True)
    extras = (0.0, 0.05, 0.1, 0.15, 0.25)
    print("\nA helpful change, kept this often when it adds critical failures:\n")
    print("| Usual rate | " + " | ".join(f"+{extra:.0%}" for extra in extras) + " |")
    print("|---" * (1 + len(extras)) + "|")
    for usual in (0.0, 0.03, 0.2):
        kept = (rates("harm", trials // 10, helpful, failing(usual, more))[0] for more in extras)
        print(f"| {usual:.0%} | " + " | ".join(f"{rate:.0%}" for rate in kept) + " |", flush=True)


if __name__ == "__main__":
    main()
