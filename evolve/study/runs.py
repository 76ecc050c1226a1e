"""The end-to-end study: one agent on rule-checked tasks, with only the judging route changed."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

from evolve.audit.endings import rule_on_target
from evolve.audit.evidence import check_evidence
from evolve.audit.gaps import GapError, classify
from evolve.audit.oracle import Oracle
from evolve.audit.router import seed_sampling
from evolve.audit.target import endings_of
from evolve.audit.trace import Trace
from evolve.common.errors import InputError
from evolve.common.money import Meter
from evolve.common.protocol import Gap, Job
from evolve.decide import Engine
from evolve.policy import load_policy
from evolve.study.engines import keys_of, model_of, open_engine, outage, outage_note
from evolve.study.plan import Plan, Worker, register
from evolve.study.records import Episode, FailedAttempt
from evolve.study.routes import Route
from evolve.study.settings import JEV, EngineSettings, RunsSettings, StudyLayout, StudySettings
from evolve.workspace.contract import Contract
from evolve.workspace.credentials import unset, variables_of
from evolve.workspace.kinds.oracle import read_scenario
from evolve.workspace.loading import Workspace
from evolve.workspace.rubric import Dimension
from evolve.workspace.seeds import Seed, Seeds, read_seed_folder

_HOLDS = Dimension(tier="info", better="higher", range=(0, 1))


def plan_runs(layout: StudyLayout, settings: StudySettings) -> Plan:
    if (own := settings.runs) is None:
        raise InputError(layout.program, "this key is missing", "Add it, with `models`.", "runs")
    workspace = _workspace(layout, settings, own)
    tasks, models = workspace.seeds.search, own.models.model_dump()
    cheap = JEV if own.candidate.model == JEV else "small"
    cheap += "-nouls" if own.verdict == "nouls" else ""
    arms = ["llm", cheap, f"{cheap}-first"]
    registered = register(
        settings,
        own,
        [workspace.epoch, workspace.policy.data()],
        kind="runs",
        arms=arms,
        models=models | {"candidate": model_of(own.candidate)},
        planned=len(tasks) * own.repeats * len(arms),
        tolerance=None,
        threshold=own.threshold,
        cases=[{"id": task.id, "text": task.text, **task.metadata} for task in tasks],
    )
    keys = [key for model in models.values() for key in variables_of(model)]
    missing = unset([*keys, *keys_of(own.candidate), *settings.credentials])
    return Plan(layout, settings, own, registered, missing, partial(_open, workspace, own))


def _workspace(layout: StudyLayout, settings: StudySettings, own: RunsSettings) -> Workspace:
    """A workspace for the oracle evaluation, with the folder's policy if it has one."""
    tasks = _tasks(layout, own)
    audit = own.model_dump(include={"tools_file", "system", "timeout", "concurrency", "worst_usd"})
    contract = Contract.model_validate(
        {
            "goal": "",
            "audit": {"kind": "oracle", **audit},
            "mutator": {"kind": "python"},
            "budget": {"rollouts": 1},
            "models": own.models.model_dump(),
            "sampling": own.sampling,
            "runtime": own.runtime,
            "prices": settings.prices,
            "credentials": settings.credentials,
        }
    )
    ruled = [name for task in tasks for name in read_scenario(task.metadata, task.source).rules]
    rubric = dict.fromkeys(["correct", *ruled], _HOLDS)
    policy = load_policy(layout.policies)
    workspace = Workspace(layout, contract, "", rubric, Seeds(tasks, ()), policy)
    contract.audit.check(layout, workspace.seeds, workspace.objective)
    return workspace


def _tasks(layout: StudyLayout, own: RunsSettings) -> tuple[Seed, ...]:
    if not (tasks := read_seed_folder(layout.root / own.tasks)):
        cause, remedy = (
            f"`{own.tasks}` holds no tasks",
            "Name a folder of cases for the oracle evaluation.",
        )
        raise InputError(layout.program, cause, remedy, "runs.tasks")
    for task, following in pairwise(tasks):
        if task.id == following.id:
            cause = f"`{task.id}` is also the id of {task.source}"
            raise InputError(following.source, cause, "Give each task its own id.", "id")
    return tasks


