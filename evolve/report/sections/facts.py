"""The figures of a first screen that searches, comparisons and trims share."""

from collections.abc import Iterator, Sequence

from evolve.common import words
from evolve.diagnosis.changed_cases import changed_cases
from evolve.events.records import Spent
from evolve.report.model import Fact, Notice
from evolve.report.wording import Wording, cost
from evolve.store.arm import Pair


def worse_cases(pairs: Sequence[Pair], told: Wording, place: str) -> Fact:
    found = changed_cases((old for old, _ in pairs), (new for _, new in pairs), told.objective)
    counts = {"worse": len(found.worse), "better": len(found.better), "cases": found.compared}
    detail = f"of {found.compared:,} {place}; {len(found.better):,} got better"
    return Fact("worse", "Scored lower", words.counted(len(found.worse), "case"), detail, counts)


def unsafe_replies(found: Sequence[Notice], told: Wording) -> Iterator[Fact]:
    """For each safety check that got worse. It outweighs any gain, so it comes first."""
    for counts in (each.value for each in found if each.kind == "safety" and each.tone == "bad"):
        detail = f"in {told.calls(counts['pairs'])}, and {counts['before']:,} before"
        label = f"Unsafe replies ({counts['name']})"
        yield Fact(f"unsafe_{counts['name']}", label, f"{counts['after']:,}", detail, counts)


def spending(spent: Sequence[Spent], told: Wording) -> Fact:
    counts = ("rollouts", "reused", "lost", "void", "seconds", "usd", "unpriced")
    total = Spent(**{key: sum(getattr(each, key) for each in spent) for key in counts})
    label = "Cost of this run" + " and its controls" * bool(spent[1:])
    value = total.model_dump(include=set(counts))
    if total.unpriced and not total.usd:
        calls, _, rest = told.spending(total).partition(" in ")
        return Fact("cost", label, calls, f"in {rest}; no price was reported", value)
    return Fact("cost", label, words.sentence(cost(total)), told.spending(total), value)
