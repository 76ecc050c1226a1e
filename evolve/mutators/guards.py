"""What every proposal must pass before a rollout is spent on it, whoever proposed it."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from evolve.common import words
from evolve.common.errors import InputError
from evolve.common.files import digest, parse_yaml
from evolve.common.schema import suggest
from evolve.events.changes import added_items
from evolve.events.records import Proposed
from evolve.mutators import guesses
from evolve.mutators.demo_text import demo_of
from evolve.mutators.quotations import Quotations
from evolve.mutators.rewrites import in_sections
from evolve.policy import Mutation, Policy
from evolve.policy.mutation import Value
from evolve.policy.surfaces import section_path
from evolve.prompts.named import sections_of
from evolve.prompts.sections import FRONT_MATTER
from evolve.prompts.templating import error_in, placeholders
from evolve.workspace.contract import Caps, Guess
from evolve.workspace.kinds.dataset import DatasetAudit
from evolve.workspace.loading import Workspace
from evolve.workspace.seeds import normalised

QUOTES_NAMED = 3
# A model's text that quotes cases in no more than this share of its lines just loses those lines.
MOST_QUOTING = 0.2
# What follows this in an objection is advice for the user.
HOW_TO_WAIVE = " If that is meant, add "
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")


def proposal(mutation: Mutation, champion: Policy) -> Proposed:
    """The event for a mutation. Its `key` ignores case, spacing and the base of a list."""
    mutation, added = in_sections(mutation, champion), None
    if mutation.surface == "tool_descriptions" or mutation.section == "forbidden_tools":
        added = added_items(champion.get(mutation.surface, mutation.section), mutation.value)
    texts = [normalised(text) for text in _texts(added or mutation.value)]
    key = digest([mutation.label, texts or mutation.value])
    return Proposed(id=mutation.id, key=key, mutation=mutation, added=added)


def oversized(candidate: Policy, champion: Policy, caps: Caps) -> str | None:
    """Why the candidate is too large, or None. A policy that is over a cap may still shrink."""
    before = {key: length_of(value) for key, value in champion.sections().items()}
    after = {key: length_of(value) for key, value in candidate.sections().items()}
    for (surface, section), length in after.items():
        if length > max(caps.section_chars, before.get((surface, section), 0)):
            limit = f"caps.section_chars is {caps.section_chars:,}"
            return f"{surface}.{section} would have {length:,} characters, and {limit}."
    if (total := sum(after.values())) > max(caps.policy_chars, sum(before.values())):
        limit = f"caps.policy_chars is {caps.policy_chars:,}"
        return f"The policy would have {total:,} characters, and {limit}."
    return None


def is_frozen(label: str, workspace: Workspace) -> bool:
    """Whether `mutator.frozen` matches this section. A pattern may leave out the surface."""
    names = (label, label.partition(".")[2], label.partition(".")[0])
    return any(fnmatchcase(n, p) for p in workspace.contract.mutator.frozen for n in names)


def unmatched_frozen(workspace: Workspace) -> list[str]:
    """A warning for each mistyped name, which would leave its section open to change."""
    labels = [f"{surface}.{section}" for surface, section in workspace.policy.sections()]
    names = [name for label in labels for name in (label, *label.split(".", 1))]
    return [
        f"`mutator.frozen` names `{pattern}`, which is no section. {suggest(pattern, labels)}"
        for pattern in workspace.contract.mutator.frozen
        if not any(fnmatchcase(name, pattern) for name in names)
    ]


class Guards:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._quotations = workspace, Quotations(workspace.seeds)
        self._tuning_quotations = Quotations(workspace.seeds.search)

    def objection(
        self, mutation: Mutation, champion: Policy, *, any_surface: bool = False
    ) -> str | None:
        """Why the mutation is refused, in words that are safe to show to the mutator.

        `any_surface` is for the user's own change, to which the look of a text is no objection.
        """
        contract = self._workspace.contract
        if not any_surface and mutation.surface not in contract.mutator.surfaces:
            allowed = ", ".join(contract.mutator.surfaces)
            return f"The contract lets the mutator change only: {allowed}."
        if astray := self._in_no_prompt(mutation):
            return astray
        mutation = in_sections(mutation, champion)
        candidate = mutation.apply(champion)
        if not any_surface and (frozen := self._frozen(mutation, champion, candidate)):
            return frozen
        previous = champion.get(mutation.surface, mutation.section)
        between = "\n\n" if mutation.is_whole else "\n"
        old, new = between.join(_texts(previous)), between.join(_texts(mutation.value))
        certain = (
            oversized(candidate, champion, contract.caps)
            or self._unknown_name(mutation)
            or self._bad_text(mutation.value, old, new)
            or _broken_front_matter(champion, candidate)
            or self._broken_template(champion, candidate)
        )
        if certain or new in self._own_demos:
            return certain
        waived = {*contract.mutator.allow, *(guesses.BY_WORDING if any_surface else ())}
        for guess, objection in self._guesses(old, new, self._around(mutation, champion)):
            if objection and guess not in waived:
                return f"{objection}{HOW_TO_WAIVE}`{guess}` to `mutator.allow`."
        return None

    def without_quotes(self, mutation: Mutation, champion: Policy) -> Mutation:
        """Less the lines that quote a case, if they are few. A stock phrase may be a whole case."""
        text, texts = mutation.value, texts_of(champion)
        if not isinstance(text, str) or "quotes" in self._workspace.contract.mutator.allow:
            return mutation
        lines = text.splitlines()
        left = [line for line in lines if not self._quotations.added(line, texts)]
        few = len(lines) - len(left) <= MOST_QUOTING * sum(bool(line.strip()) for line in lines)
        if len(left) == len(lines) or not few:
            return mutation
        return Mutation.model_validate(mutation.model_dump() | {"value": "\n".join(left)})

    def _in_no_prompt(self, mutation: Mutation) -> str | None:
        names = [f"{name}:" for name in self._workspace.named_prompts]
        if names and mutation.surface == "prompt" and not mutation.section.startswith(tuple(names)):
            return (
                f"There are several prompts, so a section's name starts with {' or '.join(names)}"
            )
        return None

    def _around(self, mutation: Mutation, champion: Policy) -> Policy:
        """Of several prompts, the one that it changes: each has placeholders of its own."""
        if mutation.surface != "prompt" or not self._workspace.named_prompts:
            return champion
        return Policy(prompt=sections_of(mutation.section.partition(":")[0], champion.prompt))

    def _frozen(self, mutation: Mutation, champion: Policy, candidate: Policy) -> str | None:
        if is_frozen(mutation.label, self._workspace):
            return "The contract freezes this section."
        old, new = champion.prompt, candidate.prompt
        for name in old | new:
            if old.get(name) != new.get(name) and is_frozen(f"prompt.{name}", self._workspace):
                return f"The contract freezes `{name}`, so a rewrite must keep it word for word."
        return None

    def _guesses(self, old: str, new: str, champion: Policy) -> Iterator[tuple[Guess, str | None]]:
        texts = texts_of(champion)
        yield from guesses.by_wording(new, texts)
        yield "placeholders", guesses.about_placeholders(old, new, texts)
        if new and self._quotations.added(new, texts):
            # To name a line that quotes an unseen case would show that case to the mutator.
            lines = [
                line for line in new.splitlines() if self._tuning_quotations.added(line, texts)
            ][:QUOTES_NAMED]
            where = "".join(f" in {words.one_line(line, 100)!r}," for line in lines).rstrip(",")
            yield "quotes", f"The text quotes a case{where}. State the general rule instead."

    @cached_property
    def _own_demos(self) -> set[str | None]:
        """The user's examples are known to be no seeds, however much they look like them."""
        return {demo_of(seed, self._workspace) for seed in self._workspace.examples}

    def _broken_template(self, champion: Policy, candidate: Policy) -> str | None:
        audit = self._workspace.contract.audit
        before, after = ("\n\n".join(policy.prompt.values()) for policy in (champion, candidate))
        syntax = audit.template if isinstance(audit, DatasetAudit) else "none"
        if "{%" in before and any(not each.name for each in placeholders(before)):
            syntax = "jinja"
        if syntax != "none" and (error := error_in(after, syntax)) and not error_in(before, syntax):
            return f"The prompt's template could no longer be filled: {error.rstrip('.')}."
        return None

    def _unknown_name(self, mutation: Mutation) -> str | None:
        if mutation.value is None:
            return None
        inventory, name = (
            self._workspace.inventory,
            section_path(mutation.surface, mutation.section)[0],
        )
        listed = mutation.value if isinstance(mutation.value, list) else []
        uses = {
            "tool_descriptions": [("tool", inventory.tools, [name])],
            "tool_policy": [("tool", inventory.tools, listed)],
            "skill_catalog": [("skill", inventory.skills, [name])],
            "agent_contracts": [
                ("sub-agent", inventory.agents, [name]),
                ("tool", inventory.tools, listed),
            ],
        }
        for kind, known, names in uses.get(mutation.surface, []):
            for used in names:
                if known is not None and used not in known:
                    return f"The agent has no {kind} `{used}`. {suggest(used, sorted(known))}"
        return None

    def _bad_text(self, value: Value, old: str, new: str) -> str | None:
        if any(not text.strip() for text in _texts(value)):
            return "The text is empty. A value of null deletes a section."
        if name := self._workspace.masker.found_in(new):
            return f"The text holds the value of {name}."
        if set(_CONTROL.findall(new)) - set(old):
            return "The text holds control characters."
        return None


def _broken_front_matter(champion: Policy, candidate: Policy) -> str | None:
    """A `SKILL.md` is found by its front matter: by its keys, and the value of `name`."""
    before, after = _front_matter(champion), _front_matter(candidate)
    lost = [key for key, value in before.items() if key not in after or (value and not after[key])]
    if before and (lost or before.get("name") != after.get("name")):
        keys = ", ".join(map(str, before))
        return (
            f"The front matter must stay valid YAML between `---` lines, with its name and: {keys}."
        )
    return None


def _front_matter(policy: Policy) -> dict[object, object]:
    found = FRONT_MATTER.match(next(iter(policy.prompt.values()), ""))
    try:
        content = parse_yaml(found[1], Path()) if found else None
    except InputError:
        return {}
    return content if isinstance(content, dict) else {}


def texts_of(policy: Policy) -> list[str]:
    return [text for value in policy.sections().values() for text in _texts(value)]


def _texts(value: Value) -> list[str]:
    if isinstance(value, dict):
        return list(value.values())
    return [value] if isinstance(value, str) else value if isinstance(value, list) else []


def length_of(value: Value) -> int:
    return sum(map(len, _texts(value)))
