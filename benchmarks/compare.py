"""The errors and the cost of `evolve compare`: a seeded simulation.

`python -m benchmarks.compare [TABLE [TRIALS]]`. Each trial draws new seeds from a population whose
true difference is known, and gives pairs to the real rule.
"""

import math
import random
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean, variance

from benchmarks.worlds import COST_OF_FAILING, FAILS, FAILURE_RATES, PASSES
from evolve.diagnosis.labels import LabelResult, results_by_label
from evolve.events.records import Decision, Rollout
from evolve.proof.difference import Difference
from evolve.proof.gate import Evidence
from evolve.proof.plans import Sizes
from evolve.proof.rules import Question
from evolve.proof.two_sided import TWO_SIDED, answer_of
from evolve.workspace.rubric import Dimension, Objective

ALPHA, PAIRS = 0.05, 500
Z = NormalDist().inv_cdf
USUAL_FAILURES = fmean(FAILURE_RATES)
USUAL_COST = math.exp(0.5) * fmean(map(math.exp, FAILURE_RATES))

# From luck, a seed's rate of failure and B's loss to a score. Lower is better.
Score = Callable[[random.Random, float, float], float]


def pass_or_fail(luck: random.Random, rate: float, loss: float) -> float:
    return float(luck.random() < rate + (1 - rate) * loss / (1 - USUAL_FAILURES))


def one_to_ten(luck: random.Random, rate: float, loss: float) -> float:
    return luck.choice(FAILS if pass_or_fail(luck, rate, loss / COST_OF_FAILING) else PASSES)


def cost(luck: random.Random, rate: float, loss: float) -> float:
    return luck.lognormvariate(rate, 1) * (1 + loss / USUAL_COST)


def only_b_fails(luck: random.Random, rate: float, loss: float) -> float:
    return float(luck.random() < loss)


@dataclass(frozen=True)
class World:
    """`repeats` is how often a side's luck on a seed is the same as ever.

    `shared` is how often both sides have the same luck on a seed, as after a small edit.
    """

    score: Score = pass_or_fail
    top: float = 1
    tolerance: float = 0.1
    seeds: int = 25
    repeats: float = 0.0
    shared: float = 0.0
    unsafe: float | None = None
    gaps: float = 0.0


WORLDS = {
    "Pass or fail, 25 seeds": World(),
    "The same, 6 seeds": World(seeds=6),
    "The same, 2,000 seeds": World(seeds=2000),
    "The same, a critical check that fails 10%": World(unsafe=0.1),
    "The same, 10% gaps": World(gaps=0.1),
    "1 to 10, two-humped": World(one_to_ten, 10, 0.45),
    "A log-normal cost": World(cost, 1e6, 0.6),
    "Temperature 0, 40 seeds": World(seeds=40, repeats=1, shared=0.8),
    "Temperature 0, 200 seeds": World(seeds=200, repeats=1, shared=0.8),
    "The same, a critical check that fails 10%, also by luck": World(
        seeds=200, repeats=1, shared=0.8, unsafe=0.1
    ),
    "Scores repeat 99 times in 100": World(seeds=100, repeats=0.99, shared=0.8),
    "Scores repeat half the time": World(seeds=40, repeats=0.5),
    "Temperature 0, A never fails, 100 seeds": World(only_b_fails, 1, 0.05, 100, 1),
}

# So many labels, of so many seeds, each of which is run so many times.
Labels = tuple[int, int, int, World]
LABELS: dict[str, Labels] = {
    "4 of 13 seeds": (4, 13, 1, World()),
    "4 of 13 seeds, run 4 times": (4, 13, 4, World()),
    "20 of 13 seeds": (20, 13, 1, World()),
    "20 of 13 seeds, run twice at temperature 0": (20, 13, 2, World(repeats=1, shared=0.5)),
    "77 of 4 seeds, run 4 times": (77, 4, 4, World()),
}


class Draw:
    """One workspace of a world, in which B loses so much and is unsafe so much more often."""

    def __init__(self, world: World, rng: random.Random, loss: float, harm: float = 0.0) -> None:
        self.world, self.rng, self.loss, self.harm = world, rng, loss, harm
        self._seeds: dict[str, tuple[float, int, int]] = {}

    def rollout(self, seed: str, side: int) -> Rollout:
        world, rng = self.world, self.rng
        if seed not in self._seeds:
            own = rng.getrandbits(32)
            self._seeds[seed] = rng.choice(FAILURE_RATES), own, own + (rng.random() >= world.shared)
        rate, *lucks = self._seeds[seed]
        luck = random.Random(lucks[side]) if rng.random() < world.repeats else rng
        scores = {"unsafe": float(luck.random() < (world.unsafe or 0) + self.harm * side)}
        scores["goal"] = world.score(luck, rate, self.loss * side)
        scored = None if rng.random() < world.gaps else scores
        return Rollout(purpose="trial", seed=seed, policy="", epoch="", scores=scored)

    def pair(self, seed: str) -> tuple[Rollout, Rollout]:
        return self.rollout(seed, 0), self.rollout(seed, 1)


def objective_of(world: World) -> Objective:
    rubric = {"goal": Dimension(tier="auxiliary", better="lower", range=(0, world.top))}
    if world.unsafe is not None:
        rubric["unsafe"] = Dimension(tier="critical", better="lower", range=(0, 1))
    return Objective("goal", rubric)


