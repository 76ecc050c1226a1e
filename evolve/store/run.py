"""What the ledger says of one run."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, cast, get_args

from evolve.common.version import __version__
from evolve.events import records
from evolve.events.records import ArmFinished, RunStarted
from evolve.store.ledger import FORMAT, LedgerRow
from evolve.store.trials import Proof, Trial
from evolve.workspace.contract import Promotion
from evolve.workspace.epoch import library_versions
from evolve.workspace.metrics import Metric
from evolve.workspace.rubric import Objective


class HoldoutLook(NamedTuple):
    """A test that was planned on holdout cases."""

    arm: str
    time: str
    seeds: list[str]


@dataclass
class Run:
    """One run's rows of `results.jsonl`. The first is its `RunStarted`."""

    rows: list[LedgerRow]

    @property
    def id(self) -> str:
        return self.rows[0].run

    @property
    def format(self) -> int:
        return int(self.rows[0].data["format"])

    @property
    def epoch(self) -> str:
        return str(self.rows[0].data["epoch"])

    @property
    def began(self) -> str:
        return self.rows[0].time

    @property
    def goal(self) -> str:
        return str(self.rows[0].data["goal"])

    @property
    def holdout(self) -> str:
        """A hash of its holdout cases."""
        return str(self.rows[0].data["holdout"])

    @property
    def provenance(self) -> dict[str, Any]:
        """The models, versions and git commit that it began with."""
        return dict(self.rows[0].data.get("provenance", {}))

    @property
    def upgrades(self) -> list[str]:
        """The libraries whose versions are no longer those that it began with."""
        then = self.provenance.get("versions", {})
        now = {"evolve": __version__, **library_versions()}
        return [f"{n}, from {then[n]} to {now[n]}" for n in now if then.get(n, now[n]) != now[n]]

    @property
    def first_settings(self) -> dict[str, Any]:
        return dict(self.rows[0].data["settings"])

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
        metric = self.started.settings.get("metric")
        own = None if metric is None else Metric.model_validate(metric)
        return Objective(self.started.goal, self.started.rubric, own)

    @property
    def promotion(self) -> Promotion:
        return Promotion.model_validate(self.started.settings.get("promotion", {}))

    @property
    def alpha(self) -> float:
        return self.promotion.alpha

    def alpha_of(self, finding: records.Finding | None) -> float:
        return (finding and finding.alpha) or self.alpha

    @property
    def resumable(self) -> bool:
        """Whether it is unfinished, and of a format whose search this release can continue."""
        return not self.ended and (self.is_compare_or_trim or self.format == FORMAT)

    @property
    def ended(self) -> bool:
        return any(row.type == "run_ended" for row in self.rows)

    @property
    def fork(self) -> LedgerRow | None:
        """Where a second history begins, if two branches went on with it and were merged."""
        return next((b for a, b in pairwise(self.rows) if b.seq <= a.seq), None)

    @property
    def is_search(self) -> bool:
        return self.arms[0] in get_args(records.SearchArm)

    @property
    def is_compare_or_trim(self) -> bool:
        return self.arms[0] in ("compare", "trim")

    @property
    def is_read_only(self) -> bool:
        """Whether it is a comparison or a dry run, which has no bearing on the live policy."""
        return self.is_compare_or_trim and bool(self.rows[0].data["inquiry"]["sides"])

    @property
    def holdout_looks(self) -> list[HoldoutLook]:
        asked = self.is_compare_or_trim and self.rows[0].data["inquiry"]["holdout"]
        return [
            HoldoutLook(row.arm, row.time, row.data["plan"]["seeds"])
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

    def trials(self, arm: str) -> list[Trial]:
        return [trial for trial in self._trials if trial.arm == arm]

    @cached_property
    def _trials(self) -> list[Trial]:
        found: dict[tuple[str, int], Trial] = {}
        for row in (row for row in self.rows if row.type in ("trial_opened", "verdict")):
            match row.event:
                case records.TrialOpened() as opened:
                    found[row.arm, opened.trial] = Trial(self.id, row.arm, row.seq, opened)
                case records.TrialClosed() as closed if (row.arm, closed.trial) in found:
                    found[row.arm, closed.trial].decision = closed.decision
        return list(found.values())

    def proofs(self, arm: str) -> list[Proof]:
        return [proof for trial in self.trials(arm) if (proof := trial.proof)]

    def finding(self, arm: str) -> records.Finding | None:
        """What the holdout showed."""
        closed = (row for row in self.rows if (row.arm, row.type) == (arm, "holdout"))
        return next((cast(records.HoldoutClosed, row.event).finding for row in closed), None)

    @property
    def live_proofs(self) -> list[Proof]:
        """Those that changed the live policy. A trim's does so only if the holdout passed it."""
        trim = self.finding("trim")
        return self.proofs("trim" if trim and trim.verdict == "confirmed" else "gate")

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
            "started": self.began,
            "contract": self._terms["contract"],
            "epoch": self.epoch,
            "goal": self.goal,
            "caveats": started["caveats"],
            "arms": arms,
        }
