"""The contract's keys for `audit: inspect`."""

from typing import ClassVar

from evolve.loop.kinds.base import AuditSettings


class InspectAudit(AuditSettings):
    roles: ClassVar[tuple[str, ...]] = ("target",)
