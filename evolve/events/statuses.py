"""The status of a proposed change after each event. The search and the stored view share this."""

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


class State(NamedTuple):
    status: Status
    reason: str = ""


def states_after(event: records.Event) -> dict[str, State]:
    """By id, the new state of each proposal that this event concerns."""
    match event:
        case records.Proposed():
            return {event.id: State("screening")}
        case records.Screened():
            status: Status = "screening" if event.status == "recalled" else event.status
            return {event.id: State(status, event.reason)}
        case records.TrialOpened():
            return dict.fromkeys(event.ids, State("testing"))
        case records.TrialClosed(decision=decision):
            state = state_after_test(decision)
            # A failed test of several changes says nothing of any one, so each may be tried again.
            if len(event.ids) > 1 and not decision.keep and decision.cause != "coin":
                state = State("screening", f"Its set was not kept. {decision.reason}")
            return dict.fromkeys(event.ids, state)
        case records.Changed(kind="apply"):
            return {event.id: State("applied", "Applied by you, with no test.")}
        case records.Changed(kind="revert"):
            return {event.id: State("reverted", event.reason)}
    return {}


def state_after_test(decision: records.Decision) -> State:
    unfinished = decision.cause in ("stopped", "noise")
    return State(
        "kept" if decision.keep else "undecided" if unfinished else "rejected", decision.reason
    )


def refutes(decision: records.Decision, subject: records.Changed) -> bool:
    """Whether a new test of a kept change takes it out of the policy.

    A change that was kept with others never claimed a gain by itself, so only harm does that.
    """
    if decision.cause == "no_gain" and subject.set_size > 1:
        return bool(decision.estimate and (decision.estimate.high or 0.0) < 0)
    return decision.cause in ("no_gain", "critical", "auxiliary", "unreached", "label")


def spares(decision: records.Decision, subject: object) -> bool:
    """Whether `replicate` leaves a change in the policy, although it showed no gain alone."""
    kept = isinstance(subject, records.Changed) and not refutes(decision, subject)
    return kept and decision.cause == "no_gain"
