"""How the agent runtime is set up: the contract's `runtime` key. No mutation can change it."""

from evolve.schema import Strict


class RuntimeSettings(Strict):
    max_rounds: int | None = 12
