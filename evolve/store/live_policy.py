"""How much of what the ledger proved is true of the policy that is live now. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from evolve.events import changes
from evolve.events.records import ArmFinished, Changed
from evolve.policy import Policy
from evolve.store.trials import Proof


class Checked(NamedTuple):
    """A search whose changes met the holdout and stayed. `time` is when it ended."""

    run: str
    time: str
    arm: ArmFinished


@dataclass(frozen=True)
class LivePolicy:
    """The live policy beside its history.

    `made` is each change to the live policy with its time. All lists are oldest first.
    """

    policy: Policy
    made: Sequence[tuple[str, Changed]]
    proofs: Sequence[Proof]
    checks: Sequence[Checked]

    @cached_property
    def latest(self) -> dict[str, Changed]:
        return {change.id: change for _, change in self.made}

    @cached_property
    def held(self) -> dict[str, Changed]:
        """The changes that the live policy holds."""
        return {
            name: change
            for name, change in self.latest.items()
            if change.kind != "revert" and changes.stands(change, self.policy)
        }

    @cached_property
    def check(self) -> Checked | None:
        """The holdout that measured this very policy, or else the last that measured part of it."""
        newest = self.checks[::-1]
        same = [each for each in newest if each.arm.champion.hash == self.policy.hash]
        part = (each for each in newest if self.held.keys() & set(each.arm.checked))
        return same[0] if same else next(part, None)

    @property
    def measured(self) -> bool:
        """Whether a holdout measured the live policy exactly as it is."""
        return bool(self.check and self.check.arm.champion.hash == self.policy.hash)

    @property
    def unchecked(self) -> list[str]:
        """Changes that are live, and came after the holdout."""
        since = self.check.time if self.check else ""
        later = {change.id for time, change in self.made if time > since}
        return [] if self.measured else [name for name in self.held if name in later]

    @cached_property
    def _proofs(self) -> dict[str, Proof]:
        return {name: proof for proof in self.proofs for name in proof.ids}

    def proof_of(self, name: str) -> Proof | None:
        """The test that last put this change in the policy. None if the user applied it."""
        kinds = [c.kind for _, c in self.made if c.id == name and c.kind != "revert"]
        return self._proofs.get(name) if kinds[-1:] == ["keep"] else None

    def reverted(self, ids: Sequence[str]) -> list[str]:
        return [name for name in ids if name in self.latest and self.latest[name].kind == "revert"]

    @property
    def broken(self) -> list[Proof]:
        """Sets of which one change has been reverted, while others are still live."""
        partial = (p for p in self.proofs if p.is_set and self.reverted(p.ids))
        return [p for p in partial if any(self._proofs[n] is p for n in p.ids if n in self.held)]

    def data(self) -> dict[str, Any]:
        """What `status --json` prints under `live`."""
        return {
            "changes": list(self.held),
            "checked_by": self.check.run if self.check else None,
            "measured": self.measured,
            "unchecked": self.unchecked,
            "broken_sets": {proof.id: self.reverted(proof.ids) for proof in self.broken},
        }
