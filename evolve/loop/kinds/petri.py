"""The contract's keys for `audit: petri`."""

from typing import ClassVar

from evolve.loop.kinds.base import AuditSettings


class PetriAudit(AuditSettings):
    roles: ClassVar[tuple[str, ...]] = ("target", "auditor", "judge")
