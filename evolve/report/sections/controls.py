"""The search beside its controls: `random` keeps changes by a coin, and `never` keeps none."""

import math
from collections.abc import Iterator

from evolve.common import words
from evolve.events.records import ArmFinished, Estimate, Noise
from evolve.report.model import Block, Section, Table, Text
from evolve.report.wording import Wording, cost
from evolve.store.run import Run

_ROLES = {"gate": "The search", "random": "Keeping by a coin", "never": "Changing nothing"}
_COMPARISONS = {
    "same": "The search and the coin ended with the same {subject}, so neither did better.",
    "coin_harmed": "The coin's changes did harm and were undone, so it found nothing to ship.",
    "search_better": "The search did clearly better than the coin.",
    "coin_better": "The coin did clearly better. Most changes may help here, so that testing them "
    "costs more than it saves.",
    "unclear": "The unseen cases do not clearly tell the search from the coin.",
}


def controls_section(run: Run, told: Wording) -> Section:
    arms = dict(reversed(run.finished.items()))
    search, coin = arms.get("gate"), arms.get("random")
    found = _comparison(search, coin) if search and coin else None

    def gain(name: str, arm: ArmFinished) -> str:
        if name == "random" and found == "same" and arm.kept:
            return f"the same {told.subject} as the search"
        estimate = _gain(arm)
        return told.estimate(estimate, run.alpha_of(arm.holdout)) if estimate else "nothing kept"

    rows = [
        (f"{_ROLES[name]} ({name})", arm.verdict, *_counts(arm), gain(name, arm))
        for name, arm in arms.items()
    ]
    head = ("", "Verdict", "Kept", f"{told.call.capitalize()}s", "Cost", "Gain on unseen cases")
    texts = [_COMPARISONS[found].format(subject=told.subject)] if found else []
    for noise in (arm.noise for arm in arms.values() if arm.noise):
        texts += _noise(noise, run, told)
    blocks: list[Block] = [*([Table(head, rows, (2, 3, 4))] if rows[1:] else []), *map(Text, texts)]
    return Section("controls", "Controls", blocks, {"against_the_coin": found}, brief=True)


def _counts(arm: ArmFinished) -> tuple[str, str, str]:
    return f"{len(arm.kept):,}", f"{arm.spent.rollouts:,}", cost(arm.spent)


def _comparison(search: ArmFinished, coin: ArmFinished) -> str:
    if coin.verdict == "reverted":
        return "coin_harmed"
    if search.champion.sections() == coin.champion.sections():
        return "same"
    (low, high), (coin_low, coin_high) = _ends(_gain(search)), _ends(_gain(coin))
    return "search_better" if low > coin_high else "coin_better" if coin_low > high else "unclear"


def _gain(arm: ArmFinished) -> Estimate | None:
    return arm.holdout.goal.estimate if arm.kept and arm.holdout and arm.holdout.goal else None


def _ends(gain: Estimate | None) -> tuple[float, float]:
    """An arm that left the policy as it was gained exactly nothing."""
    if gain is None:
        return 0.0, 0.0
    return (-math.inf, math.inf) if gain.low is None or gain.high is None else (gain.low, gain.high)


def _noise(noise: Noise, run: Run, told: Wording) -> Iterator[str]:
    yield (
        f"The unchanged {told.subject} was tested against itself {words.times(noise.trials)}, and "
        f"passed by luck {words.times(noise.false_keeps)}."
    )
    if noise.goal and noise.goal.within_sd is not None:
        yield f"A repeat of one case differs by about {told.amount(noise.goal.within_sd)}."
    if noise.drift:
        yield f"Over the run, its score drifted by {told.estimate(noise.drift, run.alpha)}."
