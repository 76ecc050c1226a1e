"""A study in words and tables. The terminal and the page show the same ones."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from evolve.common import words
from evolve.common.tables import table
from evolve.events.records import Spent
from evolve.report.wording import cost
from evolve.study.paired import POWER

Figures = dict[str, Any]

FEW_SOURCES = 5
VERDICTS = {
    "non-inferior": "good enough",
    "inferior": "not good enough",
    "inconclusive": "not settled",
    None: "not measured",
}
MEASURES = {
    "correct_delivered": "delivering correct answers",
    "no_wrong_delivered": "holding back wrong answers",
}


@dataclass(frozen=True)
class Table:
    head: list[str]
    rows: list[list[str]]

    def lines(self) -> list[str]:
        rows = [[words.one_line(cell, 40) for cell in row] for row in (self.head, *self.rows)]
        return table(rows, right=range(1, len(self.head)))


def points(fraction: float) -> str:
    return f"{round(100 * fraction, 1) + 0.0:+.1f}"


def share(count: int, n: int) -> str:
    return f"{count:,} of {n:,}"


def seconds(value: float | None) -> str:
    return words.number(value) + ("" if value is None else " s")


def span(paired: Figures) -> str:
    if paired["low"] is None:
        return "one source gives no interval"
    ends = f"{points(paired['low'])} to {points(paired['high'])}"
    return f"{100 * paired['level']:g}% interval {ends}"


def comparison(paired: Figures, unit: str, cluster: str) -> str:
    text = (
        f"{points(paired['difference'])} points ({span(paired)}) on "
        f"{words.counted(paired['n'], unit)} from {words.counted(paired['sources'], cluster)}, "
        f"against a margin of {points(paired['margin'])}."
    )
    if paired["n_needed"]:
        text += (
            f" About {paired['n_needed']:,} {unit}s from {paired['sources_needed']:,} {cluster}s "
            f"would settle it ({POWER:.0%} power, if these rates hold)."
        )
    return text


def meaning(verdict: str | None, margin: float) -> str:
    loss = f"the {-100 * margin:g} points that you accept"
    return {
        "non-inferior": f"Any loss is smaller than {loss} (non-inferior).",
        "inferior": f"The loss is larger than {loss} (inferior).",
        "inconclusive": f"A loss larger than {loss} is neither shown nor ruled out (inconclusive).",
    }.get(verdict or "", "")


def replacement(verdict: str | None, candidate: str, baseline: str) -> str:
    if verdict in ("non-inferior", "inferior"):
        return f"{candidate} is {VERDICTS[verdict]} to replace {baseline}"
    return f"It is {VERDICTS[verdict]} whether {candidate} can replace {baseline}"


def answers(figures: Figures) -> Iterator[tuple[str | None, str, str]]:
    """For each rival of the baseline: the verdict, the same in words, and what it would save."""
    if figures["kind"] == "panel":
        if paired := figures["paired"]:
            names, costs = (paired["candidate"], paired["baseline"]), answer_costs(figures)
            verdict = _weakest({verdict for _, verdict, _ in findings(figures)})
            yield verdict, replacement(verdict, *names), saving(costs, *names, "answers")
        return
    baseline = figures["study"]["arms"][0]
    routes = figures["routes"].items()
    costs = {name: None if r["usd"] is None else r["usd"] / r["n"] for name, r in routes}
    for route, measures in figures["paired"].items():
        verdict = _weakest({paired["verdict"] for paired in (measures or {}).values()})
        said = replacement(verdict, route, baseline)
        yield verdict, said, saving(costs, route, baseline, "episodes")


def _weakest(verdicts: set[str | None]) -> str | None:
    """A rival is good enough only if it is so at everything that was compared."""
    return next((v for v in ("inferior", "inconclusive", "non-inferior") if v in verdicts), None)


def answer_costs(figures: Figures) -> dict[str, float | None]:
    """By engine, the dollars for one answer. A bare file of answers has none."""
    return dict(figures["study"]["usd_per_answer"]) if figures["study"] else {}


def saving(costs: dict[str, float | None], candidate: str, baseline: str, unit: str) -> str:
    new, old = costs.get(candidate), costs.get(baseline)
    if new is None or old is None:
        unknown = " and ".join(name for name in (candidate, baseline) if costs.get(name) is None)
        return f"No saving can be given, as the cost of {unknown} is unknown."
    both = f"1,000 {unit} cost {words.usd(1000 * new)} with {candidate}"
    both += f" and {words.usd(1000 * old)} with {baseline}"
    if not old or math.isclose(new, old):
        return f"{both}, so it saves nothing."
    share = math.floor(1000 * abs(new / old - 1) + 1e-6) / 10
    return f"{both}: {f'a saving of {share:g}%' if new < old else f'{share:,g}% more'}."


def findings(figures: Figures) -> Iterator[tuple[str, str | None, str]]:
    """Each comparison: its subject, its verdict or None if it was not measured, and the facts."""
    if figures["kind"] == "panel":
        if paired := figures["paired"]:
            subject = f"{paired['candidate']} against {paired['baseline']}"
            unit = "answer" if figures.get("by_question") else "state"
            yield subject, paired["verdict"], comparison(paired, unit, "source")
            if ranked := (figures.get("ranking") or {}).get("paired"):
                facts = comparison(ranked, "pool", "source")
                yield f"{subject}, at picking the best candidate", ranked["verdict"], facts
        else:
            yield "The difference", None, "No state was answered by two engines."
        return
    baseline, *_, cascade = figures["study"]["arms"]
    for route, measures in figures["paired"].items():
        for measure, paired in (measures or {}).items():
            subject = f"{route} against {baseline}, at {MEASURES[measure]}"
            yield subject, paired["verdict"], comparison(paired, "episode", "task")
        if route == cascade and not figures["fallback_measured"]:
            facts = f"There was no fallback to the LLM, so the {route} effect was not measured."
            yield f"{route} against {baseline}", None, facts
        elif not measures:
            yield f"{route} against {baseline}", None, "No task was finished on both routes."


def threshold_text(figures: Figures) -> str:
    if not (found := figures["threshold"]):
        return "No threshold was chosen: that needs probabilities, a selection and a test source."
    baseline, candidate = figures["paired"]["baseline"], figures["paired"]["candidate"]
    selection = words.counted(found["selection_n"], "selection state")
    if found["value"] is None:
        return f"At no threshold did {candidate} do as well as {baseline} on the {selection}."
    return (
        f"A threshold of {found['value']:.6g} was frozen on {selection}. Of the other "
        f"{found['n']:,}, {candidate} reached it on {found['kept']:,} and was right on "
        f"{found['kept_correct']:,}. With {baseline} answering the rest, {found['correct']:,} were "
        f"right, against {found['baseline_correct']:,} for {baseline} alone."
    )


def engine_table(engines: Figures, costs: dict[str, float | None] | None = None) -> Table:
    head = ["Engine", "Correct", "Unadmitted", "Brier", "ECE", "Error AUROC", "Median call"]
    ordinal = any(each["mean_levels_off"] is not None for each in engines.values())
    rows = [
        [
            name,
            f"{share(each['correct'], each['n'])} ({each['accuracy']:.0%})",
            f"{each['unadmitted']:,}",
            *(_fixed(each[key]) for key in ("brier", "ece", "error_auroc")),
            seconds(each["median_seconds"]),
            *([_fixed(each["mean_levels_off"])] if ordinal else []),
            *([_for_a_thousand(costs.get(name))] if costs else []),
        ]
        for name, each in engines.items()
    ]
    return Table(head + ["Levels off"] * ordinal + ["Cost of 1,000"] * bool(costs), rows)


def ranking_table(engines: Figures) -> Table:
    rows = [
        [name, share(e["best_picked"], e["pools"]), share(e["pairs_in_order"], e["pairs"])]
        for name, e in engines.items()
    ]
    return Table(["Engine", "Best picked", "Pairs in order"], rows)


def further_tables(figures: Figures) -> Iterator[tuple[str, Table]]:
    """A panel's tables after the first, with their titles."""
    for kind, engines in figures.get("by_kind", {}).items():
        yield f"{kind.capitalize()} questions", engine_table(engines)
    for name, engines in figures.get("by_question", {}).items():
        yield f"The question `{words.one_line(name, 40)}`", engine_table(engines)
    if ranking := figures.get("ranking"):
        yield "Ranking the candidates of each pool", ranking_table(ranking["engines"])


