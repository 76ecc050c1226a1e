"""What a judge is to look for, from `--rubric` and `--critical`, and the scores that follow."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from evolve.common.errors import InputError
from evolve.prompts.sections import free_name
from evolve.workspace.kinds.dataset import CORRECT
from evolve.workspace.rubric import BREVITY, FITNESS

BREVITY_WEIGHT = 0.5
_NAMED = re.compile(r"([a-z][a-z0-9_]{0,29}):\s+(\S.*)", re.DOTALL)


class Criteria(NamedTuple):
    """`texts` has each criterion by its name. One that stands alone is just the `rubric`."""

    rubric: str | None
    texts: dict[str, str]
    critical: list[str]

    @property
    def decide_the_goal(self) -> bool:
        return bool(self.rubric) or len(self.texts) > len(self.critical)

    @property
    def audit_keys(self) -> dict[str, Any]:
        return {k: v for k, v in (("rubric", self.rubric), ("criteria", self.texts)) if v}

    def rubric_file(self, judged: bool) -> str:
        """`judged` says that a judge decides the goal."""
        share = round(1 / max(len(self.texts) - len(self.critical), 1), 2)
        entries = {CORRECT: "auxiliary"}
        for name in self.texts:
            entries[name] = "critical" if name in self.critical else f"auxiliary, weight: {share}"
        entries |= {BREVITY: f"auxiliary, weight: {BREVITY_WEIGHT}"} if judged else {}
        return "".join(
            f"{name}: {{tier: {tier}, better: higher, range: [0, 1]}}\n"
            for name, tier in entries.items()
        )


def criteria_of(rubric: Sequence[str], critical: Sequence[str]) -> Criteria:
    """Each is `name: text`, or a text whose first words name it."""
    if not all(text.strip() for text in (*rubric, *critical)):
        raise InputError("--rubric", "a criterion is empty", "Say what a good reply does.")
    if len(rubric) == 1 and not critical:
        return Criteria(rubric[0], {}, [])
    texts: dict[str, str] = {}
    for text in (*rubric, *critical):
        name, said = found.groups() if (found := _NAMED.fullmatch(text)) else (text, text)
        texts[free_name(name, {*texts, CORRECT, BREVITY, FITNESS})] = said
    return Criteria(None, texts, list(texts)[len(rubric) :])
