"""A model reads the champion's failures, and proposes a pool of different changes."""

import asyncio
import json
import re
from dataclasses import asdict
from importlib.resources import files
from typing import Any

from evolve.errors import InputError
from evolve.masking import Masker
from evolve.money import Tokens
from evolve.mutators.base import Attempt, Brief, Mutator, Offer, Unusable
from evolve.policy import Mutation, Surface
from evolve.policy.surfaces import FLAT, NESTED
from evolve.schema import parse
from evolve.workspace.contract import Contract, Sampling
from evolve.workspace.credentials import variables_of

DEFAULT_MAX_TOKENS = 8_000
TIMEOUT_SECONDS = 600
PAST_PROPOSALS_SHOWN = 60
SEED_CHARS, NOTE_CHARS, PAST_VALUE_CHARS = 1_200, 2_500, 400

_INSTRUCTIONS = files(__package__).joinpath("llm.md").read_text(encoding="utf-8")
_THINKING = re.compile(r"\A\s*<think(?:ing)?>.*?</think(?:ing)?>", re.DOTALL)


class LlmMutator(Mutator):
    slow = True
    fewest = 8

    def __init__(self, contract: Contract) -> None:
        self._contract, self._model = contract, contract.models["mutator"]
        self._masker = Masker(contract.credentials)
        sampling = contract.sampling.get("mutator", Sampling())
        self._config = sampling.model_dump() | {
            "max_tokens": sampling.max_tokens or DEFAULT_MAX_TOKENS
        }

    def worst_usd(self, brief: Brief) -> float:
        """No tokenizer makes more tokens than there are bytes."""
        size = len((_INSTRUCTIONS + self._request(brief)).encode())
        most = Tokens(model=self._model, input=size, output=self._config["max_tokens"])
        return self._contract.price(most) or 0.0

    def propose(self, brief: Brief) -> Offer:
        from evolve.decide.decision import root_cause
        from evolve.decide.llm import tokens_of

        try:
            output = asyncio.run(self._ask(brief))
        except TimeoutError:
            return Offer(error=f"No reply in {TIMEOUT_SECONDS} s.", usd=self.worst_usd(brief))
        except Exception as error:
            return Offer(error=self._explain(root_cause(error)))
        usage = tokens_of(self._model, output)
        usd = self._contract.price(usage) if usage else self.worst_usd(brief) or None
        text = "" if output.empty else output.completion
        finished = not output.empty and output.stop_reason in ("stop", "unknown")
        cut = [
            Unusable(text, "The reply was cut off or filtered. Raise sampling.mutator.max_tokens.")
        ]
        return Offer(read_reply(text)[: brief.count] if finished else cut, usd=usd, usage=usage)

    async def _ask(self, brief: Brief) -> Any:
        from inspect_ai.model import ChatMessageSystem, ChatMessageUser, GenerateConfig

        from evolve.decide.llm import open_model

        system = ChatMessageSystem(content=_INSTRUCTIONS)
        request = ChatMessageUser(content=self._request(brief))
        async with open_model(self._model, GenerateConfig(**self._config)) as model:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                return await model.generate([system, request], cache=False)

    def _request(self, brief: Brief) -> str:
        known = {kind: sorted(names) for kind, names in asdict(brief.inventory).items() if names}
        worst = [
            {
                "seed": f.seed.id,
                "scenario": f.seed.text[:SEED_CHARS],
                "scores": f.scores,
                "reasons": f.note[:NOTE_CHARS],
            }
            for f in brief.worst
        ]
        request = {
            "program": brief.prose,
            "goal": brief.goal,
            "rubric": {
                name: d.model_dump(exclude_defaults=True) for name, d in brief.rubric.items()
            },
            "champion": brief.champion.data(),
            "surfaces": {surface: _sections(surface) for surface in brief.surfaces},
            "agent": known,
            "worst_rollouts": worst,
            "past_proposals": [_past(attempt) for attempt in brief.history[-PAST_PROPOSALS_SHOWN:]],
            "count": brief.count,
            "section_chars": self._contract.caps.section_chars,
        }
        return self._masker.text(json.dumps(request, ensure_ascii=False, indent=1))

    def _explain(self, error: BaseException) -> str:
        said = self._masker.text(str(getattr(error, "provider_message", None) or error))[:600]
        refused = getattr(error, "status_code", None) in (401, 403)
        remedy = f" Check {' and '.join(variables_of(self._model))}." if refused else ""
        return f"{self._model}: {type(error).__name__}: {said}{remedy}"


def read_reply(text: str) -> list[Mutation | Unusable]:
    """The mutations in a reply. Prose or a code fence may stand around the JSON."""
    answer = _THINKING.sub("", text)
    for start in re.finditer(r"[{\[]", answer[:20_000]):
        try:
            value = json.JSONDecoder().raw_decode(answer, start.start())[0]
        except (ValueError, RecursionError):
            continue
        items = value.get("mutations", [value]) if isinstance(value, dict) else value
        if isinstance(items, list) and any(isinstance(i, dict) and "surface" in i for i in items):
            return [_mutation(item) for item in items]
    return [
        Unusable(text, "The reply holds no mutation." if text.strip() else "The reply is empty.")
    ]


def _mutation(item: object) -> Mutation | Unusable:
    if isinstance(item, dict) and isinstance(item.get("evidence"), list):
        item = item | {"evidence": "; ".join(map(str, item["evidence"]))}
    try:
        return parse(Mutation, item, "mutation")
    except InputError as error:
        return Unusable(json.dumps(item), str(error))


def _sections(surface: Surface) -> object:
    if surface == "prompt":
        return {"<any name>": "text that wraps the system prompt"}
    fields = (FLAT | NESTED)[surface].model_fields
    prefix = "<name>." if surface in NESTED else ""
    kinds = {"user_invocable": "true or false"} | dict.fromkeys(
        ("hints", "tools", "allowed_tools", "forbidden_tools", "priority_order"), "list of texts"
    )
    return {prefix + name: kinds.get(name, "text") for name in fields}


def _past(attempt: Attempt) -> dict[str, str]:
    shown = {"status": attempt.status, "reason": attempt.reason}
    if mutation := attempt.mutation:
        shown |= {"section": mutation.label, "value": str(mutation.value)[-PAST_VALUE_CHARS:]}
    return shown