@asynccontextmanager
async def _open(workspace: Workspace, own: RunsSettings, plan: Plan) -> AsyncIterator[Worker]:
    oracle = Oracle(workspace)
    async with oracle.target.model, open_engine(own.candidate, plan, "runs.candidate") as candidate:
        yield _EpisodeRunner(workspace, own, plan.registered.arms, oracle, candidate).attempt


@dataclass(frozen=True)
class _EpisodeRunner:
    workspace: Workspace
    own: RunsSettings
    arms: list[str]
    oracle: Oracle
    candidate: Engine

    async def attempt(self, job: int) -> Episode | FailedAttempt:
        own, tasks = self.own, self.workspace.seeds.search
        case, arm = divmod(job, len(self.arms))
        repeat, place = divmod(case, len(tasks))
        llm = self.oracle.target.judge
        judges = [(None, llm), (self.candidate, None), (self.candidate, llm)]
        route = Route(*judges[arm], own.threshold, self.workspace.masker, own.verdict == "nouls")
        trace = Trace(Meter(self.workspace.contract.price), own.worst_usd)
        trace.activate()
        seed_sampling(case)
        name, limit = self.arms[arm], asyncio.timeout(own.timeout)
        try:
            async with limit:
                played = await self._play(tasks[place], route, trace)
        except Exception as error:
            failure = classify(error)
            if limit.expired():
                failure = GapError(Gap.TIMEOUT, "No result within `runs.timeout`.")
            cost = self._cost(trace, route, unseen=limit.expired())
            return FailedAttempt(arm=name, gap=failure.gap, note=str(failure), **cost)
        finally:
            trace.closed = True
        cost = self._cost(trace, route, any(j.error == "timed out" for j in route.judgements))
        return Episode(task=tasks[place].id, route=name, repeat=repeat, **played, **cost)

    async def _play(self, task: Seed, route: Route, trace: Trace) -> dict[str, Any]:
        policy, started = self.workspace.policy, time.perf_counter()
        job = Job(id=task.id, seed=task.id, text=task.text, metadata=task.metadata)
        episode = await self.oracle.play(job, policy, route)
        for role, error in route.outages.items():
            llm = EngineSettings(model=self.own.models.verifier)
            note = outage_note(role, self.own.candidate if role == "candidate" else llm, error)
            raise GapError(outage(error) or Gap.ERROR, note)
        # A judge that was asked and failed has withheld the answer. That is a result, not a gap.
        trace.failures = {
            key: failure
            for key, failure in trace.failures.items()
            if key[0] == "target" or failure.gap is Gap.CUT_OFF
        }
        check_evidence(trace, policy, episode.tools, self.oracle.target.setup)
        result = episode.result
        forfeit = rule_on_target("oracle", endings_of(replace(result, error=None)))
        return {
            "correct": not forfeit and all(episode.scores.values()),
            "delivery": result.delivery,
            "cause": None if result.answer else result.cause or result.reason,
            "repairs": result.repairs,
            "judgements": route.judgements,
            "seconds": round(time.perf_counter() - started, 6),
            "note": episode.note,
        }

    def _cost(self, trace: Trace, route: Route, unseen: bool) -> dict[str, Any]:
        """An episode's cost. `unseen` means that an abandoned request reported no tokens."""
        meter, model = trace.meter, model_of(self.own.candidate)
        if "candidate" in route.outages:
            route.candidate_usage.pop()
        for tokens in route.candidate_usage:
            meter.charge("candidate", tokens and replace(tokens, model=model))
        return {"usd": meter.usd, "unpriced": unseen or meter.unpriced or trace.unreported}
