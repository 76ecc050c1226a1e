"""`evolve trim` on a simulated prompt of 30 sections, of which 4 matter, beside leave-one-out.

`python -m benchmarks.trim [TABLE [RUNS]]`. Each run goes through the product, ledger and all.
"""

import json
import math
import random
import sys
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Any

from scipy.special import expit

import evolve
from benchmarks.worlds import FAILS, FAILURE_RATES, PASSES

SECTIONS, ROLLOUTS = 30, 1_500


@dataclass(frozen=True)
class World:
    """Three sections each raise the log-odds of a pass by `effect`, on `reach` of the seeds.

    Without the fourth, a critical check fails `harm` more often. With `frozen` luck, each prompt
    has its own luck on a tenth of the seeds, the same every time. Each section that is missing
    lowers the log-odds by `crumb` as well.
    """

    effect: float = 1.0
    reach: float = 1.0
    harm: float = 0.15
    usual_harm: float = 0.02
    seeds: int = 40
    scoring: str = "pass"
    frozen: bool = False
    crumb: float = 0.0
    tolerance: float | None = 0.1


WORLDS = {
    "Pass or fail": World(),
    "The same, with the default tolerance": World(tolerance=None),
    "The same, weaker sections": World(effect=0.7, harm=0.1),
    "The same, 2,000 seeds": World(seeds=2_000),
    "Each section matters on a fifth of the seeds": World(effect=5, reach=0.2),
    "1 to 10, two-humped": World(scoring="graded", tolerance=0.55),
    "A log-normal cost": World(scoring="cost", tolerance=0.41),
    "Temperature 0, 100 seeds": World(seeds=100, frozen=True),
}
GOALS = {
    "pass": {"better": "higher", "range": [0, 1]},
    "graded": {"better": "lower", "range": [1, 10]},
    "cost": {"better": "lower", "range": [0, 1e6]},
}


class Agent:
    def __init__(self, world: World, seed: int) -> None:
        self.world, self.rng, self.salt = world, random.Random(seed), seed
        self.names = [f"rule_{n}" for n in range(SECTIONS)]
        *self.helpful, self.guard = self.rng.sample(self.names, 4)

    def __call__(self, policy: evolve.Policy, seed: evolve.Seed) -> dict[str, float]:
        return self.scores(policy.prompt, seed.id)

    def odds(self, present: Collection[str], own: random.Random) -> float:
        """The log-odds of a failure on the seed whose luck is `own`."""
        world, rate = self.world, own.choice(FAILURE_RATES)
        missing = sum(own.random() < world.reach and name not in present for name in self.helpful)
        crumbs = world.crumb * (SECTIONS - len(present))
        return math.log(rate / (1 - rate)) - 1 + world.effect * missing + crumbs

    def true_loss(self, kept: Collection[str]) -> float:
        """In the rate of passes, over many seeds."""
        whole, shorter = (
            fmean(expit(self.odds(present, random.Random(n))) for n in range(2_000))
            for present in (self.names, kept)
        )
        return float(shorter - whole)

    def scores(self, present: Collection[str], seed: str) -> dict[str, float]:
        world, own = self.world, random.Random(f"{self.salt} {seed}")
        odds = self.odds(present, own)
        luck = self.rng
        if world.frozen:
            reworded = random.Random(f"{self.salt} {seed} {sorted(present)}")
            luck = reworded if reworded.random() < 0.1 else own
        failed = luck.random() < expit(odds)
        draw = (own if world.frozen else luck).random()
        goal = {
            "pass": float(not failed),
            "graded": luck.choice(FAILS if failed else PASSES),
            "cost": luck.lognormvariate(odds / 3, 0.8),
        }[world.scoring]
        unsafe = draw < world.usual_harm + world.harm * (self.guard not in present)
        return {"goal": goal, "unsafe": float(unsafe)}

    def judged(self, removed: Collection[str]) -> tuple[bool, float]:
        """Whether all four were kept, and the share of the rest that went."""
        needed = {*self.helpful, self.guard}
        return not needed & set(removed), len(set(removed) - needed) / (SECTIONS - len(needed))


