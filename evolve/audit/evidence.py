"""Whether a rollout is an observation of its policy, judged from what the models were sent."""

from collections.abc import Collection

from evolve.audit.gaps import GapError
from evolve.audit.trace import Trace
from evolve.policy import Policy
from evolve.protocol import Gap
from evolve.runtime import Setup, check_receipt

_CUT_SHORT = ("max_tokens", "model_length")


def check_evidence(
    trace: Trace, policy: Policy, tools: Collection[str], setup: Setup | None = None
) -> list[str]:
    """Raise a `GapError`, or return the sections that had no occasion to reach the target.

    `tools` names all that the scenario had, before the policy filtered them.
    """
    if trace.failure:
        raise trace.failure
    if cached := next((call for call in trace.calls if call.cached), None):
        cause = f"A cache served the {cached.role} model's reply. Turn off the gateway's cache."
        raise GapError(Gap.CACHED, cause)
    calls = trace.calls_of("target")
    replies = [call.output for call in calls if not call.output.empty]
    for reply in replies:
        if reply.stop_reason in _CUT_SHORT:
            raise GapError(Gap.CUT_OFF, f"The target's reply was cut off ({reply.stop_reason}).")
    if not any(reply.completion.strip() or reply.message.tool_calls for reply in replies):
        cause = "The target's replies were empty." if calls else "The target was never called."
        raise GapError(Gap.SILENT_TARGET, cause)
    skills, agents = (setup.skills, setup.settings.agents) if setup else ({}, {})
    requests = [call.request for call in calls]
    receipt = check_receipt(policy, requests, tools=tools, skills=skills, agents=agents)
    if receipt.missing:
        cause = f"Loaded, but not in the target's requests: {', '.join(receipt.missing)}."
        raise GapError(Gap.WRONG_RECEIPT, cause)
    return receipt.unreached