def route_table(routes: Figures) -> Table:
    cells = {
        "Correct": lambda each: share(each["correct"], each["n"]),
        "Delivered": lambda each: share(each["delivered"], each["n"]),
        "Correct and delivered": lambda each: f"{each['correct_delivered']:,}",
        "Correct but withheld": lambda each: f"{each['correct_withheld']:,}",
        "Wrong but delivered": lambda each: f"{each['wrong_delivered']:,}",
        "Repairs": lambda each: f"{each['repairs']:,}",
        "Unusable verdicts": lambda each: share(each["judge_errors"], each["judgements"]),
        "Fallbacks": lambda each: f"{each['fallbacks']:,}",
        "Median verdict": lambda each: seconds(each["median_judge_seconds"]),
        "Median episode": lambda each: seconds(each["median_seconds"]),
        "Cost": lambda each: "unknown" if each["usd"] is None else words.usd(each["usd"]),
    }
    rows = [[title, *map(cell, routes.values())] for title, cell in cells.items()]
    return Table(["Route", *routes], rows)


def notes(figures: Figures) -> list[str]:
    """What a reader must know before trusting the figures."""
    if figures["kind"] == "panel":
        return [*_study_notes(figures, "states are model-labelled"), *_panel_notes(figures)]
    return [*_study_notes(figures, "tasks are model-written"), *_run_notes(figures)]


