"""How many swapped labels a search's report finds: `python -m benchmarks.suspects -h`.

The model is simulated. It gives the true label nine times in ten, and otherwise any other.
"""

import argparse
import random
import tempfile
from pathlib import Path

import evolve
from evolve.report.render.data import as_data
from evolve.report.views.runs import report_of
from evolve.store.history import open_history
from evolve.workspace.loading import load_workspace

SWAPPED, RIGHT = 0.05, 0.9
# Name: cases, labels, whether a repeat gives the same answer, whether rules or examples are tried.
TASKS = {
    "rules": (300, 4, True, True),
    "rules, sampled": (300, 4, False, True),
    "rules, two labels": (300, 2, True, True),
    "examples": (400, 4, True, False),
    "examples, sampled": (400, 10, False, False),
    "rules, 1,000 cases": (1000, 4, True, True),
}


def counts(folder: Path, task: tuple[int, int, bool, bool], run: int, budget: int) -> list[int]:
    """Swapped tuning cases, suspects, and suspects that are swapped."""
    (size, kinds, repeats, rules), rng = task, random.Random(run)
    labels = [f"team{number}" for number in range(kinds)]
    truth = {f"Request {number}": labels[number % kinds] for number in range(size)}
    swapped = set(rng.sample(sorted(truth), round(SWAPPED * size)))

    def other(text: str, dice: random.Random) -> str:
        return dice.choice([label for label in labels if label != truth[text]])

    def evaluate(prompt: str, case: dict[str, str]) -> dict[str, object]:
        text = case["input"]
        dice = random.Random(f"{run} {prompt} {text}") if repeats else rng
        answer = truth[text] if dice.random() < RIGHT else other(text, dice)
        return {"score": float(answer == case["expected"]), "answer": answer}

    def propose(brief: evolve.Brief) -> str:
        failed = [failure.seed.id for failure in brief.failures[:1]]
        return f"Rule {rng.getrandbits(32)}, from {len(failed)} failures."

    cases = [{"input": t, "expected": other(t, rng) if t in swapped else truth[t]} for t in truth]
    mutator = propose if rules else None
    root = evolve.optimize("Route it.", cases, evaluate, mutator, budget, folder=folder).workspace
    history = open_history(root)
    suspects = as_data(report_of(history, history.last_search()))["suspects"]
    tuning = {seed.text for seed in load_workspace(root).seeds.search}
    return [len(swapped & tuning), len(suspects), sum(each["text"] in swapped for each in suspects)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--budget", type=int, default=1000)
    options = parser.parse_args()
    print(
        "| Simulated task | Swapped tuning cases | Of those, suspects | Of the suspects, swapped |"
    )
    print("|---" * 4 + "|")
    for name, task in TASKS.items():
        with tempfile.TemporaryDirectory() as folder:
            runs = [
                counts(Path(folder, str(n)), task, n, options.budget) for n in range(options.runs)
            ]
        swapped, suspects, both = map(sum, zip(*runs, strict=True))
        print(f"| {name} | {swapped} | {both / swapped:.0%} | {both / max(suspects, 1):.0%} |")


if __name__ == "__main__":
    main()
