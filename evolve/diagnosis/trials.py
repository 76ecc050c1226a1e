"""What one test saw: each dimension on both sides, and the candidate's worst rollouts."""

from statistics import fmean
from typing import Any, NamedTuple

from evolve.diagnosis.labels import moves_in
from evolve.events.records import Rollout
from evolve.store.arm import Pair, StoredArm
from evolve.store.trials import Trial
from evolve.workspace.rubric import Objective

WORST_SHOWN = 3


class Scores(NamedTuple):
    """One dimension's means, and in how many pairs the candidate did better and worse."""

    before: float
    after: float
    better: int
    worse: int


class TrialDetail(NamedTuple):
    trial: Trial
    pairs: list[Pair]
    scores: dict[str, Scores]
    worst: list[Pair]

    @property
    def gaps(self) -> list[int]:
        return [sum(bool(pair[side].gap) for pair in self.pairs) for side in (0, 1)]

    def data(self) -> dict[str, Any]:
        plan, decision = self.trial.plan, self.trial.decision
        shown = {"seed", "scores", "gap", "note", "log"}
        return {
            "trial": self.trial.number,
            "rule": plan.rule,
            "alpha": plan.alpha,
            "margin": plan.margin,
            "pairs": len(self.pairs),
            "holdout_pairs": min(plan.holdout_pairs, len(self.pairs)),
            "planned_pairs": len(plan.seeds),
            "decision": decision and decision.model_dump(),
            "dimensions": {name: scores._asdict() for name, scores in self.scores.items()},
            "gaps": dict(zip(("champion", "candidate"), self.gaps, strict=True)),
            "worst": [
                after.model_dump(mode="json", include=shown) | {"champion_scores": before.scores}
                for before, after in self.worst
            ],
        }


def detail_of(arm: StoredArm, trial: Trial) -> TrialDetail:
    objective, pairs = arm.run.objective, arm.pairs(trial)[: len(trial.plan.seeds)]
    scores = {}
    for name in sorted(objective.rubric, key=lambda name: name not in objective.critical):
        if moves := moves_in(pairs, objective.reader(name)):
            sign = objective.rubric[name].sign
            scores[name] = Scores(
                sign * fmean(move.before for move in moves),
                sign * fmean(move.after for move in moves),
                sum(move.after > move.before for move in moves),
                sum(move.after < move.before for move in moves),
            )
    quotable = _from_the_search(arm, trial) if trial.plan.holdout_pairs else pairs
    return TrialDetail(trial, pairs, scores, _worst(quotable, trial, objective))


def _from_the_search(arm: StoredArm, trial: Trial) -> list[Pair]:
    """For each tuning case, the champion's rollout and the one most like the candidate's."""
    rollouts = arm.tuning_rollouts
    before = {each.seed: each for each in rollouts if each.policy == trial.plan.before}

    def likeness(rollout: Rollout) -> int:
        whole = rollout.policy == trial.plan.after
        return len(trial.members) + 1 if whole else len(trial.members.keys() & set(rollout.on))

    after = {each.seed: each for each in sorted(filter(likeness, rollouts), key=likeness)}
    return [(before[case], rollout) for case, rollout in after.items() if case in before]


def _worst(pairs: list[Pair], trial: Trial, objective: Objective) -> list[Pair]:
    """First those that show why the test failed, then the goal's falls and its lowest scores."""
    cause = trial.decision.cause if trial.decision else ""
    blamed = {"critical": objective.critical, "auxiliary": objective.auxiliary}.get(cause, [])

    def loss(pair: Pair, name: str) -> float:
        moves = moves_in([pair], objective.reader(name))
        return sum(move.before - move.after for move in moves) / objective.rubric[name].span

    def rank(pair: Pair) -> tuple[float, ...]:
        old, new = (objective.value(rollout.scores) for rollout in pair)
        harm = max((loss(pair, name) for name in blamed), default=0.0)
        fall = 0.0 if old is None or new is None else old - new
        scored = objective.complete(pair[1].scores)
        return scored == (cause == "incomplete"), -harm, -fall, new or 0.0

    def flawed(pair: Pair) -> bool:
        fell = any(loss(pair, name) > 0 for name in objective.rubric)
        return fell or objective.value(pair[1].scores) != objective.best

    return sorted(filter(flawed, pairs), key=rank)[:WORST_SHOWN]
