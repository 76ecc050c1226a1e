"""What one rollout's model calls have cost, and whether it may make another."""

from contextvars import ContextVar
from dataclasses import dataclass, field

from evolve.audit.gaps import GapError
from evolve.common.money import Meter, Tokens
from evolve.common.protocol import Gap


@dataclass
class Account:
    """`rng` seeds a local model's sampling."""

    meter: Meter
    worst_usd: float | None = None
    rng: int = 0
    failures: dict[tuple[str, str], GapError] = field(default_factory=dict)
    """By role and purpose, why the latest request failed, even if the agent swallowed that."""
    unreported: bool = False
    closed: bool = False
    _guessed_usd: float = 0.0

    def activate(self) -> None:
        """Charge it the model calls of this task, and of the tasks that it starts."""
        _active.set(self)

    def admit(self, model: str, tokens: int) -> None:
        """Refuse a request whose input alone would take the rollout past `worst_usd`."""
        if self.closed:
            raise GapError(Gap.TIMEOUT, "The rollout has already ended.")
        if self.worst_usd is None:
            return
        spent, more = self.meter.usd + self._guessed_usd, self._price(Tokens(model, input=tokens))
        if more and spent + more > self.worst_usd:
            raise GapError(
                Gap.CUT_OFF,
                f"The rollout had cost ${spent:.4f}, and the next request would have passed "
                f"`audit.worst_usd` (${self.worst_usd:g}).",
            )

    def charge(self, role: str, tokens: Tokens | None, guess: Tokens) -> None:
        """The `guess` holds the rollout to `worst_usd` if no `tokens` were reported."""
        if tokens is None:
            self.unreported = True
            self._guessed_usd += self._price(guess)
        self.meter.charge(role, tokens or Tokens(guess.model))

    @property
    def failure(self) -> GapError | None:
        """The gap of the first role whose last request failed or was refused."""
        return next(iter(self.failures.values()), None)

    def _price(self, tokens: Tokens) -> float:
        return (self.meter.price and self.meter.price(tokens)) or 0.0


_active: ContextVar[Account] = ContextVar("account")


def active_account() -> Account:
    """The running rollout's. With none, no model may be called: its cost would be lost."""
    if (account := _active.get(None)) is None:
        raise RuntimeError("A model was called outside a rollout.")
    return account
