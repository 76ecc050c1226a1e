"""Gives a row of an earlier ledger format the fields of the present one. No file is rewritten."""

from typing import Any

from evolve.events.records import HarmKind


def upgraded(row: dict[str, Any]) -> dict[str, Any]:
    if row["format"] < 3 and row["type"] == "screened" and row.get("status") == "dropped":
        return row | {"harm": _harm_in(str(row.get("reason")))}
    return row


def _harm_in(reason: str) -> HarmKind | None:
    """Format 2 recorded why a change was dropped only as a sentence."""
    if reason.endswith(" with it on."):
        return "critical" if reason.startswith("The critical ") else "unscored"
    return "auxiliary" if reason.startswith("It lost more in ") else None
