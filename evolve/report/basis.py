"""What a change rests on, in words. A test proves what was in it; the screen only estimates."""

from collections.abc import Iterable

from evolve.common.tables import table
from evolve.events.records import ArmFinished, Member
from evolve.report import words
from evolve.store.proofs import Proof
from evolve.store.run import Run
from evolve.store.standing import Standing

KEEPS_SHOWN = 8
SET_CAVEAT = (
    "A set's test proves the set as a whole. No change in it was proved alone, "
    "and some may add nothing."
)


def best_first(members: Iterable[Member]) -> list[Member]:
    return sorted(members, key=lambda member: -(member.gain or 0.0))


def guess(gain: float | None) -> str:
    """Two digits, as an estimate from the screen is worth no more."""
    return "no estimate" if gain is None else f"about {words.number(float(f'{gain:.2g}'), True)}"


def likelihood(chance: float) -> str:
    return "very likely to help" if chance > 0.95 else f"{5 * round(20 * chance)}% likely to help"


def estimate(member: Member) -> str:
    chance = "" if member.chance is None else f", {likelihood(member.chance)}"
    return guess(member.gain) + chance


def place(holdout_pairs: int, pairs: int) -> str:
    """Where a test of so many pairs ran."""
    if not holdout_pairs:
        return "the search seeds"
    return "the holdout" if pairs <= holdout_pairs else "the holdout and unused search seeds"


def proved(proof: Proof) -> str:
    size = words.counted(len(proof.members), "change")
    if proof.decision.cause == "coin":
        return f"{size}, kept by a coin"
    return f"{size}, proved together" if proof.is_set else "proved alone"


def inherited_lines(arm: ArmFinished) -> list[str]:
    count, names = words.counted(len(arm.inherited), "change"), words.some(arm.inherited)
    told = f"The holdout's figures include {count} that an earlier run left unchecked: {names}."
    return [told] if arm.inherited else []


def kept_lines(run: Run, arm: str) -> list[str]:
    """What a finished arm kept, KEEP by KEEP."""
    proofs = [proof for proof in run.proofs(arm) if set(proof.ids) & set(run.finished[arm].kept)]
    rows = [
        (proof.id, proved(proof), f"{words.number(found.gain, True)} on {_place_of(proof)}")
        if (found := proof.decision.estimate)
        else (proof.id, proved(proof), "")
        for proof in proofs[:KEEPS_SHOWN]
    ]
    lines = table(rows) if rows else []
    if hidden := len(proofs[KEEPS_SHOWN:]):
        lines.append(f"and {hidden:,} more, which `evolve log` lists")
    return lines + ([SET_CAVEAT] if arm == "gate" and any(p.is_set for p in proofs) else [])


def _place_of(proof: Proof) -> str:
    return place(proof.holdout_pairs, proof.decision.pairs)


def broken_set(proof: Proof, standing: Standing) -> str:
    gone = standing.reverted(proof.ids)
    return (
        f"{proof.id} was proved as {len(proof.ids):,} changes together. With {words.some(gone)} "
        "taken out, the rest is no longer exactly what was proved."
    )
