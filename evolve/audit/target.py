"""The runtime as an audit's target: what is set up once, and which of its stops are gaps."""

from inspect_ai.model import Model

from evolve.audit.gaps import GapError, classify
from evolve.protocol import Gap
from evolve.runtime import Reason, Result, Status, load_setup, make_judge
from evolve.workspace.loading import Workspace


class Target:
    """With no `verifier` among the contract's models, `judge` is None and nothing is verified."""

    def __init__(self, workspace: Workspace, models: dict[str, Model]) -> None:
        contract = workspace.contract
        self.name, self.model = contract.models["target"], models["target"]
        self.setup = load_setup(contract.runtime, workspace.root)
        verifier = models.get("verifier")
        self.judge = make_judge(contract.runtime, verifier, workspace.masker) if verifier else None
        self.price = contract.price


def check_finished(result: Result) -> None:
    """Raise a `GapError` unless the agent came to an answer, whether delivered or held."""
    if result.error is not None:
        roles = {Reason.MODEL_ERROR: "target", Reason.EXTERNAL_VERIFICATION_REQUIRED: "verifier"}
        failure = classify(result.error, roles.get(result.reason, ""))
        if result.status is Status.STOPPED or failure.gap is not Gap.ERROR:
            raise failure
    if result.status is Status.STOPPED:
        raise GapError(Gap.CUT_OFF, f"The agent stopped with no answer ({result.reason}).")
    if not result.candidate.strip():
        raise GapError(Gap.SILENT_TARGET, "The agent's answer was empty.")
