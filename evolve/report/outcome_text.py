"""The outcome of a comparison or a trim, for a terminal and for a pull request."""

import re
from collections.abc import Iterable, Sequence

from evolve.common.masking import Masker, printable
from evolve.common.tables import table
from evolve.events.records import TrialClosed
from evolve.proof.two_sided import answer_of
from evolve.report import words
from evolve.report.compared import compared
from evolve.report.footprint import side_by_side
from evolve.report.outcome import Outcome, Section
from evolve.report.trimmed import trimmed
from evolve.store.history import History, run_state
from evolve.store.run import Run

LABELS_SHOWN = 10


def outcome_of(history: History, run: Run) -> Outcome:
    return compared(history, run) if run.arms == ["compare"] else trimmed(history, run)


def in_brief(history: History, run: Run) -> str:
    """For a list of runs, so it reads no rollout."""
    name, inquiry = run.arms[0], run.started.inquiry
    if not (arm := run.finished.get(name)) or not inquiry:
        return run_state(history, run)
    if name == "trim":
        nothing = "a dry run" if inquiry.dry_run else "nothing removed"
        return f"{words.counted(len(arm.kept), 'section')} removed" if arm.kept else nothing
    a, b = (" on ".join([side.name, *side.models.values()]) for side in inquiry.sides)
    return f"{answer_of(run.events(TrialClosed, name)[0].decision)} ({b} against {a})"


def outcome_lines(told: Outcome) -> list[str]:
    answer, lines = told.answer, list[str]()
    if told.sections:
        header = ("Section", "Characters", f"Adds to {told.run.started.goal}", "", "Why")
        lines += [*table([header, *map(_section_row, told.sections)]), ""]
    if told.sides and told.figures["verdict"] != "unchanged":
        lines += [*table(_side_rows(told), figures=True), ""]
    lines += [f"Verdict: {answer.badge}. {answer.headline}.", answer.lead]
    lines += [f"{fact.label}: {fact.figure} ({fact.detail})" for fact in answer.facts]
    lines += [f"Warning: {text}" for text in told.review.outdated]
    lines += [f"{label}: {text}" for label, text in told.review.rows()]
    lines += [f"Note: {caveat}" for caveat in told.run.started.caveats]
    return [*lines, f"Next: {told.review.next}"]


def outcome_markdown(told: Outcome) -> str:
    """It holds counts and labels, and no seed."""
    answer, review = told.answer, told.review
    blocks = [
        f"### evolve compare: {answer.badge}",
        f"**{_plain(answer.headline)}.** {_plain(answer.lead)}",
    ]
    blocks.append(
        "\n".join(f"- {_plain(f'{f.label}: {f.figure} ({f.detail})')}" for f in answer.facts)
    )
    notes = [*review.rows(), *(("Note", caveat) for caveat in told.run.started.caveats)]
    blocks += [f"> **{label}:** {_plain(text)}" for label, text in notes]
    blocks += [_table(_side_rows(told))] if told.sides else []
    if lower := [row for row in review.by_label if row.gain < 0][:LABELS_SHOWN]:
        header = ("Labels that scored lower", *told.names, "")
        marks = ("got worse" if row.fell else "may be luck" for row in lower)
        rows = ((row.label, *row.sides, mark) for row, mark in zip(lower, marks, strict=True))
        blocks.append(_table([header, *rows]))
    parts = enumerate(review.next.split("`"))
    blocks.append("**Next:** " + "".join(f"`{p}`" if at % 2 else _plain(p) for at, p in parts))
    return "\n\n".join(blocks) + "\n"


def _side_rows(told: Outcome) -> list[tuple[str, ...]]:
    a, b = told.sides
    named = [("Policy", a.name, b.name, "")] if not told.sections else []
    return [("", *told.names, "Change"), *named, *side_by_side(a, b, told.run.objective)]


def _section_row(section: Section) -> tuple[str, ...]:
    effect, shown = section.part.effect, "not measured"
    if effect and effect.low is not None:
        shown = words.give_or_take(effect.gain, effect.gain - effect.low)
    fate = "goes" if section.gone else "stays"
    return section.part.section, f"{len(section.text):,}", shown, fate, section.why


def _table(rows: Sequence[Iterable[str]]) -> str:
    header, *body = ("| " + " | ".join(map(_plain, row)) + " |" for row in rows)
    return "\n".join([header, "|---" + "|---:" * (header.count(" | ")) + "|", *body])


def _plain(text: str) -> str:
    """No markup, link or mention can come of it."""
    one_line = re.sub(r"\s+", " ", printable(Masker().with_shapes().text(text)))
    escaped = re.sub(r"([\\`*\[\]<>|~&$]|(?<!\w)_|_(?!\w))", r"\\\1", one_line)
    return re.sub(r"(@|#(?=\d)|:(?=//)|(?<=www)\.)", "\\1\u2060", escaped)
