"""Does a rule land in the prompt that it helps? `python -m benchmarks.pipeline RUNS`.

Both steps are simulated. Each rule helps in one prompt, and harms as much in the other. Even runs
repeat their scores, and odd ones draw anew in each call.
"""

import random
import sys
import tempfile
from statistics import fmean

import evolve

PROMPTS = {"find": "Find the passage.", "answer": "Answer from the passage."}
HOMES = {"List every candidate.": "find", "Give one short answer.": "answer"}
IDLE = ("Be polite.", "Take your time.")
START, EFFECT, CASES = 0.65, 0.2, 300


def tuned(run: int, folder: str) -> dict[str, str]:
    rng = random.Random(run)

    def evaluate(prompts: dict[str, str], case: dict[str, int]) -> tuple[bool, dict[str, str]]:
        luck = rng if run % 2 else random.Random(f"{run} {case}")
        failed = {}
        for step, prompt in prompts.items():
            effects = (
                EFFECT if home == step else -EFFECT for r, home in HOMES.items() if r in prompt
            )
            if luck.random() > START + sum(effects):
                failed[step] = "It went wrong."
        return not failed, failed

    cases = [{"number": n} for n in range(CASES)]
    return evolve.optimize(
        PROMPTS, cases, evaluate, [*HOMES, *IDLE], seed=run, folder=folder
    ).prompt


def main(runs: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        found = [tuned(run, folder) for run in range(runs)]
    places = [
        ({s for s in own if rule in own[s]}, home) for own in found for rule, home in HOMES.items()
    ]
    print(f"only in the right prompt {fmean(steps == {home} for steps, home in places):.1%}")
    print(f"in the wrong prompt {fmean(bool(steps - {home}) for steps, home in places):.1%}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