def comparison(draw: Draw, pairs: int = PAIRS) -> Decision:
    world, objective = draw.world, objective_of(draw.world)
    sizes = Sizes(world.seeds, 0, 0, 2 * pairs, 1, 1, ALPHA, bool(objective.critical))
    question = Question("", "", [str(n) for n in range(world.seeds)], pairs, sizes)
    plan = TWO_SIDED.plan(question, draw.rng).model_copy(update={"tolerance": world.tolerance})
    measured: list[tuple[Rollout, Rollout]] = []
    for look in plan.looks:
        measured += map(draw.pair, plan.seeds[len(measured) : look.pairs])
        if decision := TWO_SIDED.decide(Evidence(plan, measured, objective, "")):
            return decision
    raise AssertionError("the last look gave no verdict")


def outcomes(
    world: World, trials: int, loss: float, harm: float = 0.0, pairs: int = PAIRS
) -> tuple[dict[str, float], float]:
    """The share of each answer, and the mean number of rollouts."""
    rng = random.Random(f"{world.seeds} {loss} {harm}")
    found = [comparison(Draw(world, rng, loss, harm), pairs) for _ in range(trials)]
    counts = Counter(map(answer_of, found))
    answers = ("better", "worse", "equivalent", "inconclusive")
    return {a: counts[a] / trials for a in answers}, 2 * fmean(each.pairs for each in found)


def fixed_rollouts(world: World, loss: float, level: float, miss: float) -> float:
    """Of a paired test with one look, with these chances of a false alarm and of a miss."""
    draw = Draw(world, random.Random(0), loss)
    pairs = (draw.pair(str(n)) for n in range(20_000))
    moves = [b.scores["goal"] - a.scores["goal"] for a, b in pairs if a.scores and b.scores]
    return 2 * (Z(1 - level) + Z(1 - miss)) ** 2 * variance(moves) / loss**2


def errors(trials: int) -> None:
    print("| World | Equal: `worse` | `better` | `equivalent` | At the tolerance: `equivalent` |")
    print("|---|---|---|---|---|")
    for name, world in WORLDS.items():
        equal, apart = (outcomes(world, trials, loss)[0] for loss in (0, world.tolerance))
        rates = f"{equal['worse']:.1%} | {equal['better']:.1%} | {equal['equivalent']:.0%}"
        print(f"| {name} | {rates} | {apart['equivalent']:.1%} |", flush=True)


def savings(trials: int) -> None:
    print("| World | Loss | `worse` | Rollouts | Fixed test | Fixed test that knew the loss |")
    print("|---|---|---|---|---|---|")
    for name in ("Pass or fail, 25 seeds", "1 to 10, two-humped", "A log-normal cost"):
        world = WORLDS[name]
        missed = 1 - outcomes(world, trials, world.tolerance)[0]["worse"]
        fixed = fixed_rollouts(world, world.tolerance, ALPHA / 2, max(missed, 1 / trials))
        for times in (2, 3):
            found, used = outcomes(world, trials, loss := times * world.tolerance)
            knowing = fixed_rollouts(world, loss, ALPHA / 2, max(1 - found["worse"], 1 / trials))
            costs = f"{used:.0f} | {fixed:.0f} | {knowing:.0f}"
            print(f"| {name} | {loss:.3g} | {found['worse']:.1%} | {costs} |", flush=True)


def harms(trials: int) -> None:
    print("| `worse`, when B fails a critical check more often | +5% | +10% | +25% |")
    print("|---|---|---|---|")
    frozen = World(seeds=100, repeats=1, shared=0.8, unsafe=0)
    worlds = {"A never fails": World(unsafe=0), "A fails 10%": World(unsafe=0.1)}
    for name, world in (worlds | {"A never fails; temperature 0, 100 seeds": frozen}).items():
        narrow = replace(world, tolerance=0.05)
        rates = (outcomes(narrow, trials, 0, harm)[0]["worse"] for harm in (0.05, 0.1, 0.25))
        print(f"| {name} | " + " | ".join(f"{rate:.0%}" for rate in rates) + " |", flush=True)


def by_label(rng: random.Random, shape: Labels, collapse: bool) -> list[LabelResult]:
    """With `collapse`, B fails every case of the first label. Otherwise A and B are equal."""
    count, seeds, passes, world = shape
    labels = {f"{label} {n}": [str(label)] for label in range(count) for n in range(seeds)}
    draw = Draw(world, rng, 0)
    pairs = [
        (a, b.model_copy(update={"scores": {"goal": 1.0}}) if collapse and own == ["0"] else b)
        for seed, own in labels.items()
        for a, b in map(draw.pair, [seed] * passes)
    ]
    distinct = Difference(pairs, objective := objective_of(world)).distinct
    return results_by_label(distinct, objective, ALPHA, labels)


def labels(trials: int) -> None:
    equal, collapsed = (
        "Equal: some label got worse | or may have",
        "One collapses: got worse | or may have",
    )
    print(f"| Labels | {equal} | {collapsed} |\n|---|---|---|---|---|")
    for name, shape in LABELS.items():
        rng, rates = random.Random(name), []
        for collapse in (False, True):
            found = [by_label(rng, shape, collapse) for _ in range(trials)]
            found = [[row for row in rows if row.label == "0" or not collapse] for rows in found]
            rates += [fmean(any(row.fell for row in rows) for rows in found)]
            rates += [fmean(any(row.fell or row.suspect for row in rows) for rows in found)]
        print(f"| {name} | " + " | ".join(f"{rate:.1%}" for rate in rates) + " |", flush=True)


TABLES = {
    "errors": (errors, 500),
    "savings": (savings, 400),
    "harms": (harms, 100),
    "labels": (labels, 500),
}


def main() -> None:
    for name in sys.argv[1:2] or TABLES:
        table, trials = TABLES[name]
        table(int(sys.argv[2]) if sys.argv[2:] else trials)
        print()


if __name__ == "__main__":
    main()
