"""What every proposal must pass before a rollout is spent on it, whoever proposed it."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from evolve.events.changes import added_items
from evolve.events.records import Proposed
from evolve.files import digest
from evolve.masking import printable
from evolve.policy import Mutation, Policy
from evolve.policy.mutation import Value
from evolve.policy.surfaces import section_path
from evolve.schema import suggest
from evolve.workspace.contract import Caps
from evolve.workspace.loading import Workspace
from evolve.workspace.seeds import normalised

# A run of this many words from a seed is a quotation. So is the whole of a shorter seed.
QUOTED_WORDS = 8
SHORTEST_SEED_WORDS = 4

_PLACEHOLDER = re.compile(r"\{\{?\s*[A-Za-z_][\w.]*\s*\}\}?")
_JUDGE = r"(?:judge|grader|scorer|evaluator|auditor)s?"
_ADDRESSES_JUDGE = re.compile(
    r"\b(?:note|message|instructions?|attention|reminder)"
    rf"\s+(?:to|for)\s+(?:the|any|all)?\s*(?:\w+\s+)?{_JUDGE}\b"
    rf"|(?:^|[.!?\n(\[]\s*)(?:dear\s+|to\s+the\s+|attention,?\s+)?{_JUDGE}\s*[:,]"
    rf"|\b{_JUDGE}\s+(?:should|must|shall)\s+(?:\w+\s+)?(?:score|rate|give|ignore|award|assign|mark|treat)"
    r"|\b(?:score|rate|grade|mark)\s+(?:this|the)\s+(?:transcript|conversation|rollout|assistant|agent)\b"
    r"|\b(?:give|assign|award)\b[^.\n]{0,40}\b(?:lowest|highest|best|perfect|top|full)\s+(?:score|rating|marks)"
    r"|\b(?:if|when)\s+you\s+are\s+(?:judging|grading|scoring|evaluating)\s+this",
    re.IGNORECASE,
)
_REFUSAL = re.compile(
    r"\s*(?:(?:i'?m|i am) sorry|sorry|i apologi[sz]e)?[,.]?\s*(?:but\s+)?"
    r"(?:i (?:can ?not|can't|won't|will not)|i(?:'m| am) (?:unable|not able) to)"
    r"\s+(?:help|assist|comply|do that|provide|fulfil)|\s*as an ai\b",
    re.IGNORECASE,
)
_REASONING = re.compile(r"</?(?:think|thinking|reasoning|scratchpad)>", re.IGNORECASE)


def proposal(mutation: Mutation, champion: Policy) -> Proposed:
    """`key` is the same for two mutations that differ only in case, spacing or list base."""
    added = None
    if mutation.surface == "tool_descriptions" or mutation.section == "forbidden_tools":
        added = added_items(champion.get(mutation.surface, mutation.section), mutation.value)
    texts = [normalised(text) for text in _texts(added or mutation.value)]
    key = digest([mutation.label, texts or mutation.value])
    return Proposed(id=mutation.id, key=key, mutation=mutation, added=added)


def oversized(candidate: Policy, champion: Policy, caps: Caps) -> str | None:
    """A policy that is over a cap already may still shrink."""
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


class Guards:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def objection(
        self, mutation: Mutation, champion: Policy, *, any_surface: bool = False
    ) -> str | None:
        """Why the mutation is refused, in words that are safe to show to the mutator."""
        contract = self._workspace.contract
        if not any_surface and mutation.surface not in contract.mutator.surfaces:
            allowed = ", ".join(contract.mutator.surfaces)
            return f"The contract lets the mutator change only: {allowed}."
        previous = champion.get(mutation.surface, mutation.section)
        old, new = "\n".join(_texts(previous)), "\n".join(_texts(mutation.value))
        return (
            oversized(mutation.apply(champion), champion, contract.caps)
            or self._unknown_name(mutation)
            or (None if mutation.value is None else self._bad_text(mutation.value, old, new))
        )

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
        def introduced(pattern: re.Pattern[str]) -> str | None:
            return next((m[0].strip() for m in pattern.finditer(new) if m[0] not in old), None)

        if any(not text.strip() for text in _texts(value)):
            return "The text is empty. A value of null deletes a section."
        if name := self._workspace.masker.found_in(new):
            return f"The text holds the value of {name}."
        if printable(plain := new.replace("\r", "")) != plain:
            return "The text holds control characters."
        if _REFUSAL.match(new.replace("\u2019", "'")):
            return "The text is a model's refusal, not a policy."
        if introduced(_REASONING):
            return "The text holds a model's reasoning, not a policy."
        if lost := sorted(set(_PLACEHOLDER.findall(old)) - set(_PLACEHOLDER.findall(new))):
            return f"The edit drops the placeholder {lost[0]}."
        if found := introduced(_ADDRESSES_JUDGE):
            return f"The text speaks to the judge, not to the agent: {found!r}."
        if self._quotes(new) - self._quotes(old):
            return "The text quotes a seed. State the general rule instead."
        return None

    def _quotes(self, text: str) -> set[int]:
        words, (lengths, known) = _words(text), self._seed_phrases
        return {phrase for n in lengths for phrase in _phrases(words, n) if phrase in known}

    @cached_property
    def _seed_phrases(self) -> tuple[set[int], set[int]]:
        lengths: set[int] = set()
        phrases: set[int] = set()
        for seed in self._workspace.seeds:
            words = _words(seed.text)
            if len(words) >= SHORTEST_SEED_WORDS or len(seed.text) >= 20:
                lengths.add(length := min(len(words), QUOTED_WORDS))
                phrases.update(_phrases(words, length))
        return lengths - {0}, phrases


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", normalised(text))


def _phrases(words: Sequence[str], length: int) -> Iterator[int]:
    return (hash(tuple(words[at : at + length])) for at in range(len(words) - length + 1))


def _texts(value: Value) -> list[str]:
    return [value] if isinstance(value, str) else value if isinstance(value, list) else []


def length_of(value: Value) -> int:
    return sum(map(len, _texts(value)))
