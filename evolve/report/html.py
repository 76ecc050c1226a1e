"""The report of one search, comparison or trim, as a single HTML file."""

from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from evolve.common.errors import EvolveError, InputError
from evolve.common.files import write_atomically
from evolve.common.masking import Masker
from evolve.events import records
from evolve.report import basis, words
from evolve.report.answer import answer
from evolve.report.arms import ArmStory, arm_stories
from evolve.report.cases import Cases, changed_cases
from evolve.report.controls import arms_in_words
from evolve.report.diffs import entry_diff, value_diff
from evolve.report.dimensions import dimension_rows
from evolve.report.entries import FATES
from evolve.report.footprint import side_by_side
from evolve.report.levels import levels
from evolve.report.outcome_text import outcome_of
from evolve.report.page import TEMPLATES, render_page
from evolve.report.review import review_of
from evolve.report.seed_map import mapped, seed_map
from evolve.report.standing_text import is_undone
from evolve.report.status_text import warnings
from evolve.report.summary import yaml_lines
from evolve.report.tally import Tally, tally_of
from evolve.store.history import History, run_state
from evolve.store.run import Run

REPORT_NAME = "report.html"
WORST_SHOWN = 5


def write_report(history: History, run: Run | None, path: Path | None = None) -> Path:
    """With no run, the page says so. The file is replaced whole, or not at all."""
    path = path or history.layout.root / REPORT_NAME
    page = render_report(history, run)
    try:
        write_atomically(path, page)
    except OSError as error:
        raise EvolveError(
            f"{path}: cannot write the report: {error.strerror}. The results are safe in the "
            "ledger. Mend that, and run the same command again."
        ) from None
    return path


def render_report(history: History, run: Run | None) -> str:
    shared = {"workspace": history.layout.root.name, "now": datetime.now(UTC).isoformat()}
    if run is None:
        return render_page(TEMPLATES / "no_run.html", None, words=words, **shared)
    masker = Masker(run.started.settings.get("credentials", ()))
    if run.is_inquiry:
        return render_page(TEMPLATES / "outcome.html", masker, **shared, **_outcome(history, run))
    if not run.is_search:
        remedy = f"`evolve log {run.id}` shows its result."
        raise InputError(run.id, f"this run is a `{run.arms[0]}`, not a search", remedy)
    return render_page(TEMPLATES / "report.html", masker, **shared, **_sections(history, run))


def _outcome(history: History, run: Run) -> dict[str, Any]:
    told, figure, comparing = outcome_of(history, run), "", run.arms == ["compare"]
    if told.interval:
        from evolve.report.interval_figure import interval_figure

        figure = interval_figure(told.interval, told.names[1], comparing)
    inquiry = run.started.inquiry
    a, b = (side.policy.sections() for side in inquiry.sides) if inquiry and comparing else ({}, {})
    changed = (key for key in a | b if a.get(key) != b.get(key))
    effects = (section.part.effect for section in told.sections)
    ends = (abs(end or 0.0) for found in effects if found for end in (found.low, found.high))
    return {
        "words": words,
        "side_by_side": side_by_side,
        "run": run,
        "told": told,
        "figure": figure,
        "scale": max(ends, default=0.0) or 1.0,
        "differences": [(".".join(key), value_diff(a.get(key), b.get(key))) for key in changed],
        "warnings": _warnings(history),
    }


def _warnings(history: History) -> list[str]:
    return [text.replace(f"{history.layout.root}/", "") for text in warnings(history)]


