"""What goes wrong in a night, and the operator who comes back to it. Time is simulated."""

import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import evolve.agent
from evolve.commands.run import RunCallbacks, RunRequest, execute
from evolve.common.errors import EvolveError
from evolve.engine.outages import backoff
from evolve.store.history import results
from evolve.workspace.loading import load_workspace
from tests.support.workspaces import commit_all, idea, make_workspace

FORK = multiprocessing.get_context("fork")
IDEAS = [idea(name) for name in ("idle1", "bad1", "good", "idle2", "bad2", "idle3")]
ROLLOUT_SECONDS, WORST_USD, MOST_STARTS = 0.5, 0.05, 30
GIT = "git -c user.name=T -c user.email=t@example.com"
SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGKILL")
GIT_COMMANDS = {
    "stash and pop": f"{GIT} stash && {GIT} stash pop",
    "long stash": f"{GIT} stash -u && sleep 0.7 && {GIT} stash pop",
    "commit": f"{GIT} add --all && {GIT} commit -m Work",
    "restore": f"{GIT} restore -- ':(glob)state/*.jsonl'",
}
KINDS = (
    ("target down", "target flaky"),
    ("mutator down",),
    SIGNALS,
    ("disk full",),
    tuple(GIT_COMMANDS),
    ("budget",),
)


class Night:
    """One run. Each fault comes once the agent's bill has so many lines, in whichever process."""

    def __init__(self, folder: Path, seed: int, audit: dict, faults, rollouts: int) -> None:
        self.root, self.books = folder / "workspace", folder / f"books-{seed}"
        self.seed, self.faults, self.rng = seed, sorted(faults), random.Random(seed)
        self.outage_seconds = self.rng.uniform(60, 900)
        self.struck, self.halts = FORK.RawValue("i"), []
        self._now, self._target_back, self._mutator_back = (FORK.RawValue("d") for _ in range(3))
        self._disk_is_full = FORK.RawValue("b")
        self._offered: set[str] = set()
        self.books.mkdir()
        (self.books / "bill").touch()
        command = {"kind": "command", "run": [sys.executable, "-S", "agent.py", str(self.books)]}
        budget = {"rollouts": rollouts, "usd": rollouts * WORST_USD, "candidates": len(IDEAS)}
        audit = command | {"worst_usd": WORST_USD} | audit
        make_workspace(self.root, search=24, holdout=24, audit=audit, budget=budget)
        shutil.copy(Path(__file__).with_name("chaos_agent.py"), self.root / "agent.py")
        shutil.copy(evolve.agent.__file__, self.root / "evolve_agent.py")
        for name in ("baseline", "results", "mutations"):
            (self.root / "state" / f"{name}.jsonl").touch()
        (self.root / ".gitignore").write_text("__pycache__/\n")
        commit_all(self.root)

    @property
    def bill(self) -> list[str]:
        return (self.books / "bill").read_text().splitlines()

    def see_through(self) -> None:
        """Run the same command until the run has finished. A full disk is tried once as it is."""
        for _ in range(MOST_STARTS):
            was_full = self._disk_is_full.value
            hear, say = FORK.Pipe(duplex=False)
            (life := FORK.Process(target=self._live, args=(say,))).start()
            life.join()
            self.halts.append(hear.recv() if hear.poll() else "Killed.")
            self._disk_is_full.value &= not was_full
            self._finish_with_git()
            if any(run["state"] == "finished" for run in results(self.root)):
                return
        raise RuntimeError(f"it never finished: {self.halts[-1]}")

    def now(self) -> float:
        return self._now.value

    def sleep(self, seconds: float) -> None:
        self._now.value += seconds
        if self.now() >= self._target_back.value:
            (self.books / "failing").unlink(missing_ok=True)

    def _live(self, say) -> None:
        backoff.clock = self
        if self._disk_is_full.value:
            self._fill_the_disk()
        request = RunRequest(["gate"], self.seed, approval=True, propose=self._propose)
        try:
            execute(load_workspace(self.root), request, RunCallbacks(observe=self._observe))
            say.send("Finished.")
        except (EvolveError, OSError, KeyboardInterrupt) as error:
            say.send(f"{type(error).__name__}: {error}")
        except Exception as error:
            say.send(f"BUG {error!r}")
            raise

    def _propose(self, brief):
        if self.now() < self._mutator_back.value:
            raise RuntimeError("HTTP 529: overloaded")
        self._offered |= {each.mutation.section for each in brief.history if each.mutation}
        fresh = next((each for each in IDEAS if each.section not in self._offered), None)
        self._offered |= {fresh.section} if fresh else set()
        return fresh

    def _observe(self, state, event) -> None:
        if event.type not in ("rollout", "void", "proposed"):
            return
        self.sleep(ROLLOUT_SECONDS)
        due = self.faults[self.struck.value :]
        if due and len(self.bill) >= due[0][0] and not self._disk_is_full.value:
            self.struck.value += 1
            self._strike(due[0][1])

    def _strike(self, fault: str) -> None:
        if fault.startswith("target"):
            self._target_back.value = self.now() + self.outage_seconds
            (self.books / "failing").write_text("1" if fault == "target down" else "0.6")
        elif fault == "mutator down":
            self._mutator_back.value = self.now() + self.outage_seconds
        elif fault in SIGNALS:
            to_self = os.getpid(), getattr(signal, fault)
            threading.Timer(self.rng.random() / 200, os.kill, to_self).start()
        elif fault == "disk full":
            self._disk_is_full.value = True
            self._fill_the_disk()
        elif fault in GIT_COMMANDS:
            self._in_a_shell(subprocess.Popen, GIT_COMMANDS[fault])
        else:
            self._finish_with_git()
            self._change_the_budget()

    def _fill_the_disk(self) -> None:
        """The system then refuses every write to a file."""
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))

    def _finish_with_git(self) -> None:
        self._in_a_shell(subprocess.run, "true")

    def _in_a_shell(self, start, command: str) -> None:
        """The operator types one command at a time, while the run goes on."""
        with (self.books / "git.log").open("a") as log:
            in_turn = ["flock", str(self.books / "git.lock"), "sh", "-c", command]
            start(in_turn, cwd=self.root, stdout=log, stderr=log)

    def _change_the_budget(self) -> None:
        program = self.root / "program.md"
        _, front, prose = program.read_text().split("---\n")
        budget = (settings := json.loads(front))["budget"]
        wanted = budget["rollouts"] * self.rng.choice([0.9, 1.1])
        budget["rollouts"] = round(max(wanted, len(self.bill) + 100))
        budget["usd"] = budget["rollouts"] * WORST_USD
        settings["audit"]["concurrency"] = self.rng.choice([2, 3, 6])
        program.write_text(f"---\n{json.dumps(settings)}\n---\n{prose}")


def draw_faults(rng: random.Random, span: int) -> list[tuple[int, str]]:
    """Three to six, of different kinds. The mutator is asked early, so it fails from the start."""
    kinds = rng.sample(KINDS, rng.randint(3, 6))
    faults = [rng.choice(kind) for kind in kinds]
    return [(0 if fault == "mutator down" else rng.randrange(span), fault) for fault in faults]
