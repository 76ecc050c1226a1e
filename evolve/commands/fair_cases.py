"""The cases on which two sides can be compared fairly: none that only one was tuned on."""

from collections.abc import Iterable, Sequence

from evolve.events.records import Side
from evolve.mutators.guards import texts_of
from evolve.mutators.quotations import Quotations
from evolve.store.history import History
from evolve.store.proposals import read_proposals
from evolve.workspace.loading import Workspace

# Leaving out a case costs little, so fewer words count as a quotation than in a proposal.
QUOTED_WORDS = 4


def one_is_tuned(sides: Sequence[Side], history: History) -> bool:
    """Whether they differ in a line that a search proposed, or share one and differ in model."""
    searches = {run.id: run for run in history.runs.values() if run.is_search}
    given = {name: _lines(texts_of(run.started.policy)) for name, run in searches.items()}
    tuned = set[str]()
    for each in read_proposals(history, searches) if searches else ():
        tuned |= _lines([each.proposed.text]) - given[each.run] if each.proposed else set()
    a, b = (_lines(texts_of(side.policy)) & tuned for side in sides)
    return a != b or bool(a and sides[0].models != sides[1].models)


def quoted_cases(sides: Sequence[Side], workspace: Workspace) -> list[str]:
    """The ids of those that only one side quotes, and of the rest of their groups."""
    a, b = ("\n".join(texts_of(side.policy)) for side in sides)
    quotations = Quotations(workspace.seeds, QUOTED_WORDS)
    quoted = [*quotations.in_one_of(a, b), *quotations.marked_in_one_of(a, b)]
    groups = {workspace.groups.get(seed.id, seed.id) for seed in quoted}
    return [seed.id for seed in workspace.seeds if workspace.groups.get(seed.id, seed.id) in groups]


def _lines(texts: Iterable[str]) -> set[str]:
    """Less bare tags and rules, which any prompt may have."""
    lines = (line.strip() for text in texts for line in text.splitlines())
    return {line for line in lines if any(map(str.isalnum, line)) and not _is_a_tag(line)}


def _is_a_tag(line: str) -> bool:
    return line.startswith("<") and line.find(">") == len(line) - 1
