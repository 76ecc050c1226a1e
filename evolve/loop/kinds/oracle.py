"""The contract's keys for `audit: oracle`."""

from typing import ClassVar

from evolve.loop.kinds.base import AuditSettings


class OracleAudit(AuditSettings):
    roles: ClassVar[tuple[str, ...]] = ("target",)
