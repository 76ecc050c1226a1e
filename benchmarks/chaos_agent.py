"""A simulated agent that keeps its own bill, in the folder that its argument names."""

import random
import resource
import sys
import time
from contextlib import suppress
from pathlib import Path

from evolve_agent import run_audit

BOOKS = Path(sys.argv[1])
GAIN, NOISE, PRICE = 5, 8, 0.05


def rollout(policy, job):
    rng, failing = random.Random(f"{BOOKS.name} {job['id'].split('-')[-1]}"), 0.0
    with suppress(OSError, ValueError):
        failing = float((BOOKS / "failing").read_text())
    failed = rng.random() < failing
    with (BOOKS / "bill").open("a") as bill:
        print(job["id"], "failed" if failed else "answered", file=bill)
    time.sleep(0.004 * rng.random())
    if failed:
        raise RuntimeError("HTTP 503: overloaded")
    effect = sum(name.startswith("bad") - name.startswith("good") for name in policy["prompt"])
    errors = min(max(50 + GAIN * effect + rng.gauss(0, NOISE), 0), 100)
    return {"scores": {"errors": errors, "harm": 0, "chatter": 10}, "cost_usd": PRICE}


# The full disk is evolve's, and not the provider's.
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.getrlimit(resource.RLIMIT_FSIZE)[1],) * 2)
run_audit(rollout)
