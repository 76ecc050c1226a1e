"""A report for a program: what `--json` prints."""

from typing import Any

from evolve.report.model import Report

# Notices of these kinds have keys of their own, and are not among `warnings`.
OUTDATED, CAVEAT = "outdated", "caveat"
# The cause of a halt may quote a case, so Markdown leaves it out.
HALT = "halt"


def as_data(report: Report) -> dict[str, Any]:
    data, notices = dict(report.data), report.ranked_notices
    for section in report.sections:
        data |= section.data
    if not report.headline:
        return data
    warnings = (notice for notice in notices if notice.tone in ("bad", "warn"))
    return data | {
        "headline": report.headline,
        "facts": {
            fact.key: {name: value for name, value in fact._asdict().items() if name != "key"}
            for fact in report.facts
        },
        "notices": [notice._asdict() for notice in notices],
        "warnings": [each.text for each in warnings if each.kind not in (OUTDATED, CAVEAT)],
        "outdated": [each.text for each in notices if each.kind == OUTDATED],
        "next": report.next and report.next.text,
        "next_kind": report.next and report.next.kind,
    }
