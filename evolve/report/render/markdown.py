"""A report for a pull request. It has figures and labels, and quotes no case."""

import re
from collections.abc import Iterator

from evolve.common.masking import Masker, printable
from evolve.report import model
from evolve.report.model import Block, Cell, Report, cell_of
from evolve.report.render.code_spans import code_spans
from evolve.report.render.data import HALT

# Tells a file that may be written again from one of the user's own.
MARK = "<!-- evolve report -->"


def as_markdown(report: Report, masker: Masker | None = None) -> str:
    return _Writer(masker or Masker()).document(report)


class _Writer:
    def __init__(self, masker: Masker) -> None:
        self._mask = masker.with_shapes().text

    def document(self, report: Report) -> str:
        facts = (f"{f.label}: {f.figure}" + f" ({f.detail})" * bool(f.detail) for f in report.facts)
        parts = [
            MARK,
            "### " + self._plain(": ".join(filter(None, (report.verdict, report.headline)))),
            self._prose(report.lead),
            "\n".join(f"- {self._plain(fact)}" for fact in facts),
        ]
        for notice in (each for each in report.ranked_notices if each.kind != HALT):
            word = "Warning" if notice.tone in ("bad", "warn") else "Note"
            parts.append(f"> **{word}:** {self._prose(notice.text)}")
        parts += [f"**Next:** {self._prose(report.next.text)}"] if report.next else []
        for section in (section for section in report.sections if not section.quote):
            if shown := [text for block in section.blocks for text in self._block(block)]:
                parts += [f"#### {self._plain(section.title)}", *shown]
        return "\n\n".join(filter(None, [*parts, self._plain(report.footnote)])) + "\n"

    def _block(self, block: Block) -> Iterator[str]:
        match block:
            case model.Text():
                yield self._prose(block.text)
            case model.Details():
                yield "\n".join(f"- {self._plain(f'{key}: {value}')}" for key, value in block.rows)
            case model.Table():
                rule = ["---:" if at in block.figures else "---" for at in range(len(block.head))]
                head, *rows = (
                    [self._cell(cell_of(cell)) for cell in row] for row in (block.head, *block.rows)
                )
                yield "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows))
            case model.Card():
                yield f"**{self._plain(': '.join(filter(None, (block.title, block.badge))))}**"
                yield from (text for inner in block.blocks for text in self._block(inner))

    def _cell(self, cell: Cell) -> str:
        asides = "; ".join(filter(None, (cell.badge, cell.note)))
        return self._plain(f"{cell.text} ({asides})" if asides else cell.text)

    def _prose(self, text: str) -> str:
        spans = code_spans(self._mask(text))
        return "".join(f"`{part}`" if is_code else self._plain(part) for part, is_code in spans)

    def _plain(self, text: str) -> str:
        """No markup, link or mention can come of it."""
        one_line = re.sub(r"\s+", " ", printable(self._mask(text)))
        escaped = re.sub(r"([\\`*\[\]<>|~&$]|(?<!\w)_|_(?!\w))", r"\\\1", one_line)
        return re.sub(r"(@|#(?=\d)|:(?=//)|(?<=www)\.)", "\\1\u2060", escaped)
