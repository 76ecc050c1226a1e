"""What differs between two texts, two values of a section, or two policies."""

import json
import re
from difflib import SequenceMatcher, unified_diff
from io import StringIO

from ruamel.yaml import YAML

from evolve.events import changes
from evolve.policy import SURFACES, Policy
from evolve.policy.mutation import Value
from evolve.report.model import Line
from evolve.store.proposals import Proposal

CONTEXT = 2
# Below this likeness, marking the changed words of a line would mark nearly all of them.
ALIKE = 0.5
MOST_WORDS_COMPARED = 2_000


def value_diff(before: Value, after: Value, *, whole: bool = False) -> list[Line]:
    """The changed lines with a few around them, or with `whole` every line."""
    old, new = _lines(before), _lines(after)
    matcher, lines = SequenceMatcher(None, old, new), list[Line]()
    for group in [matcher.get_opcodes()] if whole else matcher.get_grouped_opcodes(CONTEXT):
        if group and group[0][1]:
            lines.append(_whole(" ", "…"))
        for kind, a, b, c, d in group:
            if kind == "equal":
                lines += [_whole(" ", text) for text in old[a:b]]
            elif b - a == d - c:
                pairs = [_reworded(*both) for both in zip(old[a:b], new[c:d], strict=True)]
                lines += [pair[side] for side in (0, 1) for pair in pairs]
            else:
                lines += [_whole("-", t) for t in old[a:b]] + [_whole("+", t) for t in new[c:d]]
    return lines


def proposal_diff(proposal: Proposal, start: Policy | None) -> list[Line]:
    """What it changed, or would have changed in `start`. Of a list, only the new items."""
    if change := proposal.change:
        added = changes.added_items(change.previous, change.value)
        return value_diff(None, added) if added else value_diff(change.previous, change.value)
    if not ((proposed := proposal.proposed) and start):
        return []
    surface, section, value = proposed.mutation.change
    if proposed.added:
        return value_diff(None, proposed.added)
    return value_diff(start.get(surface, section), value)


def policy_diff(before: Policy, after: Policy) -> list[str]:
    """A unified diff of the policy files' content."""
    lines: list[str] = []
    for surface in SURFACES:
        old, new = (yaml_lines(policy.data().get(surface)) for policy in (before, after))
        path = f"state/policies/{surface}.yaml"
        lines += unified_diff(old, new, f"a/{path}", f"b/{path}", lineterm="")
    return lines


def yaml_lines(content: object) -> list[str]:
    yaml, out = YAML(), StringIO()
    yaml.width = 1 << 20
    yaml.indent(mapping=2, sequence=4, offset=2)
    if content:
        yaml.dump(content, out)
    return out.getvalue().splitlines()


def _lines(value: Value) -> list[str]:
    if isinstance(value, dict):
        return "\n\n".join(value.values()).splitlines()
    if isinstance(value, list):
        return [line for item in value for line in item.splitlines()] or ["[]"]
    if value is None:
        return []
    return (value.splitlines() if isinstance(value, str) else []) or [json.dumps(value)]


def _whole(sign: str, text: str) -> Line:
    return Line(sign, [(text, False)])


def _reworded(before: str, after: str) -> tuple[Line, Line]:
    old, new = (re.findall(r"\s+|\S+\s*", text) for text in (before, after))
    matcher = SequenceMatcher(None, old, new, autojunk=False)
    if len(old) + len(new) > MOST_WORDS_COMPARED or matcher.ratio() < ALIKE:
        return _whole("-", before), _whole("+", after)
    steps = matcher.get_opcodes()
    return (
        Line("-", [("".join(old[a:b]), kind != "equal") for kind, a, b, _, _ in steps if a < b]),
        Line("+", [("".join(new[c:d]), kind != "equal") for kind, _, _, c, d in steps if c < d]),
    )
