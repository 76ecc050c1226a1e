"""What a test must know of a case: its group, its labels, and whether it may ever fail."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from evolve.common import words
from evolve.common.errors import InputError
from evolve.common.schema import Strict, suggest
from evolve.datasets.cases import CALLED, labels_in, values_of
from evolve.datasets.columns import SETS
from evolve.datasets.seed import Seed
from evolve.datasets.split import LABEL_CHARS, are_labels, must_pass
from evolve.scoring.numbers import is_number
from evolve.workspace.contract import Contract
from evolve.workspace.metrics import Metric

CLASS_KEYS = ("label", "intent", "category", "class")
TAG_KEYS = (*CLASS_KEYS, "tag", "topic", *SETS)
# Any answer is a label if this share of the cases have it, and so many: a refusal, say.
STOCK_SHARE, FEWEST_STOCK = 0.01, 5
# With more different numbers than this, the answers are quantities.
MOST_NUMBERED_LABELS = 100
# A field of an extraction is protected as a label is, under its name with this prefix.
FIELD = "field:"
# With more fields than this, the keys are data, and only the commonest are protected.
MOST_FIELDS = 100


class CaseFacts(Strict):
    """`label` is what a classifier should answer, and `tags` are the other kinds that it is of.

    `truth` is the label again where a metric needs it, even if it is not protected.
    Each rollout stores them, so that a verdict can be recomputed without the cases.
    """

    group: str | None = None
    label: str | None = None
    truth: str | None = None
    tags: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()
    must_pass: bool = False

    @property
    def labels(self) -> tuple[str, ...]:
        return (*filter(None, [self.label]), *self.tags, *(FIELD + name for name in self.fields))


def label_in_words(name: str) -> str:
    return f"the field {name[len(FIELD) :]}" if name.startswith(FIELD) else f"the label {name}"


def tags_of(seed: Seed) -> list[str]:
    cells = values_of(seed)
    own = (labels_in(cells[k]) if k in SETS else cells[k] for k in TAG_KEYS if k in cells)
    return [tag for cell in (*own, seed.metadata.get(CALLED)) for tag in names_in(cell)]


def labels_of(seeds: Sequence[Seed], expected: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """By id, the label that a case should get, where it has one."""
    return classes_of(seeds, expected) | _stock_answers(expected)


def names_in(value: object) -> Iterator[str]:
    each = value if isinstance(value, list) else [value]
    names = (str(name).strip() for name in each if isinstance(name, str | int))
    return (name for name in names if 0 < len(name) <= LABEL_CHARS)


def facts_of(
    seeds: Sequence[Seed],
    expected: Mapping[str, Sequence[str]],
    fields: Mapping[str, Sequence[str]],
    groups: Mapping[str, str],
    contract: Contract,
) -> dict[str, CaseFacts]:
    """By id, for the cases that have any. A label that may fall is left out, as is one of all."""
    labels, promotion = labels_of(seeds, expected), contract.promotion
    classes = classes_of(seeds, expected) if contract.metric else {}
    named = [[*filter(None, [labels.get(seed.id)]), *tags_of(seed)] for seed in seeds]
    spelling = {name.casefold(): name for names in reversed(named) for name in names}
    uses = Counter(key for names in named for key in set(map(str.casefold, names)))
    free = {name.casefold() for name in promotion.may_fall}
    protected = {k: name for k, name in spelling.items() if uses[k] < len(seeds) and k not in free}
    vital = {name.casefold() for name in promotion.must_pass}
    filled = Counter(name for own in fields.values() for name in own).most_common(MOST_FIELDS)
    guarded = {name for name, count in filled if count > 1 and name.casefold() not in free}
    found, known = {}, dict[tuple[object, ...], CaseFacts]()
    for seed, names in zip(seeds, named, strict=True):
        label = protected.get(labels.get(seed.id, "").casefold())
        tags = dict.fromkeys(protected.get(name.casefold()) for name in names)
        group, others = groups.get(seed.id), tuple(tag for tag in tags if tag and tag != label)
        own = tuple(name for name in fields.get(seed.id, ()) if name in guarded)
        truth = spelling.get(classes.get(seed.id, "").casefold())
        key = group, label, truth, others, own, must_pass(seed) or seed.id.casefold() in vital
        if any(key):
            if key not in known:
                known[key] = CaseFacts(
                    group=group,
                    label=label,
                    truth=truth,
                    tags=others,
                    fields=own,
                    must_pass=key[-1],
                )
            found[seed.id] = known[key]
    return found


def require_labels(
    metric: Metric, seeds: Sequence[Seed], expected: Mapping[str, Sequence[str]], where: str | Path
) -> None:
    classes = classes_of(seeds, expected)
    known = {label.casefold(): label for label in classes.values()}
    if len(classes) < len(seeds) or len(known) < 2:
        cause = "it needs a label for every case, and two labels or more"
        raise InputError(where, cause, "Give each case its label, or leave it out.", "metric")
    for floor in (each for each in metric.floors if each.label.casefold() not in known):
        remedy = suggest(floor.label, known.values())
        raise InputError(where, f"no case has the label `{floor.label}`", remedy, "metric")


def classes_of(seeds: Sequence[Seed], expected: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """The expected answers if they are labels, and otherwise what the cases call their label."""
    answers, uses = _first_answers(expected)
    if are_labels(uses):
        short = {name: answer for name, answer in answers.items() if len(answer) <= LABEL_CHARS}
        return short if sum(map(is_number, uses)) <= MOST_NUMBERED_LABELS else {}
    cells = {seed.id: values_of(seed) for seed in seeds}
    called = ((name, own.get(key)) for key in reversed(CLASS_KEYS) for name, own in cells.items())
    return {name: next(iter(own)) for name, cell in called if (own := list(names_in(cell)))}


def _stock_answers(expected: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """By id, the answers that many cases share. A number that recurs is no kind of case."""
    answers, uses = _first_answers(expected)
    fewest = max(STOCK_SHARE * len(answers), FEWEST_STOCK)
    stock = {answer for answer, count in uses.items() if count >= fewest and not is_number(answer)}
    return {n: words.shortened(a, LABEL_CHARS) for n, a in answers.items() if a.casefold() in stock}


def _first_answers(expected: Mapping[str, Sequence[str]]) -> tuple[dict[str, str], Counter[str]]:
    """By id, and how often each comes up in any letter case."""
    answers = {name: own[0] for name, own in expected.items() if own}
    return answers, Counter(answer.casefold() for answer in answers.values())
