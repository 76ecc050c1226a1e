"""evolve and its peers, each as a function from a world and a budget to the sections it keeps.

`gepa` and `gepa-best` run the real package. The other peers follow the named tool's accept rule.
"""

import json
import math
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean, stdev
from types import SimpleNamespace
from typing import Any

import evolve
from benchmarks.worlds import AUXILIARY, CRITICAL, GOAL, World

Outcome = tuple[list[str], str | None]


def write_workspace(root: Path, world: World, **contract: Any) -> Path:
    tiers = dict.fromkeys((GOAL, *AUXILIARY), "auxiliary") | dict.fromkeys(CRITICAL, "critical")
    scale = {"better": "lower", "range": [1, world.kind.top]}
    settings = {"goal": GOAL, "audit": {"kind": "python"}, "mutator": {"kind": "python"}} | contract
    files = {
        "program.md": f"---\n{json.dumps(settings)}\n---\nA simulated world.\n",
        "state/rubric.yaml": json.dumps({name: {"tier": t} | scale for name, t in tiers.items()}),
    }
    for name, seeds in (("search", world.search), ("holdout", world.holdout)):
        lines = (json.dumps({"id": seed, "text": f"Scenario {seed}"}) for seed in seeds)
        files[f"state/seeds/{name}/seeds.jsonl"] = "\n".join(lines)
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root


def search(root: Path, world: World, audit: Callable[..., Any] | None = None) -> evolve.Result:
    def propose(brief: evolve.Brief) -> evolve.Mutation:
        text = world.propose()
        section = f"rule_{world.proposals}"
        return evolve.Mutation(surface="prompt", section=section, value=text, hypothesis="Maybe.")

    def rollout(policy: evolve.Policy, seed: evolve.Seed) -> dict[str, float] | None:
        return world.rollout(policy.prompt.values(), seed.id)

    return evolve.search(root, audit=audit or rollout, propose=propose, seed=world.run)


def with_evolve(world: World, budget: int) -> Outcome:
    """Default settings. A tenth of the budget is set aside for proposals."""
    limits = {"rollouts": budget - budget // 10, "candidates": budget // 10}
    with tempfile.TemporaryDirectory() as folder:
        result = search(write_workspace(Path(folder), world, budget=limits), world)
    if world.spent > budget:
        raise RuntimeError(f"evolve spent {world.spent} of {budget}")
    return [str(mutation.value) for mutation in result.kept], result.verdict


def _audit(world: World, sections: list[str], repeats: int = 1) -> list[float | None]:
    rows = (world.rollout(sections, seed) for seed in world.search * repeats)
    return [row[GOAL] if row else None for row in rows]


def greedy(world: World, budget: int) -> Outcome:
    """autoresearch's rule: keep whatever beats the best single audit so far."""

    def mean(sections: list[str]) -> float:
        return fmean(score for score in _audit(world, sections) if score is not None)

    champion: list[str] = []
    best = mean(champion)
    while world.spent + len(world.search) < budget:
        candidate = [*champion, world.propose()]
        if (score := mean(candidate)) < best:
            champion, best = candidate, score
    return champion, None


def paired(world: World, budget: int, z: float, repeats: int, fresh: bool) -> Outcome:
    """Keep when the mean paired gain is over z standard errors."""
    champion: list[str] = []
    before = [] if fresh else _audit(world, champion, repeats)
    while world.spent + len(world.search) * repeats * (1 + fresh) < budget:
        candidate = [*champion, world.propose()]
        before = _audit(world, champion, repeats) if fresh else before
        after = _audit(world, candidate, repeats)
        gains = [old - new for old, new in zip(before, after, strict=True) if old and new]
        if fmean(gains) > z * stdev(gains) / math.sqrt(len(gains)):
            champion, before = candidate, after
    return champion, None


def with_gepa(world: World, budget: int, strategy: str) -> Outcome:
    """GEPA validates on the holdout and may overspend by one pass. Both favour it."""
    import gepa

    def evaluate(batch: list[str], candidate: dict[str, str], capture_traces: bool = False) -> Any:
        rows = [world.rollout(candidate["prompt"].splitlines(), seed) for seed in batch]
        scores = [(10 - row[GOAL]) / 9 if row else 0.0 for row in rows]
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
        custom_candidate_proposer=lambda old, *_: {"prompt": f"{old['prompt']}\n{world.propose()}"},
        candidate_selection_strategy=strategy,
        stop_callbacks=lambda _: world.spent >= budget,
        logger=SimpleNamespace(log=lambda message: None),
        seed=world.run,
    )
    return result.best_candidate["prompt"].splitlines()[1:], None


CONTENDERS: dict[str, Callable[[World, int], Outcome]] = {
    "evolve": with_evolve,
    "gepa": partial(with_gepa, strategy="pareto"),
    "gepa-best": partial(with_gepa, strategy="current_best"),
    "greedy": greedy,
    "one-se": partial(paired, z=1.0, repeats=1, fresh=False),
    "paired-k3": partial(paired, z=1.645, repeats=3, fresh=True),
}
