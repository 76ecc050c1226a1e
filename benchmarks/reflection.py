"""evolve beside GEPA, on proposals written from failures: `python -m benchmarks.reflection -h`."""

import argparse
import json
import math
import os
import random
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean, stdev
from types import SimpleNamespace
from typing import Any, NamedTuple

import evolve
from benchmarks.contenders import write_workspace
from benchmarks.faults import KINDS, START, Prompt, Task


class Outcome(NamedTuple):
    """What a user ships by default, and the best that was found. A peer proves nothing."""

    kept: Prompt
    best: Prompt
    confirmed: bool | None = None


def workspace_for(root: Path, task: Task, budget: int, **contract: Any) -> Path:
    """A tenth of the budget is set aside for proposals."""
    limits = {"rollouts": budget - budget // 10, "candidates": budget // 10}
    write_workspace(root, task, budget=limits, **contract)
    (root / "state/policies").mkdir()
    (root / "state/policies/prompt.yaml").write_text(json.dumps(START), encoding="utf-8")
    return root


def search(root: Path, task: Task, audit: Any = None) -> evolve.Result:
    rng = random.Random(f"{task.run} {task.spent}")

    def propose(brief: evolve.Brief) -> evolve.Mutation:
        failed = [failure.seed.id for failure in brief.failures] or task.search
        read = rng.sample(failed, min(3, len(failed)))
        section, text = task.propose(brief.champion.prompt, read)
        evidence = " ".join(read) * task.kind.names_cases
        return evolve.Mutation(
            surface="prompt", section=section, value=text, hypothesis="Maybe.", evidence=evidence
        )

    def rollout(policy: evolve.Policy, seed: evolve.Seed) -> dict[str, float]:
        return {task.goal: task.rollout(policy.prompt, seed.id)}

    return evolve.search(root, audit=audit or rollout, propose=propose, seed=task.run)


def with_evolve(task: Task, budget: int, runs: int = 1) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        root = workspace_for(Path(folder), task, budget)
        results = [search(root, task) for _ in range(runs)]
    if task.spent > budget * runs:
        raise RuntimeError(f"evolve spent {task.spent} of {budget * runs}")
    confirmed = any(result.verdict == "confirmed" for result in results)
    return Outcome(results[-1].champion.prompt, results[-1].best.prompt, confirmed)


def with_gepa(task: Task, budget: int, strategy: str, validation: int) -> Outcome:
    """The real package. It validates on the holdout and may overspend by one pass."""
    import gepa

    def evaluate(batch: list[str], candidate: dict[str, str], capture_traces: bool = False) -> Any:
        scores = [task.rollout(json.loads(candidate["prompt"]), case) for case in batch]
        return gepa.EvaluationBatch(scores, scores, list(batch) if capture_traces else None)

    def failures(_: object, batch: Any, __: object) -> dict[str, list[dict[str, str]]]:
        scored = zip(batch.trajectories, batch.scores, strict=True)
        return {"prompt": [{"case": case} for case, score in scored if score < 1]}

    def mended(old: dict[str, str], dataset: Any, _: object) -> dict[str, str]:
        """One rewrite for the minibatch's failures, or a rule for each."""
        parent, failed = json.loads(old["prompt"]), [row["case"] for row in dataset["prompt"]]
        groups = [failed] if task.kind.rewrites and failed else [[case] for case in failed]
        return {"prompt": json.dumps(parent | dict(task.propose(parent, each) for each in groups))}

    result = gepa.optimize(
        seed_candidate={"prompt": json.dumps(START)},
        trainset=task.search,
        valset=task.holdout[:validation],
        adapter=SimpleNamespace(
            evaluate=evaluate, propose_new_texts=None, make_reflective_dataset=failures
        ),
        custom_candidate_proposer=mended,
        candidate_selection_strategy=strategy,
        stop_callbacks=lambda _: task.spent >= budget,
        logger=SimpleNamespace(log=lambda message: None),
        seed=task.run,
    )
    best = json.loads(result.best_candidate["prompt"])
    return Outcome(best, best)


def take_all(task: Task, budget: int) -> Outcome:
    """Goes through the cases, and adds a rule for each failure, untested."""
    prompt = dict(START)
    for case in task.search[: budget // 2]:
        if task.rollout(prompt, case) < 1:
            prompt.update([task.propose(prompt, [case])])
    return Outcome(prompt, prompt)


RULES = {
    "evolve": with_evolve,
    "gepa": partial(with_gepa, strategy="pareto", validation=160),
    "gepa-best": partial(with_gepa, strategy="current_best", validation=160),
    "gepa-small": partial(with_gepa, strategy="current_best", validation=50),
    "take-all": take_all,
    "evolve-ten-times": partial(with_evolve, runs=10),
}


def play(name: str, rule: str, budget: int, run: int) -> tuple[float, ...]:
    task = Task(KINDS[name], run)
    kept, best, confirmed = RULES[rule](task, budget)
    gain = task.gain(kept)
    return gain, task.gain(best), len(kept), kept != START, gain < -0.01, bool(confirmed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--tasks", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--only", nargs="+", choices=RULES, default=list(RULES)[:-1])
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    print("| Simulated task | Rule | Kept | Best | Sections | Changed | Worse | Confirmed |")
    print("|---" * 8 + "|")
    with ProcessPoolExecutor(options.jobs) as pool:
        for name in options.tasks:
            for rule in options.only:
                runs = pool.map(partial(play, name, rule, options.budget), range(options.runs))
                kept, best, sections, *shares = zip(*runs, strict=True)
                cells = [
                    f"{100 * fmean(gains):.1f} ± {100 * stdev(gains) / math.sqrt(len(gains)):.1f}"
                    for gains in (kept, best)
                ]
                cells += [f"{fmean(sections):.1f}", *(f"{fmean(each):.0%}" for each in shares)]
                print(f"| {name} | {rule} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
