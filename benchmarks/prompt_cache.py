"""What a whole run sends that a prompt cache could not serve. The model is simulated.

python -m benchmarks.prompt_cache [SEEDS_PER_MIX...]

`init` and `run` meet a loopback server, which counts characters under two kinds of cache.
Then two worlds of the selection benchmark show what the setting costs in gain.
"""

import bisect
import random
import re
import sys
import tempfile
import threading
from os.path import commonprefix
from pathlib import Path
from statistics import fmean, stdev

import evolve
from benchmarks.contenders import search, write_workspace
from benchmarks.worlds import WORLDS, World
from evolve.commands.starter import InitOptions, start_workspace
from tests.support.chat_server import ChatServer
from tests.support.tickets import PROMPT, tickets, write_csv

TOPICS = {f"topic{n}": f"label{n}" for n in range(12)}
CASES, ROLLOUTS, CONCURRENCY, LATENCY = 600, 1_000, 8, 0.05
RUNS = 24


class CachingServer(ChatServer):
    """One cache keeps only the last prompt. The other keeps each, from when its reply is sent."""

    def __init__(self) -> None:
        super().__init__(self.answer, latency=LATENCY)
        self.rng, self.lock = random.Random(0), threading.Lock()
        self.last, self.kept, self.uncached = "", [], {"last": 0, "all": 0}

    def answer(self, request) -> str:
        """More often right for each example of the case's label."""
        label = TOPICS[re.search(r"topic\d+", request.last)[0]]
        examples = request.messages.count(("assistant", label))
        return label if self.rng.random() < 0.9 - 0.6 * 0.5**examples else "unknown"

    def respond(self, path, headers, body):
        prompt = "\n".join(message["content"] for message in body["messages"])
        with self.lock:
            place = bisect.bisect(self.kept, prompt)
            nearest = {"last": [self.last], "all": ["", *self.kept[max(place - 1, 0) : place + 1]]}
            for cache, held in nearest.items():
                served = max(len(commonprefix([prompt, other])) for other in held)  # noqa: RUF071
                self.uncached[cache] += len(prompt) - served
            self.last = prompt
        response = super().respond(path, headers, body)
        with self.lock:
            bisect.insort(self.kept, prompt)
        return response


def measure(folder: Path, seeds_per_mix: int) -> str:
    (folder / "prompt.md").write_text(PROMPT, encoding="utf-8")
    data, root = write_csv(folder / "cases.csv", tickets(CASES, TOPICS)), folder / "workspace"
    with CachingServer() as server:
        start_workspace(
            root, folder / "prompt.md", data, InitOptions(server.url, rollouts=ROLLOUTS)
        )
        program = (root / "program.md").read_text(encoding="utf-8")
        program = program.replace("concurrency: 1", f"concurrency: {CONCURRENCY}")
        setting = f"promotion: {{seeds_per_mix: {seeds_per_mix}}}\nbudget:"
        (root / "program.md").write_text(program.replace("budget:", setting), encoding="utf-8")
        result = evolve.search(root, approve=True)
    each = {cache: round(sent / result.spent.rollouts) for cache, sent in server.uncached.items()}
    return f"{seeds_per_mix} seeds a mix: {result.verdict}; uncached characters a rollout: {each}"


def true_gain(name: str, seeds_per_mix: int) -> str:
    gains = []
    for world in (World(WORLDS[name], run) for run in range(RUNS)):
        budget = {"rollouts": ROLLOUTS * 9 // 10, "candidates": ROLLOUTS // 10}
        with tempfile.TemporaryDirectory() as folder:
            promotion = {"seeds_per_mix": seeds_per_mix}
            root = write_workspace(Path(folder), world, budget=budget, promotion=promotion)
            gains.append(world.gain(list(search(root, world).champion.prompt.values())))
    return f"  true gain in {name}: {fmean(gains):.2f} ± {stdev(gains) / RUNS**0.5:.2f}"


if __name__ == "__main__":
    for seeds in map(int, sys.argv[1:] or (1, 8)):
        with tempfile.TemporaryDirectory() as scratch:
            print(measure(Path(scratch), seeds), flush=True)
        for name in ("sparse", "rich"):
            print(true_gain(name, seeds), flush=True)
