"""Scores that say more of the settings or the scorer than of the prompt."""

from collections import Counter
from collections.abc import Mapping, Sequence

from evolve.common import words
from evolve.common.protocol import Flaw
from evolve.events.records import Rollout

# The first look is at so many replies, and stops a run if this share has one flaw.
FIRST_REPLIES, MOST_FLAWED = 16, 0.5
REPLIES_SHOWN = 3
_TOLD: dict[Flaw, tuple[str, str]] = {
    "cut": (
        "were cut off before an answer",
        "Raise `sampling.target.max_tokens` in program.md: a model that thinks needs thousands.",
    ),
    "empty": ("were empty", "Check the model, and that the server does not hold its text back."),
    "too_long": (
        "were to a request that is too long for the model",
        "Give the model a larger context: `OLLAMA_CONTEXT_LENGTH` for Ollama, `-c` for llama.cpp.",
    ),
    "misread": (
        "look right, but scored 0",
        "If they are right, change `audit.scorer` in program.md, as to `contains` or `pattern`.",
    ),
}


def flaw_in_words(flaw: Flaw, count: int, total: int) -> str:
    happened, remedy = _TOLD[flaw]
    return f"{count:,} of {total:,} replies {happened}. {remedy}"


def commonest_flaw(rollouts: Sequence[Rollout]) -> tuple[Flaw, int] | None:
    return next(iter(Counter(each.flaw for each in rollouts if each.flaw).most_common(1)), None)


def objection_to(first: Sequence[Rollout], expected: Mapping[str, Sequence[str]]) -> str | None:
    """Why a run should stop after these replies. It shows none to an unseen case."""
    if not (found := commonest_flaw(first)) or found[1] < MOST_FLAWED * len(first):
        return None
    shown = [each for each in first if each.flaw == found[0] and each.purpose != "holdout"]
    lines = (
        f"  expected {words.one_line(' | '.join(expected.get(each.seed, ())), 80)!r}, and got "
        f"{words.one_line(each.note.rpartition('assistant:')[2], 200)!r}"
        for each in shown[:REPLIES_SHOWN]
    )
    going_on = (
        "To go on as it is, run the same command again. After a change, add `--new` to `run`."
    )
    told = f"Stopped early, to save your budget. {flaw_in_words(*found, len(first))}"
    return "\n".join([told, *lines, going_on])
