"""Figures as words, the same in every view."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from evolve.events.records import Estimate, Spent, Waiting


def number(value: float | None, signed: bool = False) -> str:
    if value is None:
        return "not measured"
    digits = ",.0f" if abs(value) >= 1000 else ".3g"
    return format(value + 0.0, f"+{digits}" if signed and value else digits)


def usd(value: float) -> str:
    return f"${value:,.2f}" if value >= 0.1 or not value else f"${value:.2g}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min".removesuffix(" 0 min")
    return f"{minutes} min {rest} s".removesuffix(" 0 s") if minutes else f"{rest} s"


def estimate(found: Estimate, alpha: float) -> str:
    return f"{number(found.gain, True)} ({interval(found, alpha)})"


def interval(found: Estimate, alpha: float) -> str:
    if found.low is None or found.high is None:
        return "too few seeds for an interval"
    if math.isclose(found.low, found.high):
        return "no interval, as every result was alike"
    return f"{level(alpha)} interval {ends(found.low, found.high)}"


def ends(low: float, high: float) -> str:
    """With as many digits as it takes to tell the two apart."""
    usual = number(low, True), number(high, True)
    finer = ((f"{low:+,.{digits}g}", f"{high:+,.{digits}g}") for digits in range(4, 12))
    return " to ".join(next((pair for pair in (usual, *finer) if pair[0] != pair[1]), usual))


def give_or_take(value: float, half: float) -> str:
    """With no more digits than so wide an interval is worth."""
    places = min(max(1 - math.floor(math.log10(half)), 0), 4) if half > 0 else 3
    return f"{round(value, places) + 0.0:+,.{places}f} ± {half:,.{places}f}"


def cost(spent: Spent) -> str:
    if not spent.unpriced:
        return usd(spent.usd)
    return f"at least {usd(spent.usd)}" if spent.usd else "cost unknown"


def spending(spent: Spent) -> str:
    counts = {"reused": spent.reused, "lost": spent.lost, "void": spent.void}
    extras = [f"{n:,} {what}" for what, n in counts.items() if n]
    rollouts = f"{spent.rollouts:,} rollouts" + (f" ({', '.join(extras)})" if extras else "")
    return f"{rollouts}, {spent.candidates:,} candidates, {duration(spent.seconds)}, {cost(spent)}"


def waiting(event: Waiting) -> str:
    wait, halt = duration(event.seconds), duration(event.halts_in)
    return f"{wait} for the {event.source}, and at most {halt} more. It said: {event.reason}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[str], most: int = 3) -> str:
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def got_worse(harms: Sequence[str]) -> str:
    """For a headline."""
    return f"{some(harms, 2) if harms[2:] else ' and '.join(harms)} got worse"


def times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1].rstrip() + "…"


def one_line(text: str, most: int) -> str:
    return shortened(" ".join(text.split()), most)


def level(alpha: float) -> str:
    """The coverage of an interval that leaves `alpha` in each tail."""
    return f"{100 * (1 - 2 * alpha):g}%"


def usage(rollouts: int, spent: float, seconds: float, limits: Mapping[str, Any]) -> str:
    """What an arm has used, of the limits of a contract's `budget`."""
    minutes, cap = limits.get("minutes"), limits.get("usd")
    parts = [
        f"{rollouts:,} of {limits['rollouts']:,} rollouts",
        duration(seconds) + (f" of {duration(minutes * 60)}" if minutes else ""),
        *([usd(spent) + (f" of {usd(cap)}" if cap else "")] if spent or cap else []),
    ]
    return ", ".join(parts)


def scores(found: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {number(value)}" for name, value in found.items())


def moment(stamp: str) -> str:
    """A time of the ledger, which keeps them in UTC."""
    return f"{stamp[:10]} {stamp[11:16]} UTC"
