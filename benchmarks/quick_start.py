"""A default run on an instant server, beside a plain loop: `python -m benchmarks.quick_start`.

The server is scripted, and runs in this process. The loop makes as many calls as the run did,
through the `openai` client. CPU and memory are summed over each one's processes.
"""

import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from evolve.commands.check import check_workspace
from tests.support import tickets
from tests.support.chat_server import ChatServer

REPEATS = 3
PLAIN_LOOP = """
import sys
from openai import OpenAI

client = OpenAI(base_url=sys.argv[1], api_key="none")
for n in range(int(sys.argv[2])):
    messages = [{"role": "user", "content": f"Ticket {n}: something is wrong with my parcel"}]
    client.chat.completions.create(model="m", messages=messages, temperature=0)
"""


class Cost(NamedTuple):
    first_call: float
    cpu: float
    megabytes: float
    calls: int


def cost_of(command: list[str], server: ChatServer) -> Cost:
    times: list[float] = []
    server.script = lambda request: times.append(time.monotonic()) or tickets.learner(request)
    began, before, most = time.monotonic(), _children_cpu(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                most = max(most, sum(each.memory_info().rss for each in family))
            time.sleep(0.05)
    if process.returncode:
        raise RuntimeError(f"{command} failed")
    return Cost(times[0] - began, _children_cpu() - before, most / 1e6, len(times))


def _children_cpu() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def a_run(server: ChatServer) -> Cost:
    with tempfile.TemporaryDirectory() as name:
        folder, evolve = Path(name), [sys.executable, "-m", "evolve"]
        (prompt := folder / "prompt.txt").write_text(tickets.PROMPT)
        cases = tickets.write_csv(folder / "cases.csv", tickets.tickets(400))
        files = ["--prompt", prompt, "--data", cases, "--model", f"m@{server.url}"]
        subprocess.run([*evolve, "init", folder / "w", *files], check=True, capture_output=True)
        approval = ["--approve", check_workspace(folder / "w")["contract"]]
        return cost_of([*evolve, "-C", str(folder / "w"), "run", *approval], server)


def main() -> None:
    runs, loops = [], []
    with ChatServer() as server:
        for _ in range(REPEATS):
            runs.append(a_run(server))
            loop = [sys.executable, "-c", PLAIN_LOOP, f"{server.url}/v1", str(runs[-1].calls)]
            loops.append(cost_of(loop, server))
    for name, costs in (("evolve run", runs), ("plain loop", loops)):
        first, cpu, megabytes, calls = map(median, zip(*costs, strict=True))
        print(
            f"{name}: {calls} calls, first at {first:.1f} s, {cpu:.1f} s of CPU, {megabytes:.0f} MB"
        )


if __name__ == "__main__":
    main()
