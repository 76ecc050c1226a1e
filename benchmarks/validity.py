"""How often one confirmation keeps a candidate that it should not: a seeded simulation.

`python -m benchmarks.validity [TRIALS]`. Each trial learns about the seeds from the champion's
rollouts, plans its test as a search would, and gives fresh pairs to the real gate.
"""

import math
import random
import sys
from collections.abc import Callable
from functools import cache

from benchmarks.worlds import FAILS, FAILURE_RATES, PASSES
from evolve.events.records import Look, Plan, Rollout
from evolve.proof import gate
from evolve.proof.boundary import Prior, plan_looks
from evolve.proof.plans import FEWEST_PAIRS, weighted_draws
from evolve.proof.rules import SEQUENTIAL
from evolve.search.seed_stats import SeedStats
from evolve.workspace.rubric import Dimension, Objective

ALPHA = 0.05
SEEDS = [str(n) for n in range(len(FAILURE_RATES))]
QUIET = [n for n, rate in enumerate(FAILURE_RATES) if rate <= 0.1]
LIVELY = [n for n, rate in enumerate(FAILURE_RATES) if 0.3 <= rate <= 0.8]
# Horizon, hoped-for gain and the chance at which to give up: brief, usual and patient tests.
SHAPES = ((50, 0.35, 0.27), (110, 0.22, 0.27), (240, 0.2, 0.03))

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
    "helps lively seeds a little, hurts quiet ones": trading(LIVELY, QUIET, 0.06),
    "helps lively seeds much, hurts quiet ones": trading(LIVELY, QUIET, 0.25),
    "helps lively seeds, hurts two quiet ones": trading(LIVELY, QUIET[:2], 0.08),
    "helps lively seeds, ruins one quiet one": trading(LIVELY, QUIET[:1], 0.085),
    "hides failures as gaps": hiding,
}


@cache
def looks_for(least: int, shape: tuple[int, float, float]) -> list[Look]:
    horizon, gain, futility = shape
    return plan_looks(least, horizon, ALPHA, Prior(gain, gain / 2, futility))


def confirmation(rng: random.Random, score: Score, harm: Score | None = None) -> bool:
    """One test, from its plan to its verdict. Lower scores are better."""
    scale = {"better": "lower", "range": (-math.inf, math.inf)}
    rubric = {"goal": Dimension.model_construct(tier="auxiliary", **scale)}
    rubric |= {"harm": Dimension.model_construct(tier="critical", **scale)} if harm else {}
    known = SeedStats(SEEDS)
    for n in list(range(len(SEEDS))) * 6:
        if (value := score(rng, n, False)) is not None:
            known.observe(SEEDS[n], -value)
    least, shape = 36 if harm else max(FEWEST_PAIRS, len(SEEDS)), rng.choice(SHAPES)
    drawn, weights = weighted_draws(known.testing_chances(SEEDS), least, shape[0], 1, rng)
    seeds, looks = [SEEDS[n] for n in drawn], looks_for(least, shape)
    plan = Plan(
        rule=SEQUENTIAL.name,
        before="",
        after="",
        seeds=seeds,
        weights=weights,
        alpha=ALPHA,
        looks=looks,
    )

    def rollout(n: int, changed: bool) -> Rollout:
        value = score(rng, n, changed)
        scores = {"goal": value} | ({"harm": harm(rng, n, changed)} if harm else {})
        return Rollout(
            purpose="trial",
            seed=SEEDS[n],
            policy="",
            epoch="",
            scores=None if value is None else scores,
        )

    measured, objective = [], Objective("goal", rubric)
    for look in looks:
        measured += [
            (rollout(n, False), rollout(n, True)) for n in drawn[len(measured) : look.pairs]
        ]
        if decision := SEQUENTIAL.decide(gate.Evidence(plan, measured, objective, "")):
            return decision.keep
    raise AssertionError("the last look gave no verdict")


def keep_rate(name: str, trials: int, score: Score, harm: Score | None = None) -> float:
    rng = random.Random(name)
    return sum(confirmation(rng, score, harm) for _ in range(trials)) / trials


def helpful(rng: random.Random, n: int, changed: bool) -> float:
    return two_humped(rng, FAILURE_RATES[n] * (0.55 if changed else 1))


def failing(usual: float, extra: float) -> Score:
    return lambda rng, n, changed: float(rng.random() < usual + extra * changed)


def main() -> None:
    trials = int(sys.argv[1]) if sys.argv[1:] else 10_000
    print(f"| Simulated no-better candidate | Kept, of {trials:,} (alpha {ALPHA:.0%}) |\n|---|---|")
    for name, score in NO_BETTER.items():
        print(f"| {name} | {keep_rate(name, trials, score):.1%} |", flush=True)
    extras = (0.0, 0.05, 0.1, 0.15, 0.25)
    print("\nA helpful change, kept this often when it adds critical failures:\n")
    print("| Usual rate | " + " | ".join(f"+{extra:.0%}" for extra in extras) + " |")
    print("|---" * (1 + len(extras)) + "|")
    for usual in (0.0, 0.03, 0.2):
        rates = (
            keep_rate("harm", trials // 10, helpful, failing(usual, extra)) for extra in extras
        )
        print(f"| {usual:.0%} | " + " | ".join(f"{rate:.0%}" for rate in rates) + " |", flush=True)


if __name__ == "__main__":
    main()
