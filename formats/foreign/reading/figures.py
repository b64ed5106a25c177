"""Numbers as reports print them, read without the rounding of a float."""

import re
from collections.abc import Collection
from decimal import Decimal

from timeloom.formats.model import Notice

BAD_FIGURES = Notice(
    "bad_figures",
    "Figures that are negative, not numbers or of no metric were left out: {count}.",
    missing=True,
)

FIGURE = r"(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:[eE][-+]?[0-9]{1,2})?"

# For the units of other tools: ours, and how many of ours each is.
UNITS = {
    **dict.fromkeys(("s", "sec", "second", "seconds"), ("ns", 10**9)),
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), ("ns", 10**6)),
    **dict.fromkeys(("us", "usec", "microsecond", "microseconds"), ("ns", 10**3)),
    **dict.fromkeys(("ns", "nsec", "nanosecond", "nanoseconds"), ("ns", 1)),
    **dict.fromkeys(("b", "byte", "bytes"), ("bytes", 1)),
}

_FIGURE = re.compile(FIGURE)
_WHOLE = re.compile(r"[0-9]{1,18}")
_FINEST = 1_000_000


def figure(text: str) -> Decimal | None:
    """None unless it is finite and not negative."""
    return Decimal(text) if _FIGURE.fullmatch(text := text.strip()) else None


def whole(text: str, default: int = 0) -> int:
    return int(text) if _WHOLE.fullmatch(text := text.strip()) else default


def scale_for(figures: Collection[Decimal]) -> int:
    """The least power of ten that makes them all whole, up to a million, and while their sum fits."""
    scale, total = 1, sum(figures)
    while scale < _FINEST and total * scale < 10**17 and any(is_fraction(f * scale) for f in figures):
        scale *= 10
    return scale


def is_fraction(value: Decimal) -> bool:
    return value != value.to_integral_value()
