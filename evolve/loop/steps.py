"""The steps that every arm shares. Each gives the events that follow from the state.

An event must be applied before the next is asked for.
"""

import math
from collections.abc import Iterator
from statistics import fmean

import numpy as np

from evolve.events import changes, records
from evolve.events.records import Changed, Event
from evolve.loop.planner import Planner
from evolve.loop.state import ArmState
from evolve.proof import statistics
from evolve.proof.rulebook import HOLDOUTS, TESTS


def close_baseline(state: ArmState) -> Iterator[Event]:
    block, setup = state.baseline_block, state.setup
    waiting = len(block.results) < block.size and not state.budget.stalled
    if state.baseline or waiting or not block.size:
        return
    rollouts = list(block.results.values())
    count, priced = max(len(rollouts), 1), not any(r.unpriced for r in rollouts)
    usd = math.fsum(usd for r in rollouts for usd in (r.usd or {}).values())
    yield records.Baseline(
        policy=setup.start.hash,
        audits=state.contract.baseline,
        reused=any(r.reused for r in rollouts),
        rollouts=len(rollouts),
        dimensions=statistics.spreads(rollouts, state.objective),
        rollout_seconds=sum(r.seconds for r in rollouts) / count,
        rollout_usd=usd / count if priced else None,
    )


def confirm(state: ArmState) -> Iterator[Event]:
    if not state.trial:
        return
    opened, pairs = state.trial
    decision = pairs.decision()
    if not decision and not pairs.running and (state.overdrawn or state.budget.stalled):
        reason = f"The budget of {state.budget.outlook()[1]} ran out before the test could decide."
        decision = TESTS[pairs.plan.rule].cut_short(pairs.evidence(), reason)
    if decision:
        members = [member.id for member in opened.members]
        yield records.TrialClosed(
            trial=opened.trial, mutation=opened.mutation, members=members, decision=decision
        )


def keep(state: ArmState) -> Iterator[Changed]:
    """The changes that bring the champion in line with the verdicts."""
    for name in list(state.proven):
        proposed = state.pool.candidates[name].proposed
        yield changes.making(
            proposed, state.champion, "keep", state.setup.live, len(state.verdicts[-1].ids)
        )
    if isinstance(subject := state.setup.subject, Changed) and not state.generation:
        for decision in (closed.decision for closed in state.verdicts):
            if refutes(decision, subject):
                yield changes.undoing(subject, state.champion, f"Overturned. {decision.reason}")
    while state.finding and state.finding.verdict == "reverted" and (made := _made(state)):
        yield changes.undoing(made[-1], state.champion, state.finding.reason)


def _made(state: ArmState) -> list[Changed]:
    """The changes that answer to this arm's holdout."""
    return [*state.inherited, *state.changes]


def refutes(decision: records.Decision, subject: Changed) -> bool:
    """A member of a set never claimed a gain that shows alone, so only harm overturns it."""
    if decision.cause == "no_gain" and subject.set_size > 1:
        return bool(decision.estimate and (decision.estimate.high or 0.0) < 0)
    return decision.cause in ("no_gain", "critical", "auxiliary", "unreached")


def check_on_holdout(state: ArmState, planner: Planner) -> Iterator[Event]:
    # The cases that the operator has added are run first, to tell how many are fixed.
    rechecking = not state.holdout and state.unchecked and not state.budget.stalled
    if not state.search_ended or rechecking:
        return
    if not state.holdout and _made(state) and state.champion.hash != state.setup.checked.hash:
        yield records.HoldoutOpened(plan=planner.holdout())
    if (pairs := state.holdout) and not state.finding:
        if not pairs.running and (not pairs.unstarted or state.budget.stalled):
            yield records.HoldoutClosed(
                finding=HOLDOUTS[pairs.plan.rule].decide(pairs.evidence(in_order=False))
            )
    elif not state.budget.running and state.budget.asking is None:
        yield _summary(state)


def _summary(state: ArmState) -> records.ArmFinished:
    overturned = state.setup.subject and state.generation
    unchecked: records.RunVerdict = "reverted" if overturned else "unchanged"
    return records.ArmFinished(
        verdict=state.finding.verdict if state.finding else unchecked,
        reason=state.finding.reason if state.finding else state.search_ended or "",
        champion=state.champion,
        kept=[change.id for change in state.changes if changes.stands(change, state.champion)],
        inherited=[each.id for each in state.inherited if changes.stands(each, state.champion)],
        holdout=state.finding,
        noise=_noise(state) if state.setup.arm == "never" else None,
        spent=state.budget.spent(),
        gaps=dict(state.seen.gaps),
        delivery=dict(state.seen.delivery),
    )


def _noise(state: ArmState) -> records.Noise:
    objective, later = state.objective, state.seen.later
    values = ((r.seed, objective.value(r.scores)) for r in state.baseline_block.results.values())
    early = statistics.grouped((seed, value) for seed, value in values if value is not None)
    moves = [fmean(later[seed]) - fmean(early[seed]) for seed in early if seed in later]
    groups = [
        [objective.sign * value for value in early.get(seed, []) + later.get(seed, [])]
        for seed in early | later
    ]
    return records.Noise(
        trials=len(state.verdicts),
        false_keeps=sum(verdict.decision.keep for verdict in state.verdicts),
        goal=statistics.spread(groups) if groups else None,
        drift=statistics.interval(np.array(moves), state.setup.sizes.alpha) if moves else None,
    )