def _study_notes(figures: Figures, by_models: str) -> Iterator[str]:
    if (study := figures["study"]) is None:
        yield "This file does not show that the margin was chosen before its answers."
        return
    if study["status"] == "interrupted":
        done = share(study["done"], study["planned"])
        yield f"This study was interrupted after {done} rollouts. It is provisional."
    if study["rescored"]:
        yield f"Scored with a tolerance of {figures['tolerance']:g}, which was not registered."
    if study["label"]:
        yield study["label"]
    if count := study["model_labelled"]:
        yield f"{share(count, study['cases'])} {by_models}."
    if gaps := ", ".join(f"{n:,} {gap}" for gap, n in study["gaps"].items()):
        yield f"Attempts that measured nothing are in no denominator: {gaps}."


def _panel_notes(figures: Figures) -> Iterator[str]:
    for name, each in figures["engines"].items():
        if each["unadmitted"]:
            yield (
                f"{share(each['unadmitted'], each['n'])} answers of {name} were not admitted. They "
                "count as not correct, and are left out of Brier, ECE and AUROC."
                + _commonest(figures["details"][name]["commonest_refusal"])
            )
        elif each["brier"] is None:
            yield f"{name} gave no probabilities, so it has no Brier, ECE or AUROC."
    if not (paired := figures["paired"]):
        return
    if paired["unpaired"]:
        states = words.counted(paired["unpaired"], "state")
        yield f"The difference leaves out {states} that only one engine answered."
    if paired["verdict"] == "non-inferior" and paired["sources_that_differ"] < FEW_SOURCES:
        yield (
            f"The engines differed in {share(paired['sources_that_differ'], paired['sources'])} "
            "sources, too few to show how errors cluster. A rare kind of source may be missing."
        )


def _run_notes(figures: Figures) -> Iterator[str]:
    for name, each in figures["routes"].items():
        if each["correct"] and not each["correct_delivered"]:
            yield f"{name} withheld all of its {words.counted(each['correct'], 'correct answer')}."
        if each["judge_errors"]:
            unusable = share(each["judge_errors"], each["judgements"])
            cause = _commonest(each["commonest_refusal"])
            yield f"{unusable} verdicts of {name} were unusable.{cause}"


def _commonest(refusal: Figures) -> str:
    reason = words.one_line(refusal["reason"], 160).rstrip(".")
    return f" The commonest cause, in {refusal['n']:,}: {reason}."


def spending(study: Figures) -> str:
    spent = Spent(**study["spent"])
    lost = f" ({spent.lost:,} lost)" if spent.lost else ""
    rollouts = words.counted(spent.rollouts, "rollout")
    return f"{rollouts}{lost}, {words.duration(spent.seconds)}, {cost(spent)}"


def result_lines(figures: Figures) -> list[str]:
    study, is_panel = figures["study"], figures["kind"] == "panel"
    lines = [f"Study {study['name']}: {study['status']}", ""] if study else []
    costs = answer_costs(figures) if is_panel else {}
    main = engine_table(figures["engines"], costs) if is_panel else route_table(figures["routes"])
    lines += main.lines()
    for title, further in further_tables(figures):
        lines += ["", title, *further.lines()]
    lines.append("")
    lines += [f"{said}. {saved}" for _, said, saved in answers(figures)]
    for subject, verdict, facts in findings(figures):
        told = f"{meaning(verdict, figures['margin'])} {facts}".strip()
        lines += [f"{subject}: {VERDICTS[verdict]}", f"  {told}"]
    if is_panel and figures["paired"]:
        lines.append(threshold_text(figures))
    lines += [f"Note: {note}" for note in notes(figures)]
    return lines + ([f"Spent: {spending(study)}"] if study else [])


def plan_lines(plan: Figures) -> list[str]:
    """What the operator approves."""
    cases = words.counted(plan["cases"], "task")
    if plan["kind"] == "panel":
        sources = words.counted(plan["sources"], "source")
        cases = f"{words.counted(plan['cases'], 'state')} from {sources}"
    baseline, *others = plan["arms"]
    limits = [f"{value:,g} {name}" for name, value in plan["budget"].items() if value is not None]
    worst = "no bound"
    if plan["worst_usd"] is not None:
        worst = f"at worst {words.usd(plan['worst_usd'])}, unless a rollout passes `worst_usd`"
    rows = [
        ("Study", f"{plan['hash']}  ({plan['kind']})"),
        ("Compares", f"{' and '.join(others)} with {baseline}, on {cases}"),
        *(("Model", f"{model} ({role})") for role, model in plan["models"].items()),
        ("Margin", f"{points(plan['margin'])} points, by a {words.level(plan['alpha'])} interval"),
        *([] if plan["threshold"] is None else [("Threshold", f"{plan['threshold']:g}")]),
        ("Budget", f"{', '.join(limits)}; it needs {words.counted(plan['planned'], 'rollout')}"),
        ("Cost", worst),
        *([("Note", plan["label"])] if plan["label"] else []),
        *(("Missing", f"{name} is not set") for name in plan["missing_credentials"]),
    ]
    return table(rows)


def _for_a_thousand(usd: float | None) -> str:
    return "unknown" if usd is None else words.usd(1000 * usd)


def _fixed(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"
