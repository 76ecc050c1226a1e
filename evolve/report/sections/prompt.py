"""The whole prompt, with what has changed in it marked."""

from evolve.policy import Policy
from evolve.report.diffs import value_diff
from evolve.report.model import Block, Card, Diff, Section


def prompt_section(title: str, before: Policy, after: Policy, *, brief: bool = False) -> Section:
    """Other parts of a policy are shown only where they have changed."""
    old, new = ("\n\n".join(policy.prompt.values()) or None for policy in (before, after))
    lines = value_diff(old, new, whole=True)
    blocks: list[Block] = [Diff(lines, whole=True)] if lines else []
    was, now = before.sections(), after.sections()
    for place in was | now:
        if place[0] != "prompt" and was.get(place) != now.get(place):
            changed = Diff(value_diff(was.get(place), now.get(place), whole=True), whole=True)
            blocks.append(Card(".".join(place), [changed]))
    return Section("prompt", title, blocks, brief=brief and before.hash != after.hash, quote=True)
