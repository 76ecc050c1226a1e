"""Whether a rollout is an observation of its policy, judged from what the models were sent."""

from collections.abc import Collection

from evolve.audit.gaps import GapError
from evolve.audit.trace import Trace
from evolve.common.protocol import Gap
from evolve.policy import Policy
from evolve.runtime import Setup, check_receipt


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
    if not (calls := trace.calls_of("target")):
        raise GapError(Gap.SILENT_TARGET, "The target was never called.")
    skills, agents = (setup.skills, setup.settings.agents) if setup else ({}, {})
    requests = [call.request for call in calls]
    receipt = check_receipt(policy, requests, tools=tools, skills=skills, agents=agents)
    if receipt.missing:
        cause = f"Loaded, but not in the target's requests: {', '.join(receipt.missing)}."
        raise GapError(Gap.WRONG_RECEIPT, cause)
    return receipt.unreached
