"""Improve an LLM agent's policy by search, and learn the truth about the result."""

from importlib import import_module
from typing import TYPE_CHECKING

from evolve.common.errors import ApprovalNeeded, EvolveError, InputError
from evolve.common.version import __version__

if TYPE_CHECKING:
    from evolve.commands.api import Result, compare, search, trim
    from evolve.commands.optimize import Optimized, optimize
    from evolve.mutators.base import Brief
    from evolve.policy import Mutation, Policy
    from evolve.workspace.seeds import Seed

__all__ = [
    "ApprovalNeeded",
    "Brief",
    "EvolveError",
    "InputError",
    "Mutation",
    "Optimized",
    "Policy",
    "Result",
    "Seed",
    "__version__",
    "compare",
    "optimize",
    "search",
    "trim",
]

# Loaded on first use, so that the command line and `evolve.agent` start quickly.
_HOMES = {
    "Brief": "evolve.mutators.base",
    "Mutation": "evolve.policy",
    "Optimized": "evolve.commands.optimize",
    "Policy": "evolve.policy",
    "Result": "evolve.commands.api",
    "Seed": "evolve.workspace.seeds",
    "optimize": "evolve.commands.optimize",
    "search": "evolve.commands.api",
    "compare": "evolve.commands.api",
    "trim": "evolve.commands.api",
}

if not TYPE_CHECKING:
    # Python binds a subpackage to its parent when it is first imported. `evolve.search` must
    # stay the function, so the package of that name is imported now, and unbound.
    import_module("evolve.search")
    del globals()["search"]

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'evolve' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
