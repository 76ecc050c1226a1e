"""What a mutator is told, and what it gives back."""

from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field

from evolve.common.money import Tokens
from evolve.policy import Mutation, Policy, Surface
from evolve.workspace.kinds.base import Inventory
from evolve.workspace.rubric import Rubric
from evolve.workspace.seeds import Seed


@dataclass(frozen=True)
class Failure:
    """A rollout on a search seed. `log` is its transcript's file, and `answer` what it answered.

    It is `stale` if it ran without some of the parent's changes. An extraction has a score for each
    of its `fields`.
    """

    seed: Seed
    scores: Mapping[str, float]
    note: str
    log: str | None = None
    answer: str | None = None
    stale: bool = False
    fields: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Attempt:
    """An earlier proposal and what became of it. `mutation` is None if it was refused.

    `gain` is the screen's estimate in the goal's units, from so many `rollouts`. It is `taken` if
    the parent holds it.
    """

    mutation: Mutation | None
    status: str
    reason: str
    gain: float | None = None
    rollouts: int = 0
    taken: bool = False


@dataclass(frozen=True)
class Diagnosis:
    """What all of a search's rollouts say of its cases.

    `latest` has, for each case that was run, the rollout that is most like one of the parent, and
    `unrun` the others that may be shown. `suspects` are the ids of cases whose label may be wrong.
    `mended` and `broken` have the cases that each proposal was seen to flip, by its id.
    """

    latest: Sequence[Failure] = ()
    unrun: Sequence[Seed] = ()
    suspects: Container[str] = ()
    mended: Mapping[str, Sequence[Seed]] = field(default_factory=dict)
    broken: Mapping[str, Sequence[Seed]] = field(default_factory=dict)


@dataclass(frozen=True)
class Brief:
    """All that a mutator may know. Nothing in it comes from the holdout.

    `champion` is the search's parent. `failures` has a rollout for each seed that it fails, with
    `worst` at its start, and `successes` for each that it passes. `added` names seeds that came by
    `evolve add`. Only a model gets a `diagnosis`, which is slow to make. If there is an `original`,
    what is wanted is a tidy version of the parent, in the form of that policy.
    """

    prose: str
    goal: str
    rubric: Rubric
    champion: Policy
    surfaces: tuple[Surface, ...]
    inventory: Inventory
    worst: Sequence[Failure]
    history: Sequence[Attempt]
    count: int
    failures: Sequence[Failure] = ()
    successes: Sequence[Failure] = ()
    added: frozenset[str] = frozenset()
    diagnosis: Diagnosis = field(default_factory=Diagnosis)
    original: Policy | None = None


@dataclass(frozen=True)
class Unusable:
    """What was offered as a proposal but is none."""

    text: str
    reason: str


NOTHING_TO_ADD = Unusable("", "The mutator had nothing to add.")


@dataclass(frozen=True)
class Offer:
    """A mutator's reply.

    If it was written `from_failures`, `read` may name those that it was shown. A model has
    `written` so many tokens for it.
    """

    proposals: Sequence[Mutation | Unusable] = field(default_factory=tuple)
    exhausted: bool = False
    error: str | None = None
    usd: float | None = 0.0
    usage: Tokens | None = None
    from_failures: bool = False
    read: Sequence[str] = ()
    written: int = 0


ProposeFunction = Callable[[Brief], Mutation | Awaitable[Mutation | None] | None]


class Mutator:
    # A list is read to its end: a line that is refused costs no candidate and is no failure.
    listed = False
    # A slow mutator works beside the rollouts.
    slow = False
    fewest = 1
    # The most that its next call may have a model write.
    max_tokens = 0

    def resume(self, offered: int, tried: Container[str]) -> None:
        """Learn how many proposals this arm has had, and the keys of those that are duplicates."""

    def tidier(self) -> "Mutator | None":
        """The mutator that answers a brief which asks for a tidy version, if any does."""
        return None

    def worst_usd(self, brief: Brief) -> float:
        return 0.0

    def propose(self, brief: Brief) -> Offer:
        raise NotImplementedError
