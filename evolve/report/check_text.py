"""The offline check, as it is shown by `evolve check` and at the approval prompt."""

from collections.abc import Iterable
from typing import Any

from evolve.common.tables import table
from evolve.events.records import Inquiry
from evolve.report import words


def check_lines(checked: dict[str, Any]) -> list[str]:
    return table(_rows(checked))


def inquiry_lines(checked: dict[str, Any], inquiry: Inquiry, cautions: Iterable[str]) -> list[str]:
    """Before a comparison or a trim, to which the mutator and the forecast are nothing."""
    models = {role: name for role, name in checked["models"].items() if role != "mutator"}
    sides = [
        (label, side.name + "".join(f", on {model}" for model in side.models.values()))
        for label, side in zip("AB", inquiry.sides, strict=False)
        if not inquiry.dry_run
    ]
    warnings = [*cautions, *(text for text in checked["warnings"] if "`budget.usd`" in text)]
    shown = checked | {"models": models, "warnings": warnings, "forecast": None}
    return table([*sides, *(row for row in _rows(shown) if row[0] != "Mutator")])


def _rows(checked: dict[str, Any]) -> list[tuple[str, str]]:
    seeds, budget = checked["seeds"], checked["budget"]
    limits = [f"{value:,g} {name}" for name, value in budget.items() if value is not None]
    arms = checked["cost"]["arms"]
    return [
        ("Contract", f"{checked['contract']}  (epoch {checked['epoch']})"),
        ("Goal", checked["goal"]),
        (
            "Audit",
            f"{checked['audit']}, on {seeds['search']} search and {seeds['holdout']} holdout seeds",
        ),
        *([("Command", " ".join(checked["command"]))] if checked["command"] else []),
        ("Mutator", checked["mutator"]),
        *(("Model", f"{model} ({role})") for role, model in checked["models"].items()),
        ("Budget", ", ".join(limits) + (f", for each of {arms} arms" if arms > 1 else "")),
        *_cost(checked["cost"]),
        *(_forecast(checked["forecast"]) if checked["forecast"] else ()),
        *(("Note", caveat) for caveat in checked["caveats"]),
        *(("Warning", warning) for warning in checked["warnings"]),
        *(("Missing", f"{name} is not set") for name in checked["missing_credentials"]),
    ]


def _cost(cost: dict[str, Any]) -> list[tuple[str, str]]:
    worst, expected, minutes = cost["worst_usd"], cost["expected_usd"], cost["expected_minutes"]
    text = "no bound" if worst is None else f"at worst {words.usd(worst)}" if worst else "free"
    if cost["overshoot"]:
        text += f", overshot by at most {cost['overshoot']}"
    rows = [("Cost", text)]
    if expected:
        rows.append(("", f"about {words.usd(expected)} for rollouts, going by past ones"))
    known = minutes is not None
    time = (
        f"about {words.duration(minutes * 60)}"
        if known
        else "unknown until `evolve measure` or a run"
    )
    return [*rows, ("Time", time)]


def _forecast(forecast: dict[str, Any]) -> list[tuple[str, str]]:
    rows = [
        (
            "Noise",
            f"SD {words.number(forecast['within_sd'])} between repeats ({forecast['source']})",
        )
    ]
    if not forecast["within_sd"]:
        seeds = forecast["fewest_seeds"]
        return [
            *rows,
            ("Forecast", f"with no noise, a KEEP must improve {seeds} holdout seeds or more"),
        ]
    keep, confirm = (words.number(forecast[key]) for key in ("keepable_gain", "confirmable_gain"))
    needed = forecast["rollouts_needed"]
    budget = "needs more holdout seeds" if needed is None else f"needs about {needed:,} rollouts"
    wanted = ("", f"confirming a gain of {words.number(forecast['wanted_gain'])} {budget}")
    if forecast["confirmable_gain"] >= forecast["largest_gain"]:
        return [*rows, ("Forecast", "this budget is unlikely to confirm even a large gain"), wanted]
    smallest = f"the smallest gain that this budget can confirm is {confirm}"
    return [
        *rows,
        ("Forecast", f"{smallest} ({forecast['power']:.0%} power)"),
        ("", f"the best candidate must gain {keep} to be kept that often"),
        wanted,
    ]
