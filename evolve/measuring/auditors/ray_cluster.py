"""Runs rollouts on a Ray cluster. This process still decides, and writes the ledger."""

import logging
import math
import pickle
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from evolve.common.errors import InputError
from evolve.common.protocol import Gap, Job, Outcome
from evolve.measuring.auditors.base import Auditor, Variant
from evolve.measuring.auditors.pool import NoSeat, Pool
from evolve.measuring.auditors.remote import RemoteAuditor, Reply, pack
from evolve.measuring.auditors.worker import CannotStart
from evolve.measuring.auditors.workers import BUILT_IN_START_SECONDS, GRACE_SECONDS
from evolve.workspace.kinds.base import AuditSettings
from evolve.workspace.layout import Layout
from evolve.workspace.loading import Workspace

GB = 2**30
# A Ray process for each rollout would cost 100 MB, so small rollouts share one.
MOST_SEATS = 64
# Keeps rollouts off a node that offers no CPUs, which is how a head node is spared.
LEAST_CPUS = 0.01
# More are started only when jobs wait, since each reserves its share of the cluster.
MOST_FIRST_ACTORS = 8
# Ray takes seconds to notice a dead node, and meanwhile still places actors there.
PLACEMENTS = 3
ROOM_SECONDS = 300
PATIENCE_SECONDS = 60
CLOSE_SECONDS = 10
WHAT_A_NODE_HAS = "A node needs evolve and your agent's packages, and is sent only pinned files."


def require_ray(layout: Layout) -> None:
    if not find_spec("ray"):
        remedy = 'Install evolve with its `ray` extra, as in `pip install ".[ray]"`.'
        raise InputError(layout.program, "Ray is not installed", remedy, "audit.executor")


class _ActorHandle:
    """A Ray actor that runs a `RemoteAuditor`, and its job slots."""

    def __init__(self, ray: Any, actor: Any, seats: int) -> None:
        self._ray, self.actor, self.seats = ray, actor, seats

    def end(self) -> None:
        self._ray.kill(self.actor)


