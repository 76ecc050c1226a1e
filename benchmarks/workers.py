"""What workers cost, and how busy they keep their slots. The agent is simulated, and only sleeps.

    python -m benchmarks.workers [cost] [local] [ray]

`ray` starts a head and two nodes on loopback.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks.contenders import write_workspace
from benchmarks.worlds import WORLDS, World
from evolve import Policy
from evolve.common.protocol import Job
from evolve.measuring.auditors.base import Variant
from evolve.measuring.measure import open_auditor
from evolve.store.history import stored_rollouts
from evolve.workspace.loading import load_workspace
from tests.support.ray_nodes import Cluster

SLOTS, ROLLOUTS, PROPOSALS = 256, 20_000, 100
START_SECONDS, JOBS = 3, 2_000

AGENT = """
import asyncio, os, random, sys, time
from evolve.agent import run_audit

start, seconds = map(float, sys.argv[1:3])
time.sleep(start)

def result(policy, began):
    lift = sum(random.Random(text).gauss(0, 0.01) for text in policy["prompt"].values())
    failed = random.random() < 0.5 + lift
    return {"broken_tool_use": 1 + 4 * failed}, f"{os.getpid()} {began} {time.time()}"

def plain(policy, job):
    return result(policy, time.time())

async def side_by_side(policy, job):
    began = time.time()
    await asyncio.sleep(seconds)
    return result(policy, began)

run_audit(plain if "plain" in sys.argv else side_by_side)
"""


def workspace(folder: str, *arguments: object, **audit: object) -> Path:
    root, world = Path(folder), World(WORLDS["5000-seeds"], 0)
    run = ["python", "agent.py", *map(str, arguments)]
    write_workspace(
        root,
        world,
        audit={"kind": "command", "run": run, "workers": True} | audit,
        mutator={"kind": "queue", "file": "ideas.jsonl"},
        budget={"rollouts": ROLLOUTS},
    )
    idea = '{"surface": "prompt", "section": "r%d", "value": "Rule %d.", "hypothesis": "Maybe."}\n'
    (root / "ideas.jsonl").write_text("".join(idea % (n, n) for n in range(PROPOSALS)))
    scale = "{tier: auxiliary, better: lower, range: [1, 10]}"
    (root / "state/rubric.yaml").write_text(f"{world.goal}: {scale}\n")
    (root / "agent.py").write_text(AGENT)
    return root


def cost(kind: str) -> str:
    """From handing the auditor a job with a new policy until its outcome is back."""
    with tempfile.TemporaryDirectory() as folder:
        root, times, starts = workspace(folder, START_SECONDS, 0, kind), [], set()
        with closing(open_auditor(load_workspace(root))) as auditor:
            for number in range(JOBS):
                policy = Policy(prompt={"role": "Be careful. " * 200, "rule": f"Rule {number}."})
                job, began = Job(id=str(number), seed="s0", text="Go."), time.perf_counter()
                [outcome] = auditor.run(Variant(policy), [job])
                times.append(time.perf_counter() - began)
                starts.add(outcome.note.split()[0])
    return f"{kind}: {median(times) * 1000:.2f} ms a rollout; {len(starts)} start for {JOBS:,} jobs"


def busy(executor: str, env: dict[str, str]) -> str:
    """Time inside rollouts, over slots times the span from the first start to the last end."""
    with tempfile.TemporaryDirectory() as folder:
        root = workspace(folder, START_SECONDS, 1, concurrency=SLOTS, executor=executor)
        approve, began = load_workspace(root).hash, time.time()
        command = [sys.executable, "-m", "evolve", "-C", root, "run", "--approve", approve]
        subprocess.run(command, env=os.environ | env, check=True, stdout=subprocess.DEVNULL)
        whole = time.time() - began
        notes = [rollout.note.split() for rollout in stored_rollouts(root)]
    starts, ends = ([float(note[at]) for note in notes] for at in (1, 2))
    inside, span = (sum(ends) - sum(starts)) / SLOTS, max(ends) - min(starts)
    return (
        f"{executor}: {SLOTS} slots busy {inside / span:.1%} of {span:.0f} s, and "
        f"{inside / whole:.1%} of the command's {whole:.0f} s; {len(notes):,} rollouts "
        f"on {len({note[0] for note in notes})} workers"
    )


def main() -> None:
    wanted = sys.argv[1:] or ("cost", "local", "ray")
    if "cost" in wanted:
        print(cost("plain"), cost("async"), sep="\n", flush=True)
    if "local" in wanted:
        print(busy("local", {}), flush=True)
    if "ray" in wanted:
        with Cluster() as cluster:
            cluster.add_node("one")
            cluster.add_node("two")
            print(busy("ray", cluster.env))


if __name__ == "__main__":
    main()
