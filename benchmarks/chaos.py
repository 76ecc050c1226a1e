"""Paid runs in trouble: `python -m benchmarks.chaos [RUNS]`, or `... outage`.

The agent is simulated, and keeps its own bill. The processes, signals, refused writes and git are
real. Each run has a twin with no faults.
"""

import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.chaos_faults import WORST_USD, Night, draw_faults
from evolve.proof.verify import verify
from evolve.store.history import open_history, results, stored_rollouts
from tests.support.workspaces import idea, make_workspace, search

BUDGET, FAULTS_WITHIN = 400, 220
SET_UPS = {
    "workers, 1 at a time": {"workers": True, "concurrency": 1},
    "workers, 4 at a time": {"workers": True, "concurrency": 4},
    "4 batches of 24 at a time": {"batch": 24, "concurrency": 4},
    "workers, 16 at a time": {"workers": True, "concurrency": 16},
}


def broken_promises(night: Night) -> list[str]:
    (result,), history = results(night.root), open_history(night.root)
    run, spent, bill = history.runs[result["run"]], result["spent"], night.bill
    budget, stored = run.started.settings["budget"], list(stored_rollouts(night.root))
    planned = [(each.purpose, each.trial, each.slot) for each in stored if each.slot is not None]
    answered = sum(line.endswith("answered") for line in bill)
    voids = [row.event for row in history.arm_rows(run, "gate") if row.type == "void"]
    scored = sum(not each.gap for each in (*stored, *voids))
    promises = {
        "it never crashes": not any(halt.startswith("BUG") for halt in night.halts),
        "it verifies": not verify(night.root).mismatches,
        "it is within its rollouts": spent["rollouts"] <= budget["rollouts"],
        "it is within its dollars": spent["usd"] <= budget["usd"] + 1e-6,
        "the ledger shows no less than the bill": spent["rollouts"] >= len(bill),
        "nor fewer dollars": spent["usd"] + 1e-6 >= len(bill) * WORST_USD,
        "it shows more only by work under way": spent["rollouts"] - len(bill) <= spent["lost"],
        "an answer is missing only if it was under way": answered - scored <= spent["lost"],
        "no rollout counts twice": len(planned) == len(set(planned)),
        "the holdout has one look": len(run.holdout_looks) <= 1,
    }
    return [promise for promise, kept in promises.items() if not kept]


def play(seed: int, faulty: bool) -> Counter[str]:
    audit = SET_UPS["4 batches of 24 at a time" if seed % 20 == 4 else "workers, 4 at a time"]
    faults = draw_faults(random.Random(seed), FAULTS_WITHIN) if faulty else []
    with tempfile.TemporaryDirectory() as folder:
        night = Night(Path(folder).resolve(), seed, audit, faults, BUDGET)
        night.see_through()
        if broken := broken_promises(night):
            print(f"Run {seed}, with {night.faults}, broke: {broken}. {night.halts}", flush=True)
        (result,) = results(night.root)
        return Counter(fault for _, fault in night.faults[: night.struck.value]) + Counter(
            {
                "runs that broke a promise": bool(broken),
                "runs that kept the good change": "good" in result["champion"]["prompt"],
                "runs confirmed": result["verdict"] == "confirmed",
                "restarts": len(night.halts) - 1,
                "rollouts on the bill": len(night.bill),
                "rollouts in the ledger": result["spent"]["rollouts"],
                "rollouts under way at a stop": result["spent"]["lost"],
                "rollouts spent on outages": result["spent"]["void"],
            }
        )


def cost_of_an_outage(audit: dict, seed: int) -> int:
    """Rollouts that are charged and give no score, when all fail for ten minutes."""
    faults = [(random.Random(seed).randrange(30, FAULTS_WITHIN), "target down")]
    with tempfile.TemporaryDirectory() as folder:
        night = Night(Path(folder).resolve(), seed, audit, faults, 1000)
        night.outage_seconds = 600
        night.see_through()
        if night.halts != ["Finished."] or not night.struck.value or broken_promises(night):
            sys.exit(f"FAILED: {night.halts} {broken_promises(night)}")
        (result,) = results(night.root)
        return result["spent"]["void"] + sum(result["gaps"].values())


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:  # loads the libraries once, for all the forks
        search(make_workspace(folder), idea("good"))
    if sys.argv[1:] == ["outage"]:
        for name, audit in SET_UPS.items():
            costs = [cost_of_an_outage(audit, seed) for seed in range(4)]
            print(f"{name}: {min(costs)} to {max(costs)} of 1,000 rollouts (simulated)", flush=True)
        return
    runs = range(int(sys.argv[1]) if sys.argv[1:] else 100)
    troubled, calm = (sum((play(seed, f) for seed in runs), Counter()) for f in (True, False))
    print(f"| Of {len(runs)} simulated runs | With faults | With none |\n|---|---|---|")
    for name in sorted({*troubled, *calm, "runs that broke a promise"}):
        print(f"| {name} | {troubled[name]:,} | {calm[name]:,} |")
    sys.exit(bool((troubled + calm)["runs that broke a promise"]))


if __name__ == "__main__":
    main()