class RayAuditor(Auditor):
    def __init__(self, workspace: Workspace) -> None:
        require_ray(workspace.layout)
        self._ray: Any = import_module("ray")
        self._workspace, self._settings = workspace, workspace.contract.audit
        self._actors, self._pool = list[Any](), None
        self._calls, self._closed, self._changed = 0, False, threading.Condition()
        self._joined_here = not self._ray.is_initialized()
        try:
            if self._joined_here:
                self._join()
            self._seats = _seats_of_an_actor(self._settings, self._nodes_with_room())
            self._packed = self._ray.put(pack(workspace))
            fewest = math.ceil(self._settings.concurrency / self._seats)
            self._pool = Pool(self._start, min(fewest, MOST_FIRST_ACTORS), PATIENCE_SECONDS)
        except BaseException:
            self.close()
            raise

    def run(self, variant: Variant, jobs: list[Job]) -> Iterator[Outcome]:
        return (self._run(variant, job) for job in jobs)

    def close(self) -> None:
        ray, handles = self._ray, self._pool.close() if self._pool else []
        with self._changed:
            self._closed = True
        if closing := [handle.actor.close.remote() for handle in handles if handle.seats]:
            ray.wait(closing, num_returns=len(closing), timeout=CLOSE_SECONDS)
        for actor in self._actors:
            ray.kill(actor)
        # A call to Ray after it is shut down would start it again.
        with self._changed:
            self._changed.wait_for(lambda: not self._calls, CLOSE_SECONDS)
        if self._joined_here:
            ray.shutdown(wait_for_processes=True)

    def _join(self) -> None:
        """The cluster of `RAY_ADDRESS`, or the one that runs on this computer, or a new one."""
        handler = signal.getsignal(signal.SIGTERM)
        # Ray has no public way to keep its news of lost nodes out of `--json`.
        vars(import_module("ray._private.worker"))["_worker_logs_enabled"] = False
        try:
            self._ray.init(
                log_to_driver=False, logging_level=logging.ERROR, include_dashboard=False
            )
        except Exception as error:
            remedy = "Check `RAY_ADDRESS`, and `ray status`."
            raise CannotStart(f"Ray could not be reached: {error} {remedy}") from None
        finally:
            # Ray's own handler would end the run with nothing recorded.
            with suppress(ValueError, TypeError):
                signal.signal(signal.SIGTERM, handler)

    def _nodes_with_room(self) -> int:
        asked = _needs(self._settings, 1)
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        if count := sum(all(n.get(key, 0) >= asked[key] for key in asked) for n in nodes):
            return count
        cpus, memory, gpus = (max(node.get(key, 0) for node in nodes) for key in asked)
        cause = (
            f"no node of the Ray cluster can hold one job. The most that any has is {cpus:g} "
            f"CPUs, {memory / GB:.1f} GB and {gpus:g} GPUs"
        )
        remedy = "Ask for less, or start a larger node."
        raise InputError(self._workspace.layout.program, cause, remedy, "audit.resources")

    def _start(self) -> _ActorHandle:
        for _ in range(PLACEMENTS):
            if handle := self._place():
                return handle
        raise CannotStart(
            f"Ray lost its node or actor {PLACEMENTS} times in a row. "
            "Check `ray status`, and that the nodes have memory to spare."
        )

    def _place(self) -> _ActorHandle | None:
        """None, if the node or actor was lost. It had no job yet, so nothing was paid for."""
        ray, needs = self._ray, _needs(self._settings, self._seats)
        with self._calling():
            # With no retries, nothing is paid for twice unseen.
            actor = ray.remote(RemoteAuditor).options(
                num_cpus=needs["CPU"],
                num_gpus=needs["GPU"],
                memory=needs["memory"] or None,
                max_concurrency=self._seats + 1,
                max_restarts=0,
                max_task_retries=0,
                enable_task_events=False,
                scheduling_strategy="SPREAD",
            )
            self._actors.append(actor := actor.remote())
            try:
                ray.get(actor.__ray_ready__.remote(), timeout=ROOM_SECONDS)
                fault = ray.get(actor.open.remote(self._packed))
            except ray.exceptions.GetTimeoutError:
                ray.kill(actor)
                raise CannotStart(f"Ray found no room for it in {ROOM_SECONDS} s.") from None
            except ray.exceptions.RayError as error:
                if isinstance(error, ray.exceptions.RayActorError) and not error.actor_init_failed:
                    ray.kill(actor)
                    return None
                fault = str(error).strip().rpartition("\n")[2]
            if fault:
                ray.kill(actor)
                fault = fault.removeprefix("The evaluation could not start. ")
                raise CannotStart(f"On a Ray node: {fault} {WHAT_A_NODE_HAS}")
        return _ActorHandle(ray, actor, self._seats)

    def _run(self, variant: Variant, job: Job) -> Outcome:
        assert self._pool
        # The node enforces the timeout, but may have to start a worker first.
        longest = 2 * self._settings.timeout + BUILT_IN_START_SECONDS + GRACE_SECONDS
        try:
            with self._calling(), self._pool.seat() as handle:
                try:
                    call = handle.actor.run.remote(pickle.dumps((variant, job)))
                    reply = pickle.loads(self._ray.get(call, timeout=longest))
                except self._ray.exceptions.RayError as error:
                    handle.seats = 0
                    note = f"Its Ray node or actor was lost ({type(error).__name__})."
                    return Outcome(id=job.id, gap=Gap.CRASH, note=note)
                if isinstance(reply, str):
                    handle.seats = 0
                    return Outcome(id=job.id, gap=Gap.CRASH, note=f"On a Ray node: {reply}")
        except NoSeat as error:
            return Outcome(id=job.id, gap=Gap.CRASH, note=str(error), cost_usd=0)
        return self._with_log(reply)

    def _with_log(self, reply: Reply) -> Outcome:
        """The outcome, with its transcript saved.

        If the disk is full, the score is kept without it.
        """
        outcome, layout = reply.outcome, self._workspace.layout
        name, outcome.log = Path(outcome.log or "").name, None
        if reply.log is not None:
            with suppress(OSError):
                (path := layout.local("logs") / name).write_bytes(reply.log)
                outcome.log = path.relative_to(layout.root).as_posix()
        return outcome

    @contextmanager
    def _calling(self) -> Iterator[None]:
        with self._changed:
            if self._closed:
                raise NoSeat("The run has stopped.")
            self._calls += 1
        try:
            yield
        finally:
            with self._changed:
                self._calls -= 1
                self._changed.notify()


def _needs(settings: AuditSettings, rollouts: int) -> dict[str, float]:
    asked = settings.resources
    return {
        "CPU": max(round(asked.cpus * rollouts, 4), LEAST_CPUS),
        "memory": int(asked.memory_gb * rollouts * GB),
        "GPU": round(asked.gpus * rollouts, 4),
    }


def _seats_of_an_actor(settings: AuditSettings, nodes: int) -> int:
    """The job slots of one actor: spread over the nodes, and up to one CPU, one GB and one GPU."""
    asked = settings.resources
    largest = max(asked.cpus, asked.memory_gb, asked.gpus, 1 / MOST_SEATS)
    return max(min(math.ceil(settings.concurrency / nodes), int(1 / largest + 1e-9)), 1)
