"""What a policy scores, and what it takes to run: its size, tokens, cost and time."""

from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import NamedTuple

from evolve.events.records import Rollout, Side
from evolve.mutators.guards import length_of
from evolve.policy import Policy
from evolve.store.arm import Pair
from evolve.store.run import Run
from evolve.workspace.rubric import Objective, Reader


class Footprint(NamedTuple):
    """The last four are for one rollout, and None where the audit does not report them."""

    name: str
    model: str | None
    policy: str
    characters: int
    scores: dict[str, float]
    gaps: int
    input_tokens: float | None
    output_tokens: float | None
    usd: float | None
    seconds: float | None

    @property
    def tokens(self) -> float:
        return (self.input_tokens or 0.0) + (self.output_tokens or 0.0)


def footprints(run: Run, sides: Sequence[Side], pairs: Sequence[Pair]) -> list[Footprint]:
    objective, settings = run.objective, run.started.settings
    # A batch's rollouts end together, so only their mean says how long one takes.
    usual = fmean if settings["audit"].get("batch", 1) > 1 else median
    found = []
    for at, side in enumerate(sides):
        scored = [pair[at] for pair in pairs if not pair[at].gap]
        used = [own for rollout in scored if (own := _own(rollout.usage))]
        read = [sum(t.read for t in own) for own in used]
        costs = [cost for rollout in scored if (cost := usd_of(rollout)) is not None]
        found.append(
            Footprint(
                side.name,
                (settings.get("models", {}) | side.models).get("target"),
                side.policy.hash,
                size_of(side.policy),
                _scores(pairs, at, objective),
                len(pairs) - len(scored),
                fmean(read) if used else None,
                fmean(sum(t.output for t in own) for own in used) if used else None,
                fmean(costs) if costs else None,
                usual([rollout.seconds for rollout in scored]) if scored else None,
            )
        )
    return found


def size_of(policy: Policy) -> int:
    return sum(map(length_of, policy.sections().values()))


def usd_of(rollout: Rollout) -> float | None:
    """None if it is unknown, or was only charged at the worst case."""
    guessed = rollout.unpriced or (rollout.usd or {}).get("unreported")
    return None if guessed else sum(_own(rollout.usd))


def _own[T](by_role: Mapping[str, T] | None) -> list[T]:
    """The agent's own share, where the audit tells it from that of judges."""
    found = by_role or {}
    return [found["target"]] if "target" in found else list(found.values())


def _scores(pairs: Sequence[Pair], at: int, objective: Objective) -> dict[str, float]:
    """Means over the pairs in which both sides have the score. The goal comes first."""
    readers: dict[str, tuple[Reader, int]] = {objective.goal: (objective.value, objective.sign)}
    for name in (*objective.critical, *objective.rubric):
        readers.setdefault(name, (objective.reader(name), objective.rubric[name].sign))
    found = {}
    for name, (read, sign) in readers.items():
        both = ([v for r in pair if (v := read(r.scores)) is not None] for pair in pairs)
        if own := [values[at] for values in both if len(values) == 2]:
            found[name] = sign * fmean(own) + 0.0
    return found
