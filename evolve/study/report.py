"""A study as one HTML page."""

from pathlib import Path
from typing import Any

from evolve.common.masking import Masker
from evolve.report.render.html import render_page
from evolve.study import plots, text
from evolve.study.records import Episode, Study

MOST_LISTED = 30
_TEMPLATES = Path(__file__).parent / "templates"
_TONES = {"non-inferior": "good", "inferior": "bad", "inconclusive": "warn", None: "plain"}


def study_page(figures: dict[str, Any], study: Study | None, masker: Masker | None = None) -> str:
    """The page of a runs study lists episodes, so it needs the `study` itself."""
    is_panel = figures["kind"] == "panel"
    return render_page(
        _TEMPLATES / f"{figures['kind']}.html",
        masker,
        figures=figures,
        study=figures["study"],
        findings=list(text.findings(figures)),
        answers=list(text.answers(figures)),
        notes=text.notes(figures),
        text=text,
        tones=_TONES,
        most=MOST_LISTED,
        **(_panel(figures) if is_panel else _runs(figures, study.of(Episode) if study else [])),
    )


def _panel(figures: dict[str, Any]) -> dict[str, Any]:
    paired, details = figures["paired"], figures["details"]
    drawable = any(each["reliability"] for each in details.values())
    return {
        "paired": paired,
        "difference": paired and paired["low"] is not None and plots.difference_plot(paired),
        "reliability": drawable and plots.reliability_plot(details),
        "risk_coverage": drawable and plots.risk_coverage_plot(details),
    }


def _runs(figures: dict[str, Any], episodes: list[Episode]) -> dict[str, Any]:
    misjudged = [each for each in episodes if each.correct != (each.delivery == "completed")]
    return {
        "outcomes": figures["routes"] and plots.outcome_plot(figures["routes"]),
        "misjudged": sorted(misjudged, key=lambda each: (each.correct, each.job)),
    }
