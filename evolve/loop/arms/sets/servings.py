"""Lets a mix serve several seeds, so that a server can keep its prompt in the cache."""

from dataclasses import dataclass

from evolve.loop.state import ArmState
from evolve.policy import Policy
from evolve.search.set_screen import SetScreen


@dataclass
class Serving:
    """`lift` is the mix's effect in log-odds, as it was believed when the mix was drawn."""

    mix: tuple[str, ...]
    policy: Policy
    lift: float
    generation: int
    first_seed: str = ""
    left: int = 0


class Servings:
    """The mixes that have seeds left to serve."""

    def __init__(self, state: ArmState, screen: SetScreen) -> None:
        self._state, self._screen, self._open = state, screen, list[Serving]()

    def open(self, serving: Serving, seed: str) -> None:
        serving.first_seed, serving.left = seed, self._state.contract.seeds_per_mix - 1
        self._open = [*self._open[-2 * self._state.budget.slots :], serving]

    def next(self) -> Serving | None:
        """The oldest whose first rollout has ended. Calls that start together all miss a cache."""
        # A mix that may break the agent, or holds what has been dropped, is not run again.
        if self._state.failures.in_a_row:
            self._open = []
        self._open = [each for each in self._open if each.left and self._is_current(each)]
        warm = (s for s in self._open if self._screen.has_run(s.policy.hash, s.first_seed))
        if serving := next(warm, None):
            serving.left -= 1
        return serving

    def _is_current(self, serving: Serving) -> bool:
        fates = (self._state.pool.candidates[name].fate.status for name in serving.mix)
        current = serving.generation == self._state.generation
        return current and all(fate in ("screening", "set_aside") for fate in fates)
