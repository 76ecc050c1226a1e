"""A model decides whether a reply meets a criterion."""

import json
import math
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from importlib.resources import files
from typing import NamedTuple

from evolve.audit.gaps import GapError
from evolve.common.protocol import Gap
from evolve.models.chat import Ending, Message, Reply
from evolve.models.reasoning import without_reasoning

_INSTRUCTIONS = files(__package__).joinpath("judge.md").read_text(encoding="utf-8")
_GRADE = re.compile(r"GRADE\W{0,6}(C|I|correct|incorrect)\b", re.IGNORECASE)


# Each doubling of a reply's length, beyond about a sentence, costs this much of its brevity.
A_DOUBLING, SENTENCE_CHARS = 0.1, 100


def brevity(reply: str) -> float:
    """Judges favour long replies, whatever they are told. This score is set against theirs."""
    return max(round(1 - A_DOUBLING * math.log2(1 + len(reply) / SENTENCE_CHARS), 2), 0.0)


class Ruling(NamedTuple):
    met: bool
    reason: str


async def judged(
    ask: Callable[[Sequence[Message]], Awaitable[Reply]], case: Mapping[str, object], criterion: str
) -> Ruling:
    """As JSON, nothing in the `case` can pose as an instruction."""
    data = json.dumps({**case, "criterion": criterion}, ensure_ascii=False, indent=1)
    reply = await ask(
        [{"role": "system", "content": _INSTRUCTIONS}, {"role": "user", "content": data}]
    )
    said = without_reasoning(reply.text)
    grades = _GRADE.findall(said) if reply.ending in (None, Ending.CUT) else []
    if not grades:
        how = reply.ending.value if reply.ending else "gave no grade"
        raise GapError(Gap.JUDGE_UNPARSEABLE, f"The judge {how}. {said[:300]}".strip())
    return Ruling(grades[-1][0] in "Cc", said)
