"""A rewrite of the whole prompt, split into sections as the prompt is."""

from evolve.agent import DEMO
from evolve.policy import Mutation, Policy
from evolve.prompts.sections import Outline
from evolve.workspace.source import LONGEST_SECTION


def in_sections(mutation: Mutation, parent: Policy) -> Mutation:
    """Sections that are still there keep their names and their order.

    A text with no examples of its own keeps the parent's, so that nobody has to copy them out.
    """
    if not mutation.is_whole:
        return mutation
    value = mutation.value
    text = "\n\n".join(value.values()) if isinstance(value, dict) else str(value)
    demos = {} if DEMO.search(text) else demos_in(parent)
    prose = {name: section for name, section in parent.prompt.items() if name not in demos}
    sections = Outline("", {}).holding(prose).edited(text, LONGEST_SECTION, demos).sections
    return Mutation.model_validate(mutation.model_dump() | {"value": sections | demos or text})


def demos_in(policy: Policy) -> dict[str, str]:
    return {name: text for name, text in policy.prompt.items() if DEMO.fullmatch(text)}
