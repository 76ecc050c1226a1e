"""The runtime as an audit's target: what is set up once, and which of its stops are gaps."""

from collections.abc import Awaitable, Callable

from inspect_ai.model import Model

from evolve.audit.gaps import GapError, classify
from evolve.audit.trace import active_trace
from evolve.common.protocol import Gap
from evolve.decide import Decision
from evolve.models.chat import Ending
from evolve.models.inspect_models import ending_of, is_heard
from evolve.runtime import Reason, Result, Status, Verdict, load_setup, make_judge
from evolve.workspace.loading import Workspace

GAVE_UP = (Reason.MAX_ROUNDS, Reason.REPEATED_FAILURE)


class Target:
    """With no `verifier` among the contract's models, `judge` is None and nothing is verified."""

    def __init__(self, workspace: Workspace, models: dict[str, Model]) -> None:
        contract = workspace.contract
        self.name, self.model = contract.models["target"], models["target"]
        settings = contract.audit.runtime_under(contract.runtime)
        self.rounds_chosen = "max_rounds" in contract.runtime.model_fields_set
        self.setup = load_setup(settings, workspace.root)
        verifier = models.get("verifier")
        self.judge = make_judge(settings, verifier, workspace.masker) if verifier else None
        self.price = contract.price


def check_errors(result: Result) -> None:
    """Raise a `GapError` if what ended the request was not the agent's own behaviour."""
    if result.error is not None:
        roles = {Reason.MODEL_ERROR: "target", Reason.EXTERNAL_VERIFICATION_REQUIRED: "verifier"}
        failure = classify(result.error, roles.get(result.reason, ""))
        if result.status is Status.STOPPED or failure.gap is not Gap.ERROR:
            raise failure
    if result.status is Status.STOPPED and result.reason not in GAVE_UP:
        ending = result.output and ending_of(result.output)
        if not (result.reason is Reason.CONTEXT_LIMIT and ending is Ending.OVERFLOW):
            gap = Gap.TARGET_ERROR if result.reason is Reason.MODEL_ERROR else Gap.CUT_OFF
            raise GapError(gap, f"The agent stopped ({result.reason}): {result.detail}.")


def endings_of(result: Result) -> list[Ending]:
    """How a request ended, for `rule_on_target`. Raises what `check_errors` does."""
    check_errors(result)
    assert result.output is not None
    if result.reason in GAVE_UP:
        return [Ending.GAVE_UP]
    ending = ending_of(result.output) or (None if is_heard(result.output) else Ending.SILENT)
    return [ending] if ending else []


async def charged[T](step: Callable[[], Awaitable[T]], /) -> T:
    """For `Wiring.aside`. A result's usage would count a replayed judgement twice."""
    done = await step()
    used = done.usage if isinstance(done, Verdict | Decision) else None
    for tokens in used if isinstance(used, tuple) else [used] if used else []:
        active_trace().charge_jev(tokens)
    return done
