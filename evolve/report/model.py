"""One result, as facts, notices and sections. Every value is plain text or data, never markup."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

type Tone = Literal["good", "warn", "bad", "plain"]


class Fact(NamedTuple):
    """A figure of the first screen. In JSON it is under `key`, with `value` as its data."""

    key: str
    label: str
    figure: str
    detail: str = ""
    value: Any = None


class Notice(NamedTuple):
    """What to know before shipping. `harm` names what got worse, if the headline must say so."""

    kind: str
    tone: Tone
    text: str
    harm: str = ""
    value: Any = None


class Step(NamedTuple):
    """What to do next."""

    kind: str
    text: str


class Text(NamedTuple):
    """A paragraph of the product's own, in which a command may stand between backticks."""

    text: str
    small: bool = False


class Quote(NamedTuple):
    """Text from a user or a model, with its line ends."""

    text: str


class Cell(NamedTuple):
    """A table's cell that is more than a text. `note` stands below it."""

    text: str
    note: str = ""
    badge: str = ""
    tone: Tone = "plain"


class Table(NamedTuple):
    """`figures` are the places of the columns that hold numbers."""

    head: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    figures: Sequence[int] = ()


class Details(NamedTuple):
    """Names with their values."""

    rows: Sequence[tuple[str, str]]


class Line(NamedTuple):
    """`sign` is +, - or a space. Each part is a text, and whether it is a changed word."""

    sign: str
    parts: Sequence[tuple[str, bool]]

    @property
    def text(self) -> str:
        return "".join(text for text, _ in self.parts)


class Diff(NamedTuple):
    """A terminal shows only the first changed lines of one that is `whole`."""

    lines: Sequence[Line]
    whole: bool = False


class Range(NamedTuple):
    """A gain with its interval, drawn against zero and the `limits` of what does not matter."""

    gain: float
    low: float
    high: float
    limits: Sequence[float]
    subject: str
    caption: str


class Figure(NamedTuple):
    """A chart for the page. `draw` gives safe markup, and is called only when the page is made."""

    draw: Callable[[], str]
    caption: str = ""


class Card(NamedTuple):
    title: str
    blocks: Sequence["Block"]
    id: str = ""
    badge: str = ""
    tone: Tone = "plain"


class Columns(NamedTuple):
    """Groups of blocks side by side."""

    columns: Sequence[Sequence["Block"]]


class Fold(NamedTuple):
    """Blocks that the page shows on a click, and that a terminal leaves out."""

    summary: str
    blocks: Sequence["Block"]


type Block = Text | Quote | Table | Details | Diff | Range | Figure | Card | Columns | Fold


@dataclass(frozen=True)
class Section:
    """The page shows every section that has blocks, and JSON has the `data` of all.

    A terminal shows those that are `brief`. Markdown is meant for a pull request, so it leaves out
    those that `quote` cases, replies or prompts.
    """

    id: str
    title: str
    blocks: Sequence[Block]
    data: Mapping[str, Any] = field(default_factory=dict)
    brief: bool = False
    quote: bool = False


@dataclass(frozen=True)
class Report:
    """`verdict` is the word for the result, if there is one. `data` has the keys of `--json`."""

    headline: str = ""
    lead: str = ""
    verdict: str = ""
    tone: Tone = "plain"
    facts: Sequence[Fact] = ()
    notices: Sequence[Notice] = ()
    next: Step | None = None
    sections: Sequence[Section] = ()
    data: Mapping[str, Any] = field(default_factory=dict)
    context: Sequence[str] = ()
    footnote: str = ""

    @property
    def ranked_notices(self) -> list[Notice]:
        return sorted(self.notices, key=lambda n: ("bad", "warn", "good", "plain").index(n.tone))


def cell_of(cell: str | Cell) -> Cell:
    return cell if isinstance(cell, Cell) else Cell(cell)


def folded_table(table: Table, shown: int, noun: str, most: int = 500) -> list[Block]:
    """The first rows, and the others behind a click."""
    first, rest = table.rows[:shown], table.rows[shown:]
    if not rest:
        return [table] if first else []
    blocks: list[Block] = [table._replace(rows=rest[:most])]
    if rest[most:]:
        blocks.append(Text(f"`--json` has the other {len(rest) - most:,}.", small=True))
    summary = f"{len(rest):,} more {noun}{'s' * bool(rest[1:])}"
    return [table._replace(rows=first), Fold(summary, blocks)]