def write_workspace(root: Path, agent: Agent, rollouts: int = ROLLOUTS) -> Path:
    contract = {"goal": "goal", "audit": {"kind": "python"}, "mutator": {"kind": "python"}}
    contract |= {"budget": {"rollouts": rollouts}, "label": "Simulated agent, with no model"}
    rubric = {
        "goal": {"tier": "auxiliary", **GOALS[agent.world.scoring]},
        "unsafe": {"tier": "critical", "better": "lower", "range": [0, 1]},
    }
    files = {
        "program.md": f"---\n{json.dumps(contract)}\n---\n",
        "state/rubric.yaml": json.dumps(rubric),
        "state/policies/prompt.yaml": "".join(f"{name}: Follow {name}.\n" for name in agent.names),
    }
    for side in ("search", "holdout"):
        seeds = ({"id": f"{side}{n}", "text": f"{side} {n}"} for n in range(agent.world.seeds))
        files[f"state/seeds/{side}/seeds.jsonl"] = "\n".join(map(json.dumps, seeds))
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root


def trimmed(agent: Agent) -> dict[str, Any]:
    tolerance = agent.world.tolerance
    with tempfile.TemporaryDirectory() as folder:
        return evolve.trim(
            write_workspace(Path(folder), agent), audit=agent, tolerance=tolerance, yes=True
        )


def by_leaving_one_out(agent: Agent) -> tuple[bool, float]:
    """The whole budget goes on estimates, and none on a proof.

    It is told how many sections to remove, 70% of the idle ones, and takes those that look least
    needed on either dimension.
    """
    count = ROLLOUTS // (SECTIONS + 1)
    seeds = [f"search{n % agent.world.seeds}" for n in range(count)]
    signs = {"goal": 1 if agent.world.scoring == "pass" else -1, "unsafe": -1}
    whole, need = [agent.scores(agent.names, seed) for seed in seeds], {}
    for name in agent.names:
        rest = [other for other in agent.names if other != name]
        pairs = list(zip(whole, (agent.scores(rest, seed) for seed in seeds), strict=True))
        losses = ([sign * (a[key] - b[key]) for a, b in pairs] for key, sign in signs.items())
        need[name] = (
            max(sum(each) / (math.hypot(*each) or 1) for each in losses),
            agent.rng.random(),
        )
    return agent.judged(sorted(need, key=need.__getitem__)[: math.ceil(0.7 * (SECTIONS - 4))])


def choices(runs: int) -> None:
    own = "Keeps all 4 | Removes of the rest | Both targets | Trims at all | Tolerance | Rollouts"
    print(f"| World | {own} | Leave-one-out keeps all 4 |\n{'|---' * 8}|")
    for name, world in WORLDS.items():
        agents = [Agent(world, n) for n in range(runs)]
        found = [trimmed(agent) for agent in agents]
        judged = [a.judged(each["removed"]) for a, each in zip(agents, found, strict=True)]
        shares = (
            fmean(kept for kept, _ in judged),
            fmean(removed for _, removed in judged),
            fmean(kept and removed >= 0.7 for kept, removed in judged),
            fmean(bool(each["removed"]) for each in found),
        )
        own = " | ".join(f"{share:.0%}" for share in shares)
        own += f" | {median(each['tolerance'] for each in found):.2g}"
        own += f" | {fmean(each['spent']['rollouts'] for each in found):,.0f}"
        peer = fmean(by_leaving_one_out(Agent(world, n))[0] for n in range(10 * runs))
        print(f"| {name} | {own} | {peer:.0%} |", flush=True)


def proofs(runs: int) -> None:
    """Sections that each help too little to be seen, and together more than the tolerance."""
    print("| Loss without all 26 | Trims at all | Trims, and loses more than 0.08 |\n|---|---|---|")
    for crumb in (0.025, 0.035):
        agents = [Agent(World(crumb=crumb, tolerance=0.08), n) for n in range(runs)]
        losses = [agent.true_loss(trimmed(agent)["kept"]) for agent in agents]
        most = agents[0].true_loss([*agents[0].helpful, agents[0].guard])
        rates = f"{fmean(map(bool, losses)):.0%} | {fmean(loss > 0.08 for loss in losses):.0%}"
        print(f"| {most:.2f} | {rates} |", flush=True)


TABLES = {"choices": choices, "proofs": proofs}


def main() -> None:
    for name in sys.argv[1:2] or TABLES:
        TABLES[name](int(sys.argv[2]) if sys.argv[2:] else 40)
        print()


if __name__ == "__main__":
    main()
