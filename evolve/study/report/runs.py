"""The result of an end-to-end study: one agent on the same tasks, under each judging route."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from evolve.common import words
from evolve.report.model import (
    Block,
    Details,
    Fact,
    Fold,
    Notice,
    Quote,
    Report,
    Section,
    Step,
    Table,
    Text,
)
from evolve.study.figures import Figures
from evolve.study.records import Episode, Judgement
from evolve.study.report.comparison import Comparison, Replacement, commonest_cause, out_of, seconds
from evolve.study.settings import JEV

EPISODES_SHOWN = 30
_MEASURES = {
    "correct_delivered": "delivering correct answers",
    "no_wrong_delivered": "holding back wrong answers",
}


def runs_report(figures: Figures, episodes: Sequence[Episode]) -> Report:
    """The headline is about the candidate alone: the route with a fallback is for studies only."""
    baseline, *others = figures["study"]["arms"]
    alone, with_fallback = (_replacement(figures, route, baseline) for route in others)
    lead, facts = "No task was finished on both routes.", []
    if alone.comparisons:
        lead = f"Each judged the same agent in {alone.comparisons[0].sample}. {alone.reason}"
        facts = _facts(figures["routes"], alone)
    return Report(
        alone.headline,
        lead,
        alone.verdict.word,
        alone.verdict.tone,
        facts,
        [*_route_notices(figures["routes"]), _fallback_notice(figures, with_fallback)],
        alone.next_step(_switch(alone.candidate)),
        [
            Section("comparisons", "How sure the result is", alone.cards() + with_fallback.cards()),
            *_route_sections(figures["routes"]),
            _misjudged(episodes),
        ],
    )


def _replacement(figures: Figures, route: str, baseline: str) -> Replacement:
    comparisons = [
        Comparison(measure, _MEASURES[measure], paired, "episode", "task")
        for measure, paired in (figures["paired"][route] or {}).items()
    ]
    costs = {
        name: each["usd"] / each["n"]
        for name, each in figures["routes"].items()
        if each["usd"] is not None
    }
    return Replacement(
        route, baseline, comparisons, "episode", costs.get(route), costs.get(baseline)
    )


def _facts(routes: Figures, replacement: Replacement) -> list[Fact]:
    new, old = (
        routes[name]["correct_delivered"] / routes[name]["n"]
        for name in (replacement.candidate, replacement.baseline)
    )
    delivered = Fact(
        "delivered",
        f"Correct and delivered with {replacement.candidate}",
        words.percent(new),
        f"against {words.percent(old)} with {replacement.baseline}",
        {"candidate": new, "baseline": old},
    )
    return [delivered, *(each.fact() for each in replacement.comparisons), replacement.saving()]


def _switch(route: str) -> Step:
    if route.endswith("-nouls"):
        again = "Repeat the study with `runs.verdict: choice` before you switch"
        return Step("confirm", f"{again}: outside a study, a judge is not asked two Nouls.")
    how = "set `runtime.judgment_engine: jev`" if route == JEV else "name it as `models.verifier`"
    return Step("switch", f"Switch to the cheaper judge: {how} in program.md.")


def _route_notices(routes: Figures) -> Iterator[Notice]:
    for name, route in routes.items():
        if route["correct"] and not route["correct_delivered"]:
            text = (
                f"{name} withheld all of its {words.counted(route['correct'], 'correct answer')}."
            )
            yield Notice("withheld_all", "warn", text, value=name)
        if route["judge_errors"]:
            refusal = route["commonest_refusal"]
            text = (
                f"{out_of(route['judge_errors'], route['judgements'])} verdicts of {name} were "
                f"unusable. {commonest_cause(refusal)}"
            )
            yield Notice("unadmitted", "warn", text, value={"route": name, "commonest": refusal})


def _fallback_notice(figures: Figures, route: Replacement) -> Notice:
    name, baseline = route.candidate, route.baseline
    if not figures["fallback_measured"]:
        text = f"{name} never fell back to {baseline}, so the effect of that was not measured."
        return Notice("no_fallback", "plain", text)
    saving = route.saving()
    text = (
        f"The route {name}, which is for studies only, asks {baseline} when the cheaper judge is "
        f"unsure. It is {route.verdict.word}. Saving: {saving.figure.lower()} ({saving.detail})."
    )
    value = {"verdict": route.outcome, "saving": saving.value}
    return Notice("fallback", "plain", text, value=value)


def _route_sections(routes: Figures) -> list[Section]:
    if not routes:
        return []
    outcomes = {
        "Correct": lambda route: out_of(route["correct"], route["n"]),
        "Delivered": lambda route: out_of(route["delivered"], route["n"]),
        "Correct, delivered": lambda route: f"{route['correct_delivered']:,}",
        "Correct, withheld": lambda route: f"{route['correct_withheld']:,}",
        "Wrong, delivered": lambda route: f"{route['wrong_delivered']:,}",
    }
    effort = {
        "Repairs": lambda route: f"{route['repairs']:,}",
        "Unusable verdicts": lambda route: out_of(route["judge_errors"], route["judgements"]),
        "Fallbacks": lambda route: f"{route['fallbacks']:,}",
        "Median verdict": lambda route: seconds(route["median_judge_seconds"]),
        "Median episode": lambda route: seconds(route["median_seconds"]),
        "Cost": lambda route: "unknown" if route["usd"] is None else words.usd(route["usd"]),
    }
    rules = Text("The task's rules checked the agent's last answer, delivered or not.")
    return [
        Section(
            "routes", "What each route delivered", [rules, _table(routes, outcomes)], brief=True
        ),
        Section("effort", "What each route took", [_table(routes, effort)], brief=True),
    ]


def _table(routes: Figures, columns: Mapping[str, Callable[[Figures], str]]) -> Table:
    rows = [[name, *(cell(route) for cell in columns.values())] for name, route in routes.items()]
    return Table(["Route", *columns], rows, range(1, len(columns) + 1))


def _misjudged(episodes: Sequence[Episode]) -> Section:
    misjudged = [each for each in episodes if each.correct != (each.delivery == "completed")]
    misjudged.sort(key=lambda each: (each.correct, each.job))
    blocks: list[Block] = [_episode(each) for each in misjudged[:EPISODES_SHOWN]]
    if rest := len(misjudged[EPISODES_SHOWN:]):
        blocks.append(Text(f"The ledger has the other {rest:,}.", small=True))
    return Section("misjudged", "Where the judge and the rules disagree", blocks, quote=True)


def _episode(episode: Episode) -> Fold:
    fault = "correct, but withheld" if episode.correct else "wrong, but delivered"
    rows = [(f"Verdict {n}", _verdict(each)) for n, each in enumerate(episode.judgements, 1)]
    if episode.cause:
        rows.append(("Withheld by", episode.cause))
    summary = f"{words.shortened(episode.task, 80)}, on {episode.route}: {fault}"
    return Fold(summary, [Quote(words.shortened(episode.note, 4000)), Details(rows)])


def _verdict(judgement: Judgement) -> str:
    failure = judgement.error or ", ".join(judgement.misses) or "Failed"
    text = "Passed" if judgement.passed else words.shortened(failure, 400)
    return f"{text}, after a fallback" if judgement.fallback else text