def _sections(history: History, run: Run) -> dict[str, Any]:
    arms = arm_stories(history, run)
    own = [story for story in arms if story.run is run]
    arm, candidates, standing = own[0], mapped(own[0]), history.readable_standing()
    tally = tally_of(history, run, arm.name, {row.name for row in candidates}, _champion(arm))
    if not arm.finished:
        arm.spent = arm.spent.model_copy(update={"unpriced": tally.unpriced})
    events = (row.event for row in history.rows("baseline") if row.run == run.id)
    baseline = next((event for event in events if isinstance(event, records.Baseline)), None)
    state = run_state(history, run)
    review, ends = review_of(history, run, state), {story.name: story.finished for story in arms}
    rubric = {
        n: d.model_dump(mode="json", exclude_defaults=True) for n, d in run.started.rubric.items()
    }
    return {
        "words": words,
        "basis": basis,
        "entry_diff": entry_diff,
        "fate_names": FATES,
        "run": run,
        "header": run.rows[0].data,
        "state": state,
        "arm": arm,
        "arms": arms,
        "tally": tally,
        "answer": answer(run, state, own, standing, review.harms),
        "review": review,
        "gone": bool(standing and is_undone(run, standing)),
        "compared": arms_in_words(ends.get("gate"), ends.get("random"), run.alpha),
        "cases": _cases(history, arm, tally),
        "path": _path(history, arms, tally),
        "undone": _undone(history, arm),
        "fates": _fates(arm),
        "dimensions": dimension_rows(run.objective, baseline, arm.finding, tally, run.alpha),
        "map": seed_map(candidates, tally),
        "worst": _worst(tally),
        "uses": _holdout_uses(history, run),
        "settings": "\n".join(yaml_lines(run.started.settings)),
        "rubric": "\n".join(yaml_lines(rubric)),
        "warnings": _warnings(history),
    }


def _champion(arm: ArmStory) -> str:
    if arm.finished:
        return arm.finished.champion.hash
    return arm.keeps[-1][0].plan.after if arm.keeps else arm.run.started.policy.hash


def _cases(history: History, arm: ArmStory, tally: Tally) -> Cases | None:
    """Seeds that may have been edited since the run are shown by their ids alone."""
    if arm.name != "gate" or not tally.of_champion:
        return None
    now = None if history.stale(arm.run) else history.workspace
    texts = {seed.id: seed.text for seed in now.seeds.search} if now else {}
    cases = changed_cases(tally.of_start, tally.of_champion, tally.objective, texts)
    return cases if cases.compared else None


def _path(history: History, arms: list[ArmStory], first: Tally) -> str:
    """`first` is the tally of the first arm."""
    others = (tally_of(history, arm.run, arm.name, (), "") for arm in arms[1:])
    paths = [(arm, *levels(arm, tally)) for arm, tally in zip(arms, [first, *others], strict=True)]
    if not (paths := [path for path in paths if path[1]]):
        return ""
    from evolve.report.path_figure import path_figure

    return path_figure(paths, first.objective.goal)


def _undone(history: History, arm: ArmStory) -> dict[str, str]:
    """Why each of the arm's changes that the policy has since lost is gone."""
    kept = arm.finished.kept if arm.finished else [entry.id for entry in arm.changes]
    gone = {
        entry.id: entry.reason if entry.status == "reverted" else "A later change replaced it."
        for entry in arm.changes
        if entry.id not in kept
    }
    latest = {change.id: change for change in history.changes} if arm.name == "gate" else {}
    reverts = (change for change in latest.values() if change.kind == "revert")
    return gone | {change.id: change.reason for change in reverts if change.id in kept}


def _fates(arm: ArmStory) -> list[tuple[str, int]]:
    counts = Counter(entry.group for entry in arm.entries if not entry.is_kept)
    return [(fate, counts[fate]) for fate in FATES if counts[fate]]


def _worst(tally: Tally) -> list[records.Rollout]:
    ranked = sorted(tally.worst.items(), key=lambda item: (item[1][0], tally.seeds[item[0]].value))
    return [rollout for _, (_, rollout) in ranked[:WORST_SHOWN]]


def _holdout_uses(history: History, run: Run) -> list[tuple[Run, str, records.Finding | None]]:
    """Each look at this run's holdout, by any arm of any run, in order."""
    same = [r for r in history.runs.values() if r.rows[0].data["holdout"] == run.started.holdout]
    return [
        (
            other,
            row.arm,
            next((c.finding for c in other.events(records.HoldoutClosed, row.arm)), None),
        )
        for other in same
        for row in other.holdout_looks
    ]
