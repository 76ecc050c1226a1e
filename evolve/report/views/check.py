"""The offline check, as `evolve check` shows it, and as a run does before it asks for approval."""

from collections.abc import Iterable, Iterator
from typing import Any

from evolve.common import words
from evolve.events.records import Inquiry
from evolve.proof.difference import USUAL_TOLERANCE
from evolve.report.model import Details, Report, Section, Step
from evolve.report.wording import call_in
from evolve.workspace.rubric import Objective

type Row = tuple[str, str]

DEFAULT_LOSS = f"{USUAL_TOLERANCE:.0%} of the range of the scores (`--tolerance` sets another)"


def check_report(checked: dict[str, Any], objective: Objective, *, advise: bool = False) -> Report:
    rows = [*_settings(checked), ("Changes by", checked["mutator"]), *_cost(checked)]
    rows += [
        *_forecast(checked["forecast"], objective, call_in(checked["audit"])),
        *_notes(checked),
    ]
    approve = "" if checked["approved"] else f" --approve {checked['contract']}"
    step = Step("run", f"All is in order. `evolve run{approve}` starts the search.")
    return Report(next=step if advise else None, sections=[_section(rows)], data=checked)


def inquiry_report(checked: dict[str, Any], inquiry: Inquiry, cautions: Iterable[str]) -> Report:
    """Before a comparison or a trim, which use no mutator."""
    models = {role: name for role, name in checked["models"].items() if role != "mutator"}
    names = (" on ".join([side.name, *side.models.values()]) for side in inquiry.sides)
    sides = list(zip("AB", names, strict=False))
    warnings = [*cautions, *(text for text in checked["warnings"] if "`budget.usd`" in text)]
    if len(inquiry.sides) != 2:
        loss = f"{inquiry.tolerance:g}" if inquiry.tolerance else DEFAULT_LOSS
        sides = [("Loss allowed", loss)]
    shown = checked | {"models": models, "warnings": warnings}
    return Report(sections=[_section([*sides, *_settings(shown), *_cost(shown), *_notes(shown)])])


def _section(rows: list[Row]) -> Section:
    return Section("check", "", [Details(rows)], brief=True)


def _settings(checked: dict[str, Any]) -> Iterator[Row]:
    cases = checked["seeds"]
    yield "Settings hash", checked["contract"]
    yield "Goal", checked["goal"]
    yield "Cases", f"{cases['search']:,} for tuning, and {cases['holdout']:,} kept unseen"
    yield "Evaluation", " ".join(checked["command"] or [checked["audit"]])
    planned = {use["role"] for use in checked["cost"]["roles"]}
    for role, model in checked["models"].items():
        if role not in planned:
            yield f"{role.capitalize()} model", model


def use_by_role(roles: Iterable[dict[str, Any]], mutator_tokens: int) -> Iterator[Row]:
    for use in roles:
        tokens = float(f"{use['input_tokens'] + use['output_tokens']:.2g}")
        price = "no known price" if use["usd"] is None else words.usd(use["usd"])
        text = f"about {words.counted(use['calls'], 'call')}, {tokens:,.0f} tokens, {price}"
        limit = f"; it may write {mutator_tokens:,} tokens" * (use["role"] == "mutator")
        yield f"{use['role'].capitalize()} model", f"{use['model']}: {text}{limit}"


def cost_in_words(cost: dict[str, Any]) -> str:
    worst, expected = cost["worst_usd"], cost["expected_usd"]
    if worst == 0:
        return "free"
    limit = "no limit in dollars" if worst is None else f"at most {words.usd(worst)}"
    limit += f", plus at most {cost['overshoot']}" if cost["overshoot"] else ""
    basis = "going by past calls" if cost["measured"] else "a rough guess"
    return f"about {words.usd(expected)} ({basis}); {limit}" if expected else limit


def _cost(checked: dict[str, Any]) -> Iterator[Row]:
    cost, budget, call = checked["cost"], checked["budget"], call_in(checked["audit"])
    limits = [words.counted(budget["rollouts"], call)]
    limits += [words.counted(budget["candidates"], "change")] if budget["candidates"] else []
    limits += [words.usd(budget["usd"])] if budget["usd"] else []
    limits += [words.duration(60 * budget["minutes"])] if budget["minutes"] else []
    yield "Budget", ", ".join(limits) + f", for each of {cost['arms']} arms" * (cost["arms"] > 1)
    yield from use_by_role(cost["roles"], budget["mutator_tokens"])
    yield "Cost", cost_in_words(cost)
    minutes = cost["expected_minutes"]
    unknown = "unknown until `evolve measure` or a run"
    yield "Time", unknown if minutes is None else f"about {words.duration(minutes * 60)}"


def _forecast(forecast: dict[str, Any], objective: Objective, call: str) -> Iterator[Row]:
    amount, noise = objective.amount_in_words, forecast["within_sd"]
    varies = f"a repeat differs by about {amount(noise)}" if noise else "a repeat scores the same"
    yield "Noise", f"{varies} ({forecast['source']})"
    if forecast["confirmable_gain"] >= forecast["largest_gain"]:
        yield "Can confirm", "probably not even a large gain"
    else:
        odds = f"{words.percent(forecast['power'])} of the time"
        yield "Can confirm", f"a gain of {amount(forecast['confirmable_gain'])} or more, {odds}"
    needed = forecast["rollouts_needed"]
    lack = "more unseen cases" if needed is None else f"about {words.counted(needed, call)}"
    yield "", f"a gain of {amount(forecast['wanted_gain'])} needs {lack}"


def _notes(checked: dict[str, Any]) -> Iterator[Row]:
    yield from (("Note", caveat) for caveat in checked["caveats"])
    yield from (("Warning", warning) for warning in checked["warnings"])
    yield from (("Missing", f"{name} is not set") for name in checked["missing_credentials"])
