"""Speed and memory of the audit child on the default workspace.

python benchmarks/router_audit.py [ROLLOUTS]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from evolve.commands.scaffold import create_workspace
from evolve.common.protocol import OUTPUT_FD, Job, Outcome
from evolve.policy import Policy, write_overrides
from evolve.workspace.loading import load_workspace


def measure(root: Path, rollouts: int) -> None:
    create_workspace(root, "router")
    workspace = load_workspace(root)
    seeds, in_flight = workspace.seeds.search, workspace.contract.audit.concurrency
    hinted = Policy.model_validate({"tool_descriptions": {"track_order": {"hints": ["Where?"]}}})
    overrides = write_overrides(hinted, root / "snapshot").variables
    reading, writing = os.pipe()
    started = time.perf_counter()
    with (
        subprocess.Popen(
            [sys.executable, "-m", "evolve.audit", "--serve"],
            cwd=root,
            env=os.environ | {OUTPUT_FD: str(writing)},
            stdin=subprocess.PIPE,
            pass_fds=[writing],
            encoding="utf-8",
        ) as child,
        os.fdopen(reading, encoding="utf-8") as answers,
    ):
        os.close(writing)
        answers.readline()
        ready, process = time.perf_counter(), psutil.Process(child.pid)
        cpu_at_start, memory_at_start = sum(process.cpu_times()[:2]), process.memory_info().rss
        gaps = 0
        for number in range(rollouts + in_flight):
            if number >= in_flight:
                gaps += Outcome.model_validate_json(answers.readline()).scores is None
            if number < rollouts:
                seed = seeds[number % len(seeds)]
                scenario = {"seed": seed.id, "text": seed.text, "metadata": seed.metadata}
                job = Job(id=str(number), overrides=overrides, rng=number, **scenario)
                print(job.model_dump_json(), file=child.stdin, flush=True)
        seconds, cpu = time.perf_counter() - ready, sum(process.cpu_times()[:2]) - cpu_at_start
        memory = process.memory_info().rss
    print(f"start-up: {ready - started:.1f} s ({cpu_at_start:.1f} s of CPU)")
    print(f"{rollouts:,} rollouts, {gaps} gaps: {seconds:.1f} s")
    print(f"CPU a rollout: {1e3 * cpu / rollouts:.2f} ms")
    print(f"memory: {memory_at_start / 1e6:.0f} MB at the start, {memory / 1e6:.0f} MB at the end")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), int(sys.argv[1]) if sys.argv[1:] else 20_000)
