"""The seven typed surfaces, mutations, snapshots and override loading."""

from evolve.policy.mutation import Mutation
from evolve.policy.overrides import load_overrides, write_overrides
from evolve.policy.store import load_policy
from evolve.policy.surfaces import SURFACES, Policy, Surface

__all__ = [
    "SURFACES",
    "Mutation",
    "Policy",
    "Surface",
    "load_overrides",
    "load_policy",
    "write_overrides",
]
