"""The prompt as the user wrote it. A judge checks answers against it, and sees no tuned text."""

from collections.abc import Sequence

from evolve.events.changes import parts
from evolve.events.records import Changed
from evolve.policy import Policy


def operator_prompt(policy: Policy, changes: Sequence[Changed]) -> str:
    """The current prompt with every tuned change undone, the latest first. Edits by hand stay."""
    sections: dict[str, object] = dict(policy.prompt)
    for change in (part for each in reversed(changes) for part in parts(each)):
        if change.surface != "prompt" or change.kind == "revert":
            continue
        if (present := sections.get(change.section)) == change.value:
            sections[change.section] = change.previous
        elif present:
            tuned = set(_lines(change.value)) - set(_lines(change.previous))
            own = (line for line in _lines(present) if line not in tuned or not line.strip())
            sections[change.section] = "\n".join(own)
    return "\n\n".join(str(text) for text in sections.values() if text)


def _lines(text: object) -> list[str]:
    return text.splitlines() if isinstance(text, str) else []
