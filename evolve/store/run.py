"""What the ledger says of one run."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, cast, get_args

from evolve.events import records
from evolve.events.records import ArmFinished, RunStarted
from evolve.store.ledger import FORMAT, Row
from evolve.store.proofs import Proof, proofs_among
from evolve.workspace.contract import Promotion
from evolve.workspace.rubric import Objective


@dataclass
class Run:
    """One run's rows of `results.jsonl`. The first is its `RunStarted`."""

    rows: list[Row]

    @property
    def id(self) -> str:
        return self.rows[0].run

    @property
    def epoch(self) -> str:
        return str(self.rows[0].data["epoch"])

    @property
    def arms(self) -> list[str]:
        return list(self.rows[0].data["arms"])

    @property
    def started(self) -> RunStarted:
        """With the contract under which it was last resumed."""
        started = cast(RunStarted, self.rows[0].event)
        terms = {key: self._terms[key] for key in ("contract", "settings", "prose")}
        return started.model_copy(update=terms) if self.revised else started

    @property
    def revised(self) -> bool:
        return self._terms is not self.rows[0].data

    @cached_property
    def _terms(self) -> dict[str, Any]:
        return next(row.data for row in reversed(self.rows) if row.data.get("contract"))

    @cached_property
    def objective(self) -> Objective:
        return Objective(self.started.goal, self.started.rubric)

    @property
    def alpha(self) -> float:
        return Promotion.model_validate(self.started.settings.get("promotion", {})).alpha

    def alpha_of(self, finding: records.Finding | None) -> float:
        return (finding and finding.alpha) or self.alpha

    def is_of_the_finding(self, arm: str) -> Callable[[records.Rollout], bool]:
        """Tells the rollouts on which an arm's holdout verdict rests from any others there."""
        verdicts = self.events(records.TrialClosed, arm)
        keeps = [closed.trial for closed in verdicts if closed.decision.keep]
        trial = None if self.events(records.HoldoutOpened, arm) or not keeps else keeps[-1]
        pairs = [closed.finding.pairs for closed in self.events(records.HoldoutClosed, arm)]
        slots = 2 * pairs[0] if trial and pairs else math.inf
        return lambda r: r.purpose == "holdout" and r.trial == trial and (r.slot or 0) < slots

    @property
    def resumable(self) -> bool:
        """The search of an earlier format chose its rollouts in a way that is gone."""
        return not self.ended and (self.is_inquiry or self.rows[0].data["format"] == FORMAT)

    @property
    def ended(self) -> bool:
        return any(row.type == "run_ended" for row in self.rows)

    @property
    def fork(self) -> Row | None:
        """Where a second history begins, if two branches went on with it and were merged."""
        return next((b for a, b in pairwise(self.rows) if b.data["seq"] <= a.data["seq"]), None)

    @property
    def is_search(self) -> bool:
        return self.arms[0] in get_args(records.SearchArm)

    @property
    def is_inquiry(self) -> bool:
        return self.arms[0] in ("compare", "trim")

    @property
    def only_asks(self) -> bool:
        """Whether it is a comparison or a dry run, which has no bearing on the live policy."""
        return self.is_inquiry and bool(self.rows[0].data["inquiry"]["sides"])

    @property
    def holdout_looks(self) -> list[Row]:
        """The row that opened each look at the holdout."""
        asked = self.is_inquiry and self.rows[0].data["inquiry"]["holdout"]
        return [
            row
            for row in self.rows
            if row.type == "holdout_opened"
            or (row.type == "trial_opened" and (asked or row.data["plan"].get("holdout_pairs")))
        ]

    @property
    def halt(self) -> str | None:
        """Why the run stopped, if it has not been resumed since."""
        marks = [row for row in self.rows if row.type in ("halted", "resumed")]
        return marks[-1].data.get("reason") if marks else None

    @property
    def waiting(self) -> records.Waiting | None:
        """The wait for an outage that was the run's last news."""
        last = self.rows[-1]
        return cast(records.Waiting, last.event) if last.type == "waiting" else None

    @property
    def finished(self) -> dict[str, ArmFinished]:
        return {r.arm: cast(ArmFinished, r.event) for r in self.rows if r.type == "arm_finished"}

    def events[E](self, kind: type[E], arm: str) -> list[E]:
        return [row.event for row in self.rows if row.arm == arm and isinstance(row.event, kind)]

    def proofs(self, arm: str) -> list[Proof]:
        opened, closed = records.TrialOpened, records.TrialClosed
        return proofs_among(self.events(opened, arm), self.events(closed, arm))

    @property
    def live_proofs(self) -> list[Proof]:
        """Those that changed the live policy. A trim's does so only if the holdout passed it."""
        closed = self.events(records.HoldoutClosed, "trim")
        passed = any(each.finding.verdict == "confirmed" for each in closed)
        return self.proofs("trim" if passed else "gate")

    def summary(self) -> dict[str, Any]:
        """What `run --json` prints. The top level speaks for `gate`, or else the only arm."""
        arms = {
            name: arm.model_dump(mode="json", exclude={"type": True, "unproved": {"policy"}})
            | {"champion": arm.champion.data(), "best": arm.best.data()}
            | {"proofs": [proof.model_dump(mode="json") for proof in self.proofs(name)]}
            for name, arm in self.finished.items()
        }
        started = self.rows[0].data
        return arms.get(self.arms[-1], {"verdict": None}) | {
            "run": self.id,
            "started": started.get("time"),
            "contract": self._terms["contract"],
            "epoch": self.epoch,
            "goal": started["goal"],
            "caveats": started["caveats"],
            "arms": arms,
        }
