"""What one side of a comparison scores, and takes to run. No I/O."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean, median
from typing import NamedTuple

from evolve.events.records import Rollout, RunStarted, Side
from evolve.mutators.guards import length_of
from evolve.policy import Policy
from evolve.proof.gate import Measured
from evolve.report import words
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


def footprints(
    started: RunStarted, sides: Sequence[Side], pairs: Sequence[Measured]
) -> list[Footprint]:
    objective, settings = Objective(started.goal, started.rubric), started.settings
    # A batch's rollouts end together, so only their mean says how long one takes.
    usual = fmean if settings["audit"].get("batch", 1) > 1 else median
    found = []
    for at, side in enumerate(sides):
        scored = [pair[at] for pair in pairs if not pair[at].gap]
        used = [own for rollout in scored if (own := _own(rollout.usage))]
        read = [sum(t.input + t.cache_read + t.cache_write for t in own) for own in used]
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


def side_by_side(a: Footprint, b: Footprint, objective: Objective) -> Iterator[tuple[str, ...]]:
    """A label, each side's figure, and the change. What neither side reports is left out."""
    if a.model or b.model:
        yield "Model", a.model or "its own", b.model or "its own", ""
    for name, was in a.scores.items():
        dimension, now = objective.rubric.get(name), b.scores[name]
        critical = "critical; " if name in objective.critical else ""
        label = f"{name} ({critical}{dimension.better if dimension else 'higher'} is better)"
        yield label, words.number(was), words.number(now), words.number(round(now - was, 9), True)
    whole = "{:,.0f}".format
    rows: list[tuple[str, float | None, float | None, Callable[[float], str]]] = [
        ("Characters in the policy", a.characters, b.characters, whole),
        ("Input tokens a rollout", a.input_tokens, b.input_tokens, whole),
        ("Output tokens a rollout", a.output_tokens, b.output_tokens, whole),
        ("Cost of 1,000 rollouts", a.usd, b.usd, lambda usd: words.usd(1000 * usd)),
        ("Seconds a rollout", a.seconds, b.seconds, "{:,.2f}".format),
    ]
    for label, old, new, shown in rows:
        if old is not None or new is not None:
            before, after = ("unknown" if value is None else shown(value) for value in (old, new))
            change = f"{new / old - 1:+.0%}" if old and new is not None and before != after else ""
            yield label, before, after, change


def size_of(policy: Policy) -> int:
    return sum(map(length_of, policy.sections().values()))


def tokens_of(rollout: Rollout) -> float:
    return sum(t.input + t.output + t.cache_read + t.cache_write for t in _own(rollout.usage))


def usd_of(rollout: Rollout) -> float | None:
    """None if it is unknown, or was only charged at the worst case."""
    guessed = rollout.unpriced or (rollout.usd or {}).get("unreported")
    return None if guessed else sum(_own(rollout.usd))


def _own[T](by_role: Mapping[str, T] | None) -> list[T]:
    """The agent's own share, where the audit tells it from that of judges."""
    found = by_role or {}
    return [found["target"]] if "target" in found else list(found.values())


def _scores(pairs: Sequence[Measured], at: int, objective: Objective) -> dict[str, float]:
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
