"""The search beside its coin-flip control, in words."""

from evolve.events.records import ArmFinished, Estimate
from evolve.report import words


def arms_in_words(gate: ArmFinished | None, coin: ArmFinished | None, alpha: float) -> list[str]:
    if not gate or not coin:
        return []
    lines = [f"The search {_ended(gate, alpha)}", f"The coin flip (random) {_ended(coin, alpha)}"]
    ours, theirs = _gain(gate), _gain(coin)
    if coin.verdict == "reverted":
        return [*lines, "So the coin flip found nothing to ship, however good its line looks."]
    if not (ours or theirs):
        return lines
    (low, high), (other_low, other_high) = _ends(ours), _ends(theirs)
    if low > other_high:
        return [*lines, "The search did clearly better than chance."]
    if other_low > high:
        why = "Most proposals may help here, so that testing them costs more than it saves."
        return [*lines, f"The coin flip did clearly better. {why}"]
    return [*lines, "The holdout does not clearly tell the two apart."]


def _ended(arm: ArmFinished, alpha: float) -> str:
    if arm.verdict == "reverted":
        return f"did harm, and was undone. {arm.reason}"
    if not (gain := _gain(arm)):
        return "kept nothing." if not arm.kept else f"could not be checked. {arm.reason}"
    kept = words.counted(len(arm.kept), "change")
    told = words.estimate(gain, (arm.holdout and arm.holdout.alpha) or alpha)
    return f"kept {kept}, with a holdout gain of {told}: {arm.verdict}."


def _gain(arm: ArmFinished) -> Estimate | None:
    return arm.holdout.goal.estimate if arm.kept and arm.holdout and arm.holdout.goal else None


def _ends(gain: Estimate | None) -> tuple[float, float]:
    """An arm that left the policy as it was gained exactly nothing."""
    if gain is None:
        return 0.0, 0.0
    if gain.low is None or gain.high is None:
        return -float("inf"), float("inf")
    return gain.low, gain.high
