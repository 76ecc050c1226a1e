"""Making and undoing the change of one section. No I/O."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from evolve.events.records import Changed, Proposed
from evolve.policy import Policy, Surface
from evolve.policy.mutation import Value
from evolve.policy.surfaces import WHOLE


def added_items(previous: Value, value: Value) -> list[str] | None:
    """The new items, if `value` is the list `previous` with more at its end."""
    base = [] if previous is None else previous
    if isinstance(value, list) and isinstance(base, list) and value[: len(base)] == base:
        return value[len(base) :] or None
    return None


def rebased(proposed: Proposed, policy: Policy) -> tuple[Surface, str, Value]:
    """The change that a mutation makes to this policy. Items for a list go at its present end."""
    surface, section, value = proposed.mutation.change
    return (
        surface,
        section,
        _extended(policy.get(surface, section), proposed) if proposed.added else value,
    )


def _extended(present: list[str] | None, proposed: Proposed) -> list[str]:
    items = present or []
    return items + [item for item in proposed.added or () if item not in items]


def combined(proposals: Iterable[Proposed], policy: Policy) -> Policy:
    """The policy with all of them, in this order. Additions to one list add up."""
    values: dict[tuple[Surface, str], Any] = {}
    for proposed in proposals:
        surface, section, value = proposed.mutation.change
        if proposed.added:
            place = surface, section
            value = _extended(values[place] if place in values else policy.get(*place), proposed)
        values[surface, section] = value
    return policy.with_sections(*((*place, value) for place, value in values.items()))


def making(
    proposed: Proposed,
    policy: Policy,
    kind: Literal["keep", "apply"],
    live: bool,
    set_size: int = 1,
) -> Changed:
    surface, section, value = rebased(proposed, policy)
    after = proposed.mutation.model_copy(update={"value": value}).apply(policy)
    return Changed(
        id=proposed.id,
        kind=kind,
        live=live,
        surface=surface,
        section=section,
        previous=policy.get(surface, section),
        value=after.get(surface, section),
        position=list(policy.prompt).index(section) if section in policy.prompt else None,
        set_size=set_size,
        policy=after.hash,
        hypothesis=proposed.mutation.hypothesis,
    )


def parts(change: Changed) -> list[Changed]:
    """A rewrite of the whole prompt as a change of each section that it touched."""
    old, new = change.previous, change.value
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [change]
    return [
        change.model_copy(update={"section": n, "previous": old.get(n), "value": new.get(n)})
        for n in old | new
        if old.get(n) != new.get(n)
    ]


def stands(change: Changed, policy: Policy) -> bool:
    """Whether the policy still holds what this change put there, or of a rewrite some of it."""
    if change.section == WHOLE:
        written = [part for part in parts(change) if part.value] or parts(change)
        return any(stands(part, policy) for part in written)
    present, added = (
        policy.get(change.surface, change.section),
        added_items(change.previous, change.value),
    )
    if added and isinstance(present, list):
        return set(added) <= set(present)
    return bool(present == change.value)


def undoing(change: Changed, policy: Policy, reason: str, empty: Value = None) -> Changed:
    """Restores the section. Items that were added to a list since then stay in it.

    Items that were taken out since then stay out, and a list that has none left becomes `empty`.
    """
    present, restored = policy.get(change.surface, change.section), change.previous
    if isinstance(restored, dict):
        texts = present | {p.section: p.previous for p in parts(change) if stands(p, policy)}
        restored = {name: texts[name] for name in restored | texts if texts.get(name) is not None}
    elif present != change.value and (added := added_items(change.previous, change.value)):
        left = [item for item in present or [] if item not in added]
        restored = left or (empty if change.previous else change.previous)
    undo = {"kind": "revert", "previous": present, "value": restored, "reason": reason}
    undone = change.model_copy(update=undo)
    return undone.model_copy(update={"policy": applied(undone, policy).hash})


def without(made: Sequence[Changed], policy: Policy) -> Policy:
    """The policy with these changes undone, the last one first."""
    for change in reversed(made):
        policy = applied(undoing(change, policy, ""), policy)
    return policy


def applied(change: Changed, policy: Policy) -> Policy:
    """The policy after the change. A prompt section that comes back takes its old place."""
    after = policy.with_sections((change.surface, change.section, change.value))
    returning = change.section in after.prompt and change.section not in policy.prompt
    if change.position is None or not returning:
        return after
    sections = list(policy.prompt.items())
    sections.insert(change.position, (change.section, after.prompt[change.section]))
    return Policy.model_validate(after.data() | {"prompt": dict(sections)})
