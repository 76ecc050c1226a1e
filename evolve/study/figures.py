"""A study's figures, from its ledger or from a bare file of answers. No model is called."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evolve.common.errors import InputError
from evolve.common.files import read_json_lines
from evolve.common.schema import parse, suggest
from evolve.events.records import Launched
from evolve.proof.statistics import grouped
from evolve.study.answers import judge_rows
from evolve.study.paired import Criterion
from evolve.study.panel_figures import default_baseline, panel_figures
from evolve.study.readmission import readmitted
from evolve.study.records import Answer, Answers, Attempt, Episode, FailedAttempt, Study, read_study
from evolve.study.run_figures import run_figures

Figures = dict[str, Any]


def study_figures(study: Study, tolerance: float | None = None) -> Figures:
    """A stored study's figures. A `tolerance` validates a panel's replies again with it."""
    registered, attempts = study.registered, study.of(Attempt)
    launched = sum(event.count for event in study.of(Launched))
    about = {
        **registered.model_dump(include={"name", "id", "time", "label", "arms", "models"}),
        "status": "complete" if study.is_complete else "interrupted",
        "planned": registered.planned,
        "done": len(study.done),
        "cases": len(registered.cases),
        "model_labelled": sum(
            bool(case.get("model_labelled")) or "model-written" in case.get("tags", ())
            for case in registered.cases
        ),
        "threshold": registered.threshold,
        "gaps": dict(Counter(event.gap for event in study.of(FailedAttempt))),
        "usd_per_answer": _usd_per_answer(study),
        "spent": {
            "rollouts": launched,
            "lost": launched - len(attempts),
            "seconds": max((attempt.clock for attempt in attempts), default=0.0),
            "usd": sum(attempt.usd for attempt in attempts),
            "unpriced": launched - sum(not attempt.unpriced for attempt in attempts),
        },
    }
    stored = study.answers if tolerance is None else readmitted(study, tolerance)
    about["rescored"] = tolerance not in (None, registered.tolerance)
    tolerance = registered.tolerance if tolerance is None else tolerance
    head = _head(registered.kind, registered.criterion, tolerance, about)
    if registered.kind == "runs":
        return head | run_figures(study.of(Episode), registered.arms, registered.criterion)
    rows = ((f"{study.path}: state {row.state}", row.model_dump()) for row in stored)
    answers = judge_rows(rows, tolerance)
    return head | panel_figures(answers, registered.criterion, *registered.arms[:2])


def score_file(
    path: Path,
    margin: float | None = None,
    alpha: float | None = None,
    tolerance: float | None = None,
    baseline: str | None = None,
    candidate: str | None = None,
) -> Figures:
    """The figures of a file of answers, or of a ledger on its registered terms."""
    if tolerance is not None and not 0 <= tolerance < 1:
        raise InputError("--tolerance", f"{tolerance:g} is out of range", "Use 0 to under 1.")
    lines = read_json_lines(path)
    if (first := next(lines, None)) is None:
        raise InputError(path, "the file holds no answers", "Write one JSON object a line.")
    is_ledger = isinstance(first[1], dict) and first[1].get("type") == "registered"
    if is_ledger and (study := read_study(path)):
        fixed = margin, alpha, baseline, candidate
        if fixed != (None,) * 4 or (tolerance is not None and study.registered.kind == "runs"):
            cause = "this study's settings were fixed before it ran"
            remedy = "Score it with no options but `--json`, `--html` and a panel's `--tolerance`."
            raise InputError(path, cause, remedy)
        return study_figures(study, tolerance)
    given = {"margin": margin, "alpha": alpha}
    criterion = parse(Criterion, {k: v for k, v in given.items() if v is not None}, "the options")
    answers = judge_rows([first, *lines], tolerance)
    engines = list(dict.fromkeys(answer.engine for answer in answers))
    figures = panel_figures(answers, criterion, *_compared(engines, baseline, candidate, path))
    return _head("panel", criterion, tolerance, None) | figures


def _usd_per_answer(study: Study) -> dict[str, float | None]:
    """Each engine's mean cost. A call with several questions is split among its answers."""
    calls: list[tuple[str, Attempt]] = [(call.engine, call) for call in study.of(Answer)]
    calls += [(call.parts[0].engine, call) for call in study.of(Answers)]
    counts = Counter(answer.engine for answer in study.answers)
    return {
        engine: None if any(c.unpriced for c in own) else sum(c.usd for c in own) / counts[engine]
        for engine, own in grouped(calls).items()
    }


def _head(kind: str, criterion: Criterion, tolerance: float | None, about: object) -> Figures:
    return {"kind": kind, "study": about, **criterion.model_dump(), "tolerance": tolerance}


def _compared(
    engines: Sequence[str], baseline: str | None, candidate: str | None, path: Path
) -> tuple[str, str | None]:
    for key, name in (("--baseline", baseline), ("--candidate", candidate)):
        if name is not None and name not in engines:
            raise InputError(path, f"there is no engine `{name}`", suggest(name, engines), key)
    if baseline is not None and baseline == candidate:
        raise InputError(path, "an engine cannot be compared with itself", "Name two engines.")
    baseline = baseline or default_baseline([e for e in engines if e != candidate] or engines)
    others = [name for name in engines if name != baseline and candidate in (None, name)]
    return baseline, next(iter(others), None)
