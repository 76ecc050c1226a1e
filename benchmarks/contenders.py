"""evolve and its peers, each as a function from a world and a budget to the sections it keeps.

`gepa` and `gepa-best` run the real package. The other peers follow the named tool's accept rule.
"""

import json
import math
import random
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean, stdev
from types import SimpleNamespace
from typing import Any

import evolve
from benchmarks.faults import Task
from benchmarks.routing import Routing
from benchmarks.worlds import World

Problem = World | Routing
Outcome = tuple[list[str], str | None]


def write_workspace(root: Path, world: Problem | Task, **contract: Any) -> Path:
    settings = {
        "goal": world.goal,
        "audit": {"kind": "python"},
        "mutator": {"kind": "python"},
    } | contract
    files = {
        "program.md": f"---\n{json.dumps(settings)}\n---\nA simulated world.\n",
        "state/rubric.yaml": json.dumps(world.rubric),
    }
    for name, seeds in (("search", world.search), ("holdout", world.holdout)):
        lines = (json.dumps({"id": seed, "text": f"Scenario {seed}"}) for seed in seeds)
        files[f"state/seeds/{name}/seeds.jsonl"] = "\n".join(lines)
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root


def search(root: Path, world: Problem, audit: Callable[..., Any] | None = None) -> evolve.Result:
    def propose(brief: evolve.Brief) -> evolve.Mutation:
        text = world.propose(brief.champion.prompt.values())
        section = world.section(text)
        return evolve.Mutation(surface="prompt", section=section, value=text, hypothesis="Maybe.")

    def rollout(policy: evolve.Policy, seed: evolve.Seed) -> dict[str, float] | None:
        return world.rollout(policy.prompt.values(), seed.id)

    return evolve.search(root, audit=audit or rollout, propose=propose, seed=world.run)


def with_evolve(world: Problem, budget: int, keep: str) -> Outcome:
    """Default settings. A tenth of the budget is set aside for proposals."""
    limits = {"rollouts": budget - budget // 10, "candidates": budget // 10}
    with tempfile.TemporaryDirectory() as folder:
        root = write_workspace(Path(folder), world, budget=limits, promotion={"keep": keep})
        result = search(root, world)
    if world.spent > budget:
        raise RuntimeError(f"evolve spent {world.spent} of {budget}")
    return [str(mutation.value) for mutation in result.kept], result.verdict


def _audit(world: Problem, sections: list[str], repeats: int = 1) -> list[float | None]:
    rows = (world.rollout(sections, seed) for seed in world.search * repeats)
    return [row[world.goal] if row else None for row in rows]


def _mean(world: Problem, sections: list[str]) -> float:
    return fmean(score for score in _audit(world, sections) if score is not None)


def take_all(world: Problem, budget: int) -> Outcome:
    """Measures nothing, and applies as many proposals as evolve may ask for."""
    return [world.propose() for _ in range(budget // 10)], None


def random_sets(world: Problem, budget: int) -> Outcome:
    """DSPy's few-shot random search: one audit for each set of random size, and the best wins."""
    rng, (offered, _) = random.Random(world.run), take_all(world, budget)
    champion: list[str] = []
    best = _mean(world, champion)
    while world.spent + len(world.search) <= budget:
        chosen = set(rng.sample(offered, rng.randint(1, len(offered))))
        candidate = [text for text in offered if text in chosen]
        if (score := _mean(world, candidate)) < best:
            champion, best = candidate, score
    return champion, None


def greedy(world: Problem, budget: int) -> Outcome:
    """autoresearch's rule: keep whatever beats the best single audit so far."""
    champion: list[str] = []
    best = _mean(world, champion)
    while world.spent + len(world.search) < budget:
        candidate = [*champion, world.propose(champion)]
        if (score := _mean(world, candidate)) < best:
            champion, best = candidate, score
    return champion, None


def paired(world: Problem, budget: int, z: float, repeats: int, fresh: bool) -> Outcome:
    """Keep when the mean paired gain is over z standard errors."""
    champion: list[str] = []
    before = [] if fresh else _audit(world, champion, repeats)
    while world.spent + len(world.search) * repeats * (1 + fresh) < budget:
        candidate = [*champion, world.propose(champion)]
        before = _audit(world, champion, repeats) if fresh else before
        after = _audit(world, candidate, repeats)
        pairs = zip(before, after, strict=True)
        gains = [old - new for old, new in pairs if old is not None and new is not None]
        if fmean(gains) > z * stdev(gains) / math.sqrt(len(gains)):
            champion, before = candidate, after
    return champion, None


def with_gepa(world: Problem, budget: int, strategy: str) -> Outcome:
    """GEPA validates on the holdout and may overspend by one pass. Both favour it."""
    import gepa

    low, high = world.rubric[world.goal]["range"]

    def extended(old: dict[str, str], *_: object) -> dict[str, str]:
        return {"prompt": f"{old['prompt']}\n{world.propose(old['prompt'].splitlines())}"}

    def evaluate(batch: list[str], candidate: dict[str, str], capture_traces: bool = False) -> Any:
        rows = [world.rollout(candidate["prompt"].splitlines(), seed) for seed in batch]
        scores = [(high - row[world.goal]) / (high - low) if row else 0.0 for row in rows]
        return gepa.EvaluationBatch(scores, scores, scores if capture_traces else None)

    adapter = SimpleNamespace(
        evaluate=evaluate,
        propose_new_texts=None,
        make_reflective_dataset=lambda _, batch, names: {
            n: [{"scores": batch.scores}] for n in names
        },
    )
    result = gepa.optimize(
        seed_candidate={"prompt": "Start"},
        trainset=world.search,
        valset=world.holdout,
        adapter=adapter,
        custom_candidate_proposer=extended,
        candidate_selection_strategy=strategy,
        stop_callbacks=lambda _: world.spent >= budget,
        logger=SimpleNamespace(log=lambda message: None),
        seed=world.run,
    )
    return result.best_candidate["prompt"].splitlines()[1:], None


CONTENDERS: dict[str, Callable[[Problem, int], Outcome]] = {
    "evolve": partial(with_evolve, keep="sets"),
    "evolve-single": partial(with_evolve, keep="single"),
    "gepa": partial(with_gepa, strategy="pareto"),
    "gepa-best": partial(with_gepa, strategy="current_best"),
    "rand-sets": random_sets,
    "take-all": take_all,
    "greedy": greedy,
    "one-se": partial(paired, z=1.0, repeats=1, fresh=False),
    "paired-k3": partial(paired, z=1.645, repeats=3, fresh=True),
}
