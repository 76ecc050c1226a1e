"""A study before it starts: what the user is asked to approve."""

from collections.abc import Iterator

from evolve.common import words
from evolve.report.model import Fact, Notice, Report, Step
from evolve.study.figures import Figures
from evolve.study.report.comparison import points
from evolve.study.report.result import JOBS


def plan_report(plan: Figures) -> Report:
    """`plan` is what `Plan.described` gives."""
    kind, (baseline, *others) = plan["kind"], plan["arms"]
    name, cases = "end-to-end study", words.counted(plan["cases"], "task")
    if kind == "panel":
        sources = words.counted(plan["sources"], "source")
        name, cases = "panel", f"{words.counted(plan['cases'], 'state')} from {sources}"
    notices = [
        Notice("missing_credential", "warn", f"{variable} is not set.", value=variable)
        for variable in plan["missing_credentials"]
    ]
    if plan["label"]:
        notices.append(Notice("label", "plain", plan["label"]))
    step = Step("approve", f"Start it with `evolve study {kind} --approve {plan['hash']}`.")
    if plan["approved"]:
        step = Step("run", f"It is approved. Run it with `evolve study {kind}`.")
    return Report(
        f"The {name} compares {' and '.join(others)} with {baseline}, on {cases}",
        facts=list(_facts(plan)),
        notices=notices,
        next=step,
        data=plan,
    )


def _facts(plan: Figures) -> Iterator[Fact]:
    job, budget, worst = JOBS[plan["kind"]], plan["budget"], plan["worst_usd"]
    for role, model in plan["models"].items():
        yield Fact(f"model.{role}", "Model", model, role, model)
    level = f"judged by a {words.level(plan['alpha'])} confidence interval"
    yield Fact("margin", "Accepted loss", points(-plan["margin"]), level, plan["margin"])
    if (threshold := plan["threshold"]) is not None:
        meaning = "below this confidence the LLM takes over"
        yield Fact("threshold", "Threshold", f"{threshold:g}", meaning, threshold)
    units = {"rollouts": f"{job}s", "minutes": "minutes", "usd": "USD"}
    limits = (f"{limit:,.10g} {units[key]}" for key, limit in budget.items() if limit is not None)
    needs = f"it needs {words.counted(plan['planned'], job)}"
    yield Fact("budget", "Budget", ", ".join(limits), needs, budget)
    if worst is None:
        yield Fact("cost", "Cost", "no limit is set")
    else:
        unless = f"unless one {job} costs more than `worst_usd`"
        yield Fact("cost", "Cost", f"at most {words.usd(worst)}", unless, worst)
    yield Fact("hash", "Hash", plan["hash"], value=plan["hash"])
