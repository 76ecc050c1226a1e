"""A rewrite of the whole prompt, split into sections as the prompt is."""

import re

from evolve.agent import DEMO
from evolve.policy import Mutation, Policy
from evolve.prompts.sections import Outline, free_name
from evolve.workspace.source import LONGEST_SECTION

# A section keeps its name if it shares this much of its words with the old one.
ALIKE = 0.3
# A sentence is still there if a section of the rewrite has this share of its words.
STILL_THERE = 0.7


def in_sections(mutation: Mutation, parent: Policy) -> Mutation:
    """Sections that are still there keep their names and their order.

    A text with no examples of its own keeps the parent's, so that nobody has to copy them out.
    """
    if not mutation.is_whole:
        return mutation
    value = mutation.value
    text = "\n\n".join(value.values()) if isinstance(value, dict) else str(value)
    demos = demos_in(parent)
    prose = {name: section for name, section in parent.prompt.items() if name not in demos}
    sections = Outline("", {}).holding(prose).edited(text, LONGEST_SECTION).sections
    named: dict[str, str] = {}
    for name, section in sections.items():
        kept = name not in prose or _is_a_version(section, prose[name])
        named[name if kept else free_name(section, {*sections, *named, *parent.prompt})] = section
    named = named if DEMO.search(text) else _with_demos(named, parent)
    return Mutation.model_validate(mutation.model_dump() | {"value": named})


def demos_in(policy: Policy) -> dict[str, str]:
    return {name: text for name, text in policy.prompt.items() if DEMO.fullmatch(text)}


def lost_sentences(original: Policy, parent: Policy, rewritten: Policy) -> list[str]:
    """The user's own that the parent has and the rewrite lacks. Perhaps no case tests them."""
    lost = []
    before, after = "\n".join(parent.prompt.values()), list(map(_words, rewritten.prompt.values()))
    for text in original.prompt.values():
        for sentence in [text] if DEMO.fullmatch(text) else re.split(r"(?<=[.!?:])\s+|\n", text):
            words = _words(sentence)
            there = any(len(words & section) >= STILL_THERE * len(words) for section in after)
            if sentence in before and not there and not words <= set().union(*after):
                lost.append(sentence)
    return lost


def _with_demos(sections: dict[str, str], parent: Policy) -> dict[str, str]:
    """Each of the parent's examples goes before the section that followed it, or else last."""
    demos, names, following = demos_in(parent), list(sections), None
    for name in reversed(parent.prompt):
        if name in demos:
            names.insert(names.index(following) if following else len(names), name)
        following = name if name in names else following
    return {name: (sections | demos)[name] for name in names}


def _is_a_version(new: str, old: str) -> bool:
    """Whether a text has the other's heading or many of its words, and not merely its place."""
    words, before = _words(new), _words(old)
    same_start = new.partition("\n")[0] == old.partition("\n")[0]
    return same_start or len(words & before) >= ALIKE * len(words | before)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))
