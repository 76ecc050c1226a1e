"""Does tuning for macro-F1 raise it, and are its verdicts true?

    python -m benchmarks.metrics RUNS [gain] [futile] [coverage]

The classifier is simulated: it calls a case fraud if a noisy sign of that is over its threshold.
Each rule moves the threshold. Even runs repeat their answers, and odd ones draw anew in each call.
"""

import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import NormalDist, fmean
from typing import Any

import evolve
from evolve.commands.optimize import Optimized

ROWS, RARE_SHARE, ROLLOUTS = 2_000, 0.05, 3_000
# How far the sign of fraud stands out, and where the first prompt's threshold is.
SIGNAL, THRESHOLD = 2.0, 2.9
RULES = {
    "Flag odd amounts.": -0.4,
    "Flag new payees.": -0.4,
    "Flag any doubt.": -0.3,
    "Trust old customers.": 0.4,
    "Be polite.": 0.0,
    "Be brief.": 0.0,
}
BASE = "Say whether the payment is fraud or ok."


def threshold(prompt: str) -> float:
    return THRESHOLD + sum(shift for rule, shift in RULES.items() if rule in prompt)


def true_macro_f1(prompt: str) -> float:
    above = 1 - NormalDist().cdf(threshold(prompt)), 1 - NormalDist(SIGNAL).cdf(threshold(prompt))
    alarms, hits = (1 - RARE_SHARE) * above[0], RARE_SHARE * above[1]
    errors, cleared = alarms + RARE_SHARE - hits, 1 - RARE_SHARE - alarms
    return fmean(2 * right / (2 * right + errors) for right in (hits, cleared))


def cases(run: int, rows: int = ROWS) -> list[dict[str, str]]:
    rng = random.Random(run)
    texts = (
        " ".join("".join(rng.choices("bdglmnrstaeiou", k=5)) for _ in range(5)) for _ in range(rows)
    )
    return [
        {"text": t, "label": "fraud" if n < RARE_SHARE * rows else "ok"}
        for n, t in enumerate(texts)
    ]


class Classifier:
    """If it is `futile`, a prompt changes which cases it gets wrong, and not how many."""

    def __init__(self, run: int, futile: bool = False) -> None:
        self._run, self._futile, self._rng = run, futile, random.Random(run)

    def __call__(self, prompt: str, case: dict[str, str]) -> str:
        own = random.Random(f"{self._run} {case['text']}")
        luck = self._rng if self._run % 2 else random.Random(f"{case['text']} {prompt}")
        sign = SIGNAL * (case["label"] == "fraud") + own.gauss(0, 0.96) + luck.gauss(0, 0.28)
        return "fraud" if sign > (SIGNAL if self._futile else threshold(prompt)) else "ok"


def tuned(
    run: int,
    metric: Any,
    folder: str,
    futile: bool = False,
    rows: int = ROWS,
    rollouts: int = ROLLOUTS,
) -> Optimized[str]:
    model = Classifier(run, futile)
    return evolve.optimize(
        BASE, cases(run, rows), model, list(RULES), rollouts, metric=metric, seed=run, folder=folder
    )


def gain(runs: int) -> Iterator[str]:
    for metric in ("accuracy", "macro-f1"):
        with tempfile.TemporaryDirectory() as folder:
            found = [tuned(run, metric, folder).prompt for run in range(runs)]
        start, end = true_macro_f1(BASE), fmean(map(true_macro_f1, found))
        changed = fmean(prompt != BASE for prompt in found)
        yield f"tuned for {metric}: true macro-F1 {start:.3f} to {end:.3f}, changed {changed:.0%}"


def futile(runs: int) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        found = [tuned(run, "macro-f1", folder, True, 600, 600).verdict for run in range(runs)]
    yield f"with no true gain: confirmed {found.count('confirmed') / runs:.1%}"


def coverage(runs: int) -> Iterator[str]:
    better = f"{BASE}\n\nFlag odd amounts.\n\nFlag new payees."
    truth, covered = true_macro_f1(better) - true_macro_f1(BASE), []
    for run in range(runs):
        with tempfile.TemporaryDirectory() as folder:
            told = _compared(run, better, Path(folder))
        covered.append(told["low"] <= truth <= told["high"])
    yield f"compare's interval covers the true gain of {truth:.3f}: {fmean(covered):.1%}"


def _compared(run: int, prompt: str, folder: Path) -> dict[str, Any]:
    root, model = tuned(run, "macro-f1", str(folder), True, 1_000, 150).workspace, Classifier(run)
    (program := root / "program.md").write_text(
        program.read_text().replace("rollouts: 150", "rollouts: 1000")
    )
    for name, text in (("a.txt", BASE), ("b.txt", prompt)):
        (folder / name).write_text(text)

    def audit(policy: evolve.Policy, seed: evolve.Seed) -> dict[str, Any]:
        case = {"text": seed.text, "label": seed.metadata["expected"]}
        answer = model("\n".join(policy.prompt.values()), case)
        return {"scores": {"score": answer == case["label"]}, "answer": answer}

    return evolve.compare(root, folder / "a.txt", folder / "b.txt", audit=audit, approve=True)


if __name__ == "__main__":
    for table in (gain, futile, coverage):
        if table.__name__ in sys.argv[2:] or not sys.argv[2:]:
            for line in table(int(sys.argv[1])):
                print(line, flush=True)
