"""An audit that is a Python function, passed to `evolve.search`."""

import copy
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future

from evolve.agent import as_report, awaited, described
from evolve.common.errors import EvolveError
from evolve.common.event_loops import in_an_event_loop
from evolve.common.protocol import Gap, Job, Outcome, scored
from evolve.measuring.auditors.base import Auditor, Variant
from evolve.policy import Policy
from evolve.workspace.kinds.base import AuditSettings
from evolve.workspace.seeds import Seed

# Plain or async. It gives scores, `(scores, feedback)`, `{"scores": ..., "note": ...}` or None.
AuditFunction = Callable[[Policy, Seed], object]


class FunctionAuditor(Auditor):
    def __init__(self, audit: AuditFunction, settings: AuditSettings) -> None:
        self._audit, self.inline = audit, settings.concurrency == 1 and not in_an_event_loop()
        self._timeout = settings.timeout if "timeout" in settings.model_fields_set else None

    def run(self, variant: Variant, jobs: list[Job]) -> Iterator[Outcome]:
        if variant.models:
            raise EvolveError(
                "A Python evaluation chooses its own models, so none can be swapped in."
            )
        return (_timed(self._audit, variant.policy, job, self._timeout) for job in jobs)


def _timed(audit: AuditFunction, policy: Policy, job: Job, timeout: float | None) -> Outcome:
    """A call that outlasts its timeout is a gap. It is left running: a thread cannot be killed."""
    if timeout is None:
        return _call(audit, policy, job)
    answer: Future[Outcome] = Future()

    def work() -> None:
        try:
            answer.set_result(_call(audit, policy, job))
        except BaseException as error:
            answer.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    try:
        return answer.result(timeout)
    except TimeoutError:
        return Outcome(id=job.id, gap=Gap.TIMEOUT, note=f"No scores after {timeout:g} s.")


def _call(audit: AuditFunction, policy: Policy, job: Job) -> Outcome:
    # Copies, so that an audit that edits its arguments changes neither champion nor seed.
    seed = Seed(job.seed, job.text, copy.deepcopy(job.metadata))
    try:
        given = as_report(awaited(audit(Policy.model_validate(policy.data()), seed)))
        # A dimension may be called `scores` too, but then its value is a number.
        if isinstance(given, Mapping) and isinstance(given.get("scores", 0), Mapping | None):
            return scored(job.id, given)
        return scored(job.id, {"scores": given})
    except Exception as error:
        return Outcome(id=job.id, gap=Gap.ERROR, note=described(error))
