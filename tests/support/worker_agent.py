"""A simulated agent behind `run_audit`. A job's text, or a section's name, picks a misdeed."""

import asyncio
import os
import random
import subprocess
import sys
import time
from pathlib import Path

from evolve.agent import load_policy, run_audit

LOG = Path(os.environ.get("AGENT_LOG", "calls.log"))


def log(what):
    with LOG.open("a") as file:
        print(os.getpid(), what, file=file)


def rollout(policy, job):
    log(f"{job['id']} {os.environ.get('NODE_NAME')}")
    text = job["text"]
    if text == "crash":
        print("boom with", os.environ.get("SERVICE_PASS"), flush=True)
        os._exit(7)
    if text == "hang":
        sleeper = [sys.executable, "-S", "-c", "import time; time.sleep(600)"]
        log(f"{(child := subprocess.Popen(sleeper, start_new_session=True)).pid} grandchild")
        child.wait()
    if text == "exit":
        sys.exit("no more")
    if text == "raise":
        raise ConnectionError("down")
    if text == "read":
        subprocess.run(["cat"], check=True)
    time.sleep(float(os.environ.get("AGENT_SECONDS", "0")))
    assert load_policy()[0] == policy
    noise = random.Random(job["id"].split("-")[-1]).gauss(0, 4)
    errors = 50 - 10 * sum(name.startswith("good") for name in policy["prompt"]) + noise
    seen = sorted(path.name for path in Path().iterdir())
    note = f"{os.getpid()} {list(policy['prompt'])} {seen} {os.environ.get('SERVICE_PASS')}"
    return {"errors": errors, "harm": 0, "chatter": 10}, note


meeting = []


async def side_by_side(policy, job):
    """A job called `meet N` waits until N such jobs are under way."""
    word, _, count = job["text"].partition(" ")
    if word == "meet":
        meeting.append(job["id"])
        log("meeting")
        while len(meeting) < int(count):
            await asyncio.sleep(0.01)
    if word == "stall":
        try:
            await asyncio.sleep(600)
        finally:
            log("cancelled")
    return rollout(policy, job)


log("started")
if "early" in sys.argv:
    load_policy()
if Path("refuse").exists():
    sys.exit("the database is down")
run_audit(side_by_side if "async" in sys.argv else rollout)
