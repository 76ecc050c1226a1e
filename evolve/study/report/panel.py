"""The result of a panel: two engines on the same labelled states."""

from collections.abc import Iterator
from functools import partial

from evolve.common import words
from evolve.report.model import (
    Block,
    Card,
    Cell,
    Fact,
    Figure,
    Notice,
    Report,
    Section,
    Step,
    Table,
    Text,
    folded_table,
)
from evolve.study.figures import Figures
from evolve.study.report.comparison import (
    Comparison,
    Replacement,
    commonest_cause,
    out_of,
    seconds,
    short_name,
)

FEW_SOURCES = 5
FAULTS_SHOWN = 10
_CALIBRATION_TERMS = (
    "Brier is the squared error of the probabilities, from 0 (best) to 2. ECE (expected "
    "calibration error) is the mean gap between confidence and accuracy, so 0 is best. Error AUROC "
    "is the chance that a wrong answer is less confident than a right one, so 1 is best; it needs "
    "both right and wrong answers. Unusable answers are left out of all three."
)
_RELIABILITY = (
    "Is an engine right as often as it says? Below the dotted line it is overconfident. Answers "
    "are in ten bins of confidence, and a mark's area shows how many a bin holds."
)
_RISK_COVERAGE = (
    "How often is an engine wrong, if only its most confident answers are taken? An unusable "
    "answer is never taken."
)


def panel_report(figures: Figures) -> Report:
    costs = figures["study"]["usd_per_answer"] if figures["study"] else {}
    replacement = _replacement(figures, costs)
    sections = [
        Section("comparisons", "How sure the result is", replacement.cards()),
        _accuracy(figures, costs),
        _threshold(figures, replacement),
        _calibration(figures),
        _faults(figures["details"]),
    ]
    switch = Step(
        "switch",
        f"Switch to {replacement.candidate}. If it is to judge an agent's answers, first check it "
        "end to end with `evolve study runs`.",
    )
    lead, facts = "No state was answered by two engines.", []
    if replacement.comparisons:
        lead = f"Both were tested on {replacement.comparisons[0].sample}. {replacement.reason}"
        facts = _facts(figures, replacement)
    return Report(
        replacement.headline,
        lead,
        replacement.verdict.word,
        replacement.verdict.tone,
        facts,
        [*_engine_notices(figures), *_pairing_notices(figures["paired"])],
        replacement.next_step(switch),
        sections,
    )


def _replacement(figures: Figures, costs: Figures) -> Replacement:
    if not (paired := figures["paired"]):
        return Replacement("The cheaper judge", "the baseline", [], "answer", None, None)
    unit = "answer" if figures["by_question"] else "state"
    comparisons = [Comparison("difference", "accuracy", paired, unit, "source")]
    if ranked := (figures["ranking"] or {}).get("paired"):
        subject = "picking the best candidate"
        comparisons.append(Comparison("best_picked", subject, ranked, "pool", "source"))
    new, old = paired["candidate"], paired["baseline"]
    return Replacement(
        short_name(new), short_name(old), comparisons, "answer", costs.get(new), costs.get(old)
    )


def _facts(figures: Figures, replacement: Replacement) -> list[Fact]:
    new, old = (figures["engines"][figures["paired"][role]] for role in ("candidate", "baseline"))
    accuracy = Fact(
        "accuracy",
        f"Correct with {replacement.candidate}",
        words.percent(new["accuracy"]),
        f"against {words.percent(old['accuracy'])} with {replacement.baseline}",
        {"candidate": new["accuracy"], "baseline": old["accuracy"]},
    )
    facts = [accuracy, *(each.fact() for each in replacement.comparisons), replacement.saving()]
    times = {"candidate": new["median_seconds"], "baseline": old["median_seconds"]}
    if None not in times.values():
        against = f"against {seconds(times['baseline'])} with {replacement.baseline}"
        facts.append(Fact("seconds", "Median call", seconds(times["candidate"]), against, times))
    return facts


def _engine_notices(figures: Figures) -> Iterator[Notice]:
    for name, engine in figures["engines"].items():
        if engine["unadmitted"]:
            refusal = figures["details"][name]["commonest_refusal"]
            text = (
                f"{out_of(engine['unadmitted'], engine['n'])} answers of {short_name(name)} were "
                f"unusable, and count as not correct. {commonest_cause(refusal)}"
            )
            yield Notice("unadmitted", "warn", text, value={"engine": name, "commonest": refusal})
        elif engine["brier"] is None:
            text = f"{short_name(name)} gave no probabilities, so its confidence was not checked."
            yield Notice("no_probabilities", "plain", text, value=name)


def _pairing_notices(paired: Figures | None) -> Iterator[Notice]:
    if not paired:
        return
    if paired["unpaired"]:
        states = words.counted(paired["unpaired"], "state")
        text = f"The difference leaves out {states} that only one engine answered."
        yield Notice("unpaired", "warn", text, value=paired["unpaired"])
    differing = paired["sources_that_differ"]
    if paired["verdict"] == "non-inferior" and differing < FEW_SOURCES:
        text = (
            f"The engines differed in only {out_of(differing, paired['sources'])} sources, so the "
            "result may be too sure: a rare kind of source on which one fails may be missing."
        )
        yield Notice("few_disagreements", "warn", text, value=differing)


