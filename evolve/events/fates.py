"""What has become of a mutation. The loop, later runs and the views all ask here."""

from typing import Literal, NamedTuple

from evolve.events import records

Status = Literal[
    "screening",
    "set_aside",
    "dropped",
    "undecided",
    "testing",
    "kept",
    "rejected",
    "applied",
    "reverted",
]


class Fate(NamedTuple):
    status: Status
    reason: str = ""


def fates_after(event: records.Event) -> dict[str, Fate]:
    """By id, the fate of each mutation that this event moves."""
    match event:
        case records.Proposed():
            return {event.id: Fate("screening")}
        case records.Screened():
            status: Status = "screening" if event.status == "recalled" else event.status
            return {event.id: Fate(status, event.reason)}
        case records.TrialOpened():
            return dict.fromkeys(event.ids, Fate("testing"))
        case records.TrialClosed(decision=decision):
            fate = fate_of(decision)
            # A set that fails convicts none of its members. They may return in another.
            if len(event.ids) > 1 and not decision.keep and decision.cause != "coin":
                fate = Fate("screening", f"Its set was not kept. {decision.reason}")
            return dict.fromkeys(event.ids, fate)
        case records.Changed(kind="apply"):
            return {event.id: Fate("applied", "Applied by the operator, unmeasured.")}
        case records.Changed(kind="revert"):
            return {event.id: Fate("reverted", event.reason)}
    return {}


def fate_of(decision: records.Decision) -> Fate:
    unfinished = decision.cause in ("stopped", "noise")
    return Fate(
        "kept" if decision.keep else "undecided" if unfinished else "rejected", decision.reason
    )
