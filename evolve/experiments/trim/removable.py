"""Which sections of a prompt `trim` may take out."""

import re
from contextlib import suppress

from pydantic import ValidationError

from evolve.events.records import Proposed
from evolve.mutators.guards import is_frozen, proposal
from evolve.policy import Mutation, Policy
from evolve.prompts.sections import FRONT_MATTER
from evolve.prompts.templating import placeholders
from evolve.workspace.loading import Workspace

_TAG_LINE = re.compile(r"^[ \t]*<(/?)([A-Za-z][\w-]*)(?: [^>\n]*)?>[ \t]*$", re.MULTILINE)


def removals(policy: Policy) -> dict[str, Proposed]:
    """By section. One that is named like a measurement setting cannot be changed."""
    found = {}
    for name in policy.prompt:
        with suppress(ValidationError):
            removal = Mutation(
                surface="prompt", section=name, value=None, hypothesis="The prompt does without it."
            )
            found[name] = proposal(removal, policy)
    return found


def protected(policy: Policy, workspace: Workspace) -> dict[str, str]:
    """Why each section that must stay does so."""
    found, possible = {}, removals(policy)
    for at, (name, text) in enumerate(policy.prompt.items()):
        reasons = {
            "frozen": is_frozen(f"prompt.{name}", workspace) or name not in possible,
            "placeholder": bool(placeholders(text)),
            "structure": (not at and FRONT_MATTER.match(text)) or _holds_half_a_tag(text, policy),
        }
        if reason := next((reason for reason, holds in reasons.items() if holds), None):
            found[name] = reason
    return found


def _holds_half_a_tag(text: str, policy: Policy) -> bool:
    whole = "\n".join(policy.prompt.values())
    halves = ((f"<{name}", f"</{name}>")[not closes] for closes, name in _TAG_LINE.findall(text))
    return any(other in whole and other not in text for other in halves)
