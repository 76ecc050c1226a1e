"""The forecast against simulated searches: `python -m benchmarks.forecast [RUNS]`.

One proposal of eight helps every seed by just the forecast gain, and the others do nothing.
"""

import json
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from evolve.commands.check import check_workspace
from tests.support.workspaces import Agent, idea, make_workspace, search

SD = 5.0
# Rollouts, search seeds and holdout seeds.
DESIGNS = ((400, 10, 10), (900, 25, 25), (3000, 100, 100))


def outcome(design: tuple[int, int, int], figure: str, run: int) -> tuple[float, bool, bool]:
    """The forecast gain, and whether a change of that size was kept and confirmed."""
    rollouts, searched, held = design
    with tempfile.TemporaryDirectory() as folder:
        root = make_workspace(folder, search=searched, holdout=held, budget={"rollouts": rollouts})
        noise = Path(folder, "noise.json")
        noise.write_text(json.dumps({"dimensions": {"errors": {"within_sd": SD}}}))
        gain = check_workspace(root, noise=noise)["forecast"][figure]

        def helped(agent, prompt, seed, scores):
            return scores | {
                "errors": scores["errors"] + int(seed.id[1:]) % 9 - gain * ("real" in prompt)
            }

        ideas = [idea("real" if n == run % 8 else f"idle{n}") for n in range(8)]
        result = search(root, *ideas, agent=Agent(SD, run, helped), seed=run)
    kept = "real" in result.champion.prompt
    return gain, kept, kept and result.verdict == "confirmed"


def main() -> None:
    runs = int(sys.argv[1]) if sys.argv[1:] else 100
    print(
        "| Rollouts | Seeds | Keepable gain, in SDs | Kept | Confirmable gain | Confirmed |\n"
        + "|---" * 6
        + "|"
    )
    for design in DESIGNS:
        cells = []
        for figure, column in (("keepable_gain", 1), ("confirmable_gain", 2)):
            found = [outcome(design, figure, run) for run in range(runs)]
            cells += [f"{found[0][0] / SD:.2f}", f"{fmean(row[column] for row in found):.0%}"]
        print(f"| {design[0]:,} | {design[1]} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
