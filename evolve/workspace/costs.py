"""What a run is likely to ask of each model, and to cost, before any call has been made."""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from evolve.common.money import CHARS_PER_TOKEN, Tokens
from evolve.datasets.cases import answers_of
from evolve.workspace.contract import Contract, Role
from evolve.workspace.kinds.dataset import DatasetAudit
from evolve.workspace.kinds.petri import PetriAudit
from evolve.workspace.seeds import Seeds

# A search's candidates are longer than the prompt by about this many characters.
GROWTH = {"rules": 2_000, "examples": 4_000}
# A reply has this many tokens beyond its answer, since many models think first.
THINKING_TOKENS = 150
JUDGE_INSTRUCTION_TOKENS = 300
# Of an agent little is known. It is taken to need so many turns, unless its settings say, and each
# turn this much. A judge reads the transcript once.
AGENT_TURNS, TURN_USE, JUDGE_USE = 3, Tokens("", 4_000, 300), Tokens("", 8_000, 1_000)
# One call to the mutator's model, beside the prompt. Their number grows as the root of the budget.
MUTATOR_USE, MUTATOR_CALLS_IN_1000 = Tokens("", input=7_000, output=5_000), 6
# The cap that `init` writes is this many times the likely cost, and this many dollars more.
CAP_FACTOR, CAP_MARGIN = 4, 2


class Use(NamedTuple):
    """One role in a whole run. `usd` is None if its model has no price."""

    role: str
    tokens: Tokens
    usd: float | None


def likely_use(contract: Contract, seeds: Seeds, policy_chars: int, *, search: bool) -> list[Use]:
    """A guess from lengths. Only a `search` calls the mutator, and makes the prompt longer."""
    kinds, rollouts = contract.mutator.kinds * search, contract.budget.rollouts
    policy_chars += GROWTH["examples" if "demos" in kinds else "rules"] * search
    prompt = min(policy_chars, contract.caps.policy_chars) // CHARS_PER_TOKEN
    found = {role: times(each, rollouts) for role, each in _of_a_rollout(contract, seeds, prompt)}
    if "llm" in kinds:
        call = Tokens(contract.models["mutator"], prompt, calls=0) + MUTATOR_USE
        found["mutator"] = times(call, math.ceil(MUTATOR_CALLS_IN_1000 * (rollouts / 1000) ** 0.5))
    return [Use(role, tokens, contract.price(tokens)) for role, tokens in found.items()]


def suited_cap(uses: list[Use]) -> int | None:
    """A cap that an ordinary run stays under. None if it is free, or a price is unknown."""
    costs = [use.usd for use in uses if use.usd is not None]
    known = len(costs) == len(uses) and any(costs)
    return math.ceil(CAP_FACTOR * sum(costs) + CAP_MARGIN) if known else None


def times(tokens: Tokens, factor: float) -> Tokens:
    counts = tokens.input, tokens.output, tokens.cache_read, tokens.cache_write, tokens.calls
    return Tokens(tokens.model, *(round(count * factor) for count in counts))


def _of_a_rollout(contract: Contract, seeds: Seeds, prompt: int) -> Iterator[tuple[Role, Tokens]]:
    audit, models = contract.audit, contract.called_models
    if not isinstance(audit, DatasetAudit):
        turns = audit.max_turns if isinstance(audit, PetriAudit) else AGENT_TURNS
        for role in (role for role in models if role != "mutator"):
            own = Tokens(models[role], prompt * (role == "target"), calls=0)
            grades = role in ("judge", "verifier")
            yield role, own + JUDGE_USE if grades else times(own + TURN_USE, turns)
        return
    sample = seeds.search[:200]
    case = round(fmean(len(seed.text) for seed in sample) / CHARS_PER_TOKEN)
    answer = round(fmean(len("".join(answers_of(seed)[:1])) for seed in sample) / CHARS_PER_TOKEN)
    reply = answer + THINKING_TOKENS
    yield "target", Tokens(contract.models["target"], prompt + case, reply)
    if "judge" in models and audit.needs_judge(seeds):
        read = JUDGE_INSTRUCTION_TOKENS + case + answer + reply
        rulings = len(audit.criteria) + bool(audit.rubric or answer or not audit.criteria)
        yield "judge", times(Tokens(models["judge"], read, THINKING_TOKENS), rulings)