def _accuracy(figures: Figures, costs: Figures) -> Section:
    blocks: list[Block] = [_accuracy_table(figures["engines"], costs)] if figures["engines"] else []
    blocks += [Card(title, [_accuracy_table(part, {})]) for title, part in _subsets(figures)]
    if ranking := figures["ranking"]:
        rows = [
            [
                short_name(name),
                out_of(engine["best_picked"], engine["pools"]),
                out_of(engine["pairs_in_order"], engine["pairs"]),
            ]
            for name, engine in ranking["engines"].items()
        ]
        table = Table(["Engine", "Best picked", "Pairs in order"], rows, (1, 2))
        blocks.append(Card("Ranking the candidates of each pool", [table]))
    return Section("accuracy", "Each engine", blocks, brief=True)


def _subsets(figures: Figures) -> Iterator[tuple[str, Figures]]:
    """The engines' figures for each type of question and each named question, with a title."""
    for kind, engines in figures["by_kind"].items():
        yield f"{kind.capitalize()} questions", engines
    for name, engines in figures["by_question"].items():
        yield f"The question “{short_name(name)}”", engines


def _accuracy_table(engines: Figures, costs: Figures) -> Table:
    head = ["Engine", "Correct", "Unusable", "Median call"] + ["Cost of 1,000"] * bool(costs)
    rows = []
    for name, engine in engines.items():
        correct = Cell(words.percent(engine["accuracy"]), out_of(engine["correct"], engine["n"]))
        time = seconds(engine["median_seconds"])
        row: list[str | Cell] = [short_name(name), correct, f"{engine['unadmitted']:,}", time]
        if costs:
            row.append("unknown" if costs.get(name) is None else words.usd(1000 * costs[name]))
        rows.append(row)
    return Table(head, rows, range(1, len(head)))


def _threshold(figures: Figures, replacement: Replacement) -> Section:
    new, old = replacement.candidate, replacement.baseline
    blocks: list[Block] = []
    if found := figures["threshold"]:
        blocks.append(Text(_threshold_text(found, new, old)))
        if found["paired"]:
            routed = Comparison("threshold", "accuracy", found["paired"], "state", "source")
            blocks.append(routed.card(f"{new} with a fallback", f"{old} alone"))
    elif replacement.comparisons:
        needs = "probabilities, sources to choose it on, and other sources to test it on"
        blocks.append(Text(f"No confidence threshold was chosen. That needs {needs}."))
    title = f"Another option: {new} only when it is sure, and {old} for the rest"
    return Section("threshold", title, blocks, brief=True)


def _threshold_text(found: Figures, new: str, old: str) -> str:
    selection = words.counted(found["selection_n"], "state")
    if found["value"] is None:
        return f"On the {selection} set aside to choose a threshold, none made {new} match {old}."
    return (
        f"A confidence threshold of {found['value']:.6g} was chosen on {selection}. Of the other "
        f"{found['n']:,}, {new} reached it on {found['kept']:,} and was right on "
        f"{found['kept_correct']:,}. With {old} answering the rest, {found['correct']:,} were "
        f"right, against {found['baseline_correct']:,} for {old} alone. To try it end to end, "
        "copy it to `runs.threshold`."
    )


def _calibration(figures: Figures) -> Section:
    """A bare file of answers may get no page, so the terminal then shows this too."""
    details = figures["details"]
    blocks: list[Block] = []
    if any(engine["reliability"] for engine in details.values()):
        terms = _CALIBRATION_TERMS
        if _has_scores(figures["engines"]):
            terms += " Levels off is the mean distance of a Score from its label."
        blocks = [
            Figure(partial(_draw_reliability, details), _RELIABILITY),
            Figure(partial(_draw_risk_coverage, details), _RISK_COVERAGE),
            _calibration_table(figures["engines"]),
            *(Card(title, [_calibration_table(part)]) for title, part in _subsets(figures)),
            Text(terms, small=True),
        ]
    title = "Whether their confidence can be trusted"
    return Section("calibration", title, blocks, brief=not figures["study"])


def _calibration_table(engines: Figures) -> Table:
    columns = {"Brier": "brier", "ECE": "ece", "Error AUROC": "error_auroc"}
    if _has_scores(engines):
        columns["Levels off"] = "mean_levels_off"
    rows = [
        [short_name(name), *(_three_decimals(engine[key]) for key in columns.values())]
        for name, engine in engines.items()
    ]
    return Table(["Engine", *columns], rows, range(1, len(columns) + 1))


def _has_scores(engines: Figures) -> bool:
    return any(engine["mean_levels_off"] is not None for engine in engines.values())


def _three_decimals(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"


# Matplotlib takes a second to import, and only the page needs it.
def _draw_reliability(details: Figures) -> str:
    from evolve.study.report.plots import reliability_plot

    return reliability_plot(details)


def _draw_risk_coverage(details: Figures) -> str:
    from evolve.study.report.plots import risk_coverage_plot

    return risk_coverage_plot(details)


def _faults(details: Figures) -> Section:
    faults = []
    for name, engine in details.items():
        for mistake in engine["mistakes"]:
            said, label = (words.one_line(str(mistake[key]), 80) for key in ("choice", "label"))
            faults.append((mistake["n"], name, f"Said “{said}” where the label is “{label}”"))
        for refusal in engine["refusals"]:
            reason = words.one_line(refusal["reason"], 240)
            faults.append((refusal["n"], name, f"Unusable: {reason}"))
    faults.sort(key=lambda fault: -fault[0])
    rows = [[short_name(name), text, f"{count:,}"] for count, name, text in faults]
    table = Table(["Engine", "Fault", "Answers"], rows, (2,))
    blocks = folded_table(table, FAULTS_SHOWN, "fault")
    return Section("faults", "What went wrong", blocks, quote=True)
