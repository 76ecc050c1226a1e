"""Numbers and lists as words, the same wherever a person reads them."""

from collections.abc import Sequence


def number(value: float | None, signed: bool = False) -> str:
    if value is None:
        return "not measured"
    digits = ",.0f" if abs(value) >= 1000 else ".3g"
    return format(round(value, 12) + 0.0, f"+{digits}" if signed and round(value, 12) else digits)


def percent(share: float) -> str:
    """A share that is nearly none or nearly all keeps a decimal, so that it reads as neither."""
    return f"{share:.1%}" if 0 < share < 0.01 or 0.99 < share < 1 else f"{share + 0.0:.0%}"


def hundredths(difference: float, signed: bool = False) -> str:
    """A difference between two shares, in percentage points, without the unit."""
    size = abs(100 * difference)
    return number(round(100 * difference, 0 if size >= 9.95 else 1 if size >= 0.1 else 3), signed)


def usd(value: float) -> str:
    return f"${value:,.2f}" if value >= 0.1 or not value else f"${value:.2g}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min".removesuffix(" 0 min")
    return f"{minutes} min {rest} s".removesuffix(" 0 s") if minutes else f"{rest} s"


def moment(stamp: str) -> str:
    """A time of the ledger, which keeps them in UTC."""
    return f"{stamp[:10]} {stamp[11:16]} UTC"


def level(alpha: float) -> str:
    """The coverage of an interval that leaves `alpha` in each tail."""
    return f"{100 * (1 - 2 * alpha):.3g}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")


def some(names: Sequence[str], most: int = 3) -> str:
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1].rstrip() + "…"


def one_line(text: str, most: int) -> str:
    return shortened(" ".join(text.split()), most)
