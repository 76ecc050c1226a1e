"""Jobs that go straight to an auditor, and the processes that they leave."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count

import psutil

from evolve import Policy
from evolve.common.protocol import Job
from evolve.measuring.auditors.base import Variant
from evolve.measuring.measure import open_auditor
from evolve.workspace.loading import load_workspace


@contextmanager
def auditing(root):
    """Gives `submit(text, *sections)`, which returns the future of that job's outcome."""
    numbers = count()

    def run(text, sections, number):
        variant = Variant(Policy(prompt=dict.fromkeys(sections or ["role"], "A rule.")))
        return next(auditor.run(variant, [Job(id=f"job-{number}", seed="s0", text=text)]))

    with ThreadPoolExecutor(16) as threads, closing(open_auditor(load_workspace(root))) as auditor:
        yield lambda text, *sections: threads.submit(run, text, sections, next(numbers))


def logged(root, word):
    log = root / "calls.log"
    return [line for line in log.read_text().splitlines() if word in line] if log.exists() else []


def until(happened):
    for _ in range(3000):
        if found := happened():
            return found
        time.sleep(0.02)
    raise AssertionError("it did not happen within a minute")


def survivors(root):
    """Processes that the agent started and that still run, after a fair time to die."""
    words = (line.split()[:2] for line in logged(root, " "))
    pids = {int(word) for pair in words for word in pair if word.isdigit()}
    for _ in range(600):
        running = (p for p in psutil.process_iter(["status"]) if p.info["status"] != "zombie")
        if not (alive := [process for process in running if process.pid in pids]):
            break
        time.sleep(0.05)
    return alive
