"""A study's result: the report of its kind, with what was registered and how far it got."""

from collections.abc import Iterator
from dataclasses import replace

from evolve.common import words
from evolve.events.records import Spent
from evolve.report.model import Details, Notice, Report, Section, Step
from evolve.report.wording import cost
from evolve.study.figures import Figures
from evolve.study.records import Episode, Study
from evolve.study.report.comparison import out_of, points
from evolve.study.report.panel import panel_report
from evolve.study.report.runs import runs_report

# What one job of each kind of study is called.
JOBS = {"panel": "call", "runs": "episode"}


def study_report(figures: Figures, study: Study | None = None) -> Report:
    """With the `study` itself, an end-to-end report also lists the misjudged episodes."""
    kind, about = figures["kind"], figures["study"]
    episodes = study.of(Episode) if study else []
    report = panel_report(figures) if kind == "panel" else runs_report(figures, episodes)
    notices = [*_notices(figures), *report.notices]
    report = replace(
        report,
        notices=notices,
        data=figures | {"notes": [notice.text for notice in notices]},
        footnote=f"“Likely between” gives a {words.level(figures['alpha'])} confidence interval. "
        "Every figure is computed from stored answers, with no model.",
    )
    if not about:
        return report
    report = replace(
        report,
        sections=[*report.sections, _registration(figures)],
        context=[f"study {about['name']}", about["status"], _spending(figures)],
    )
    if about["status"] == "complete":
        return report
    resume = Step("resume", f"Finish the study with `evolve study {kind}` before you decide.")
    return replace(report, headline=f"{report.headline}, so far", tone="warn", next=resume)


def _notices(figures: Figures) -> Iterator[Notice]:
    if (about := figures["study"]) is None:
        text = "This file does not show that the margin was chosen before its answers were seen."
        yield Notice("unregistered", "warn", text)
        return
    if about["status"] == "interrupted":
        done = f"{out_of(about['done'], about['planned'])} {JOBS[figures['kind']]}s"
        text = f"This study was interrupted after {done}, so its result is provisional."
        yield Notice("interrupted", "warn", text, value=about["done"])
    if about["rescored"]:
        text = f"Scored with a tolerance of {figures['tolerance']:g}, which was not registered."
        yield Notice("rescored", "warn", text, value=figures["tolerance"])
    if about["label"]:
        yield Notice("label", "plain", about["label"])
    if count := about["model_labelled"]:
        is_panel = figures["kind"] == "panel"
        what = "states are model-labelled" if is_panel else "tasks are model-written"
        text = f"{out_of(count, about['cases'])} {what}."
        yield Notice("model_labelled", "warn", text, value=count)
    if gaps := ", ".join(f"{count:,} {gap}" for gap, count in about["gaps"].items()):
        text = f"Attempts that failed through no fault of a judge are not counted: {gaps}."
        yield Notice("gaps", "warn", text, value=about["gaps"])


def _registration(figures: Figures) -> Section:
    about, tolerance = figures["study"], figures["tolerance"]
    within = "their rounding" if tolerance is None else f"{tolerance:g}"
    rows = [
        ("Study", f"{about['id']}, at {words.moment(about['time'])}"),
        ("Margin", f"A loss of up to {points(-figures['margin'])} is accepted"),
        ("Tolerance", f"Probabilities sum to 1 within {within}"),
        ("Models", "\n".join(f"{role}: {model}" for role, model in about["models"].items())),
    ]
    if about["threshold"] is not None:
        rows.append(("Threshold", f"{about['threshold']:g}"))
    return Section("registered", "What was registered before any call", [Details(rows)])


def _spending(figures: Figures) -> str:
    spent = Spent(**figures["study"]["spent"])
    jobs = words.counted(spent.rollouts, JOBS[figures["kind"]])
    lost = f" ({spent.lost:,} lost)" if spent.lost else ""
    return f"{jobs}{lost} in {words.duration(spent.seconds)}, cost {cost(spent)}"
