"""A mutator that is a Python function, passed to `evolve.search`."""

from typing import Any

from pydantic import ValidationError

from evolve.agent import awaited
from evolve.common.errors import InputError
from evolve.common.event_loops import in_an_event_loop
from evolve.common.schema import explain, parse
from evolve.mutators.base import Brief, Mutator, Offer, ProposeFunction, Unusable
from evolve.policy import Mutation, Policy


class _WatchedBrief(Brief):
    """A brief that records whether its failures were read, which decides the kind of screen."""

    def __getattribute__(self, name: str) -> Any:
        if name in ("failures", "worst"):
            vars(self)["was_read"] = True
        return super().__getattribute__(name)


class FunctionMutator(Mutator):
    def __init__(self, function: ProposeFunction, beside_rollouts: bool) -> None:
        self._function, self.slow = function, beside_rollouts or in_an_event_loop()

    def propose(self, brief: Brief) -> Offer:
        copy = Policy.model_validate(brief.champion.data())
        fields: dict[str, Any] = vars(brief) | {"champion": copy, "count": 1}
        own = _WatchedBrief(**fields)
        try:
            offered: object = awaited(self._function(own))
        except ValidationError as error:
            return Offer([Unusable("", str(explain(error, "propose")))])
        except Exception as error:
            return Offer(error=f"{type(error).__name__}: {error}")
        if offered is None:
            return Offer(exhausted=True)
        if isinstance(offered, Mutation):
            offered = {key: getattr(offered, key, None) for key in Mutation.model_fields}
        try:
            return Offer(
                [parse(Mutation, offered, "propose")], from_failures="was_read" in vars(own)
            )
        except InputError as error:
            return Offer([Unusable(repr(offered), str(error))])
