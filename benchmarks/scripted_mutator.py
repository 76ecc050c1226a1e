"""What a run keeps when a scripted model writes rules, and idle examples are tried beside them.

python -m benchmarks.scripted_mutator [--runs N] [--tasks NAME...]

All is simulated. The real `llm` mutator talks to a loopback server, which answers each fault that
the request shows with its cure, and pads the list with rules that do nothing.
"""

import argparse
import itertools
import json
import os
import random
import re
import tempfile
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import evolve
from tests.support.chat_server import ChatRequest, ChatServer

START = "Sort the ticket."
LABELS = ("billing", "shipping", "account", "repair")
SIDES = {"examples": 100, "search": 150, "holdout": 150}
FAULTY_SHARE, PADDING = 0.6, 6


class Task(NamedTuple):
    """A faulty case has the first one to all of the `faults`, and shows only the first that is
    left. A rollout comes out the other way with the chance `noise`, and a share of the cases is
    `wavering`: they go either way with any change of wording.
    """

    faults: int
    noise: float = 0.0
    wavering: float = 0.0
    kinds: tuple[str, ...] = ("demos", "llm")
    wordy_rival: bool = False


TASKS = {
    "four-faults": Task(4),
    "four-faults-wavering": Task(4, wavering=0.1),
    "one-rule": Task(1),
    "one-rule-wavering": Task(1, wavering=0.1),
    "one-rule-noisy": Task(1, noise=0.1),
    "one-rule-listed": Task(1, noise=0.1, kinds=("demos", "queue")),
    "wordy-rival": Task(1, kinds=("llm",), wordy_rival=True),
    "wordy-rival-noisy": Task(1, noise=0.1, kinds=("llm",), wordy_rival=True),
}
WORDY = " Think it over with care, and then once more." * 40


def cure(fault: int) -> str:
    return f"Apply cure number {fault}."


def rule(section: str, text: str, evidence: str = "") -> dict[str, str]:
    change = {"surface": "prompt", "section": section, "value": text}
    return change | {"hypothesis": "It may help.", "evidence": evidence}


def reply(task: Task, numbers: "itertools.count[int]", request: ChatRequest) -> str:
    """It never tidies, so what is dropped was dropped by measurement."""
    told, rules = json.loads(request.last), []
    cases = [case for group in told.get("failures", ()) for case in group["cases"]]
    for fault in sorted(set(map(int, re.findall(r"Fault (\d)", json.dumps(cases))))):
        seeds = " ".join([c["seed"] for c in cases if f"Fault {fault}" in c["reasons"]][:3])
        rules += [rule(f"wordy_{fault}", cure(fault) + WORDY, seeds)] * task.wordy_rival
        rules.append(rule(f"cure_{fault}", cure(fault), seeds))
    for case in cases[: min(PADDING, told.get("count", 0) - len(rules))]:
        number = next(numbers)
        rules.append(rule(f"idle_{number}", f"Be careful in way {number}.", case["seed"]))
    return json.dumps({"mutations": rules})


def write_workspace(root: Path, task: Task, model: str, budget: int) -> None:
    queue = {"file": "queue.jsonl"} if "queue" in task.kinds else {}
    settings = {
        "goal": "right",
        "audit": {"kind": "python"},
        "models": {"mutator": model},
        "prices": {model: {"input": 0, "output": 0}},
        "mutator": {"kind": task.kinds, "surfaces": ["prompt"], **queue},
        "budget": {"rollouts": budget},
    }
    files = {
        "program.md": f"---\n{json.dumps(settings)}\n---\nSort more tickets rightly.\n",
        "queue.jsonl": json.dumps(rule("cure_1", cure(1))),
        "state/rubric.yaml": "right: {tier: auxiliary, better: higher, range: [0, 1]}",
        "state/policies/prompt.yaml": json.dumps({"task": START}),
    }
    for side, count in SIDES.items():
        cases = (
            {"id": f"{side}-{n}", "text": f"Ticket {n} of the {side}", "expected": LABELS[n % 4]}
            for n in range(count)
        )
        files[f"state/seeds/{side}/cases.jsonl"] = "\n".join(map(json.dumps, cases))
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")


def search(root: Path, task: Task, run: int, budget: int = 1000) -> evolve.Result:
    noise = random.Random(run)

    def audit(policy: evolve.Policy, seed: evolve.Seed) -> tuple[dict[str, float], str]:
        prompt, case = " ".join(policy.prompt.values()), random.Random(f"{run} {seed.id}")
        depth = case.randint(1, task.faults) * (case.random() < FAULTY_SHARE)
        left = [fault for fault in range(1, depth + 1) if cure(fault) not in prompt]
        right = not left
        if case.random() < task.wavering:
            right = random.Random(zlib.crc32(f"{prompt} {seed.id}".encode())).random() < 0.5
        right ^= noise.random() < task.noise
        return {"right": right}, "" if right else f"Fault {left[0]}." if left else "A slip."

    with ChatServer(partial(reply, task, itertools.count())) as server:
        write_workspace(root, task, f"scripted@{server.url}", budget)
        return evolve.search(root, audit=audit, seed=run, approve=True)


def play(task: Task, run: int) -> tuple[bool, int, int, bool, int]:
    with tempfile.TemporaryDirectory() as folder:
        result = search(Path(folder), task, run)
    prompt = "\n".join(result.champion.prompt.values())
    cured = sum(cure(fault) in prompt for fault in range(1, task.faults + 1))
    added = len(result.champion.prompt) - 1
    return cured == task.faults, added, added - cured, WORDY in prompt, result.spent.rollouts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    print("| Simulated task | All mended | Added | Most added | At most 3 idle | Wordy | Calls |")
    print("|---" * 7 + "|")
    with ProcessPoolExecutor(options.jobs) as pool:
        for name in options.tasks:
            runs = pool.map(partial(play, TASKS[name]), range(options.runs))
            mended, added, idle, wordy, calls = zip(*runs, strict=True)
            cells = [f"{fmean(mended):.0%}", f"{fmean(added):.1f}", str(max(added))]
            cells += [f"{fmean(n <= 3 for n in idle):.0%}", f"{fmean(wordy):.0%}"]
            print(f"| {name} | {' | '.join(cells)} | {fmean(calls):.0f} |", flush=True)


if __name__ == "__main__":
    main()
