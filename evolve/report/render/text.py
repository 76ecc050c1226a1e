"""A report for a terminal."""

from collections.abc import Iterable, Iterator

from evolve.common import words
from evolve.common.tables import table
from evolve.report import model
from evolve.report.model import Block, Cell, Report, cell_of

DIFF_LINES, CELL_CHARS = 10, 200


def as_text(report: Report) -> str:
    """A verdict comes last, where a long output leaves it on the screen."""
    parts = [
        [*filter(None, [section.title]), *_lines(section.blocks, "  " * bool(section.title))]
        for section in report.sections
        if section.brief and section.blocks
    ]
    answer = [*_opening(report), *_closing(report)]
    if report.verdict:
        parts = [*parts, answer]
    elif parts:
        parts = [[*_opening(report)], *parts, [*_closing(report)]]
    return "\n\n".join("\n".join(lines) for lines in parts or [answer] if lines)


def _opening(report: Report) -> Iterator[str]:
    if report.headline:
        yield f"Verdict: {report.verdict}. " * bool(report.verdict) + f"{report.headline}."
    if report.lead:
        yield report.lead
    rows = [(f.label, f"{f.figure} ({f.detail})" if f.detail else f.figure) for f in report.facts]
    rows += [("About", ", ".join(report.context))] if report.context else []
    yield from (f"  {line}" for line in (table(rows) if rows else ()))


def _closing(report: Report) -> Iterator[str]:
    for notice in report.ranked_notices:
        yield f"{'Warning' if notice.tone in ('bad', 'warn') else 'Note'}: {notice.text}"
    if report.next:
        yield f"Next: {report.next.text}"


def _lines(blocks: Iterable[Block], indent: str) -> Iterator[str]:
    return (f"{indent}{line}".rstrip() for block in blocks for line in _block(block))


def _block(block: Block) -> Iterable[str]:
    match block:
        case model.Text():
            return [block.text]
        case model.Quote():
            return [f"| {line}" for line in block.text.strip().splitlines()]
        case model.Table():
            rows = ([_cell(cell_of(cell)) for cell in row] for row in block.rows)
            return table([block.head, *rows], right=block.figures)
        case model.Details():
            return table((name, words.one_line(value, 1_000)) for name, value in block.rows)
        case model.Diff():
            return _diff(block)
        case model.Card():
            title = "  ".join(filter(None, (block.title, block.id, block.badge)))
            return [title, *_lines(block.blocks, "  ")]
        case model.Columns():
            return [line for column in block.columns for line in _lines(column, "")]
        case model.Fold():
            return [f"… and {block.summary} in the report."]
    return []


def _cell(cell: Cell) -> str:
    asides = "; ".join(filter(None, (cell.badge, cell.note)))
    return words.one_line(f"{cell.text} ({asides})" if asides else cell.text, CELL_CHARS)


def _diff(diff: model.Diff) -> list[str]:
    if not diff.whole:
        return [f"{line.sign} {line.text}" for line in diff.lines]
    changed = [line for line in diff.lines if line.sign != " " and line.text.strip()]
    lines = [f"{line.sign} {words.shortened(line.text, CELL_CHARS)}" for line in changed]
    if rest := len(lines[DIFF_LINES:]):
        return [*lines[:DIFF_LINES], f"… and {words.counted(rest, 'more line')} in the report."]
    return lines
