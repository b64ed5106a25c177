"""Times, sizes and figures as people type and read them."""

import re
from decimal import Decimal

from timeloom.formats.base.errors import TimeloomError

_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "min": 60 * 10**9, "h": 3600 * 10**9}
_NANOSECONDS |= {"µs": 10**3, "μs": 10**3, "sec": 10**9, "m": 60 * 10**9}
_BYTES = {"": 1, "b": 1}
for _power, _prefix in enumerate("kmgt", 1):
    _BYTES |= {_prefix: 1000**_power, f"{_prefix}b": 1000**_power, f"{_prefix}ib": 1024**_power}

_QUANTITY = re.compile(r"((?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:e[+-]?[0-9]{1,2})?)\s*+(\S*)", re.IGNORECASE)
_LARGEST = 2**62


def _quantity(text: str, units: dict[str, int]) -> int | None:
    match = _QUANTITY.fullmatch(text.strip())
    if not match:
        return None
    number, unit = Decimal(match[1]), match[2].lower()
    if unit in units:
        value = round(number * units[unit])
        return value if value < _LARGEST else None
    return 0 if not unit and not number else None


def parse_time(text: str) -> int:
    """`200ms` in ns. A bare number is refused: tools disagree on what it means."""
    value = _quantity(text, _NANOSECONDS)
    if value is None:
        raise TimeloomError(f"{text!r} is not a time. Give a number and a unit: ns, us, ms, s, min or h.")
    return value


def parse_moment(text: str) -> int:
    """A time in a trace. A negative one counts from the end."""
    signless = text.strip().removeprefix("-")
    return parse_time(text) if signless == text.strip() else -parse_time(signless)


def parse_size(text: str) -> int:
    """`50MB` or `1.5 GiB` in bytes."""
    value = _quantity(text, _BYTES)
    if value is None:
        raise TimeloomError(f"{text!r} is not a size. Write it as in 500kB, 50MB or 1.5GiB.")
    return value


def _scaled(value: float, steps: tuple[tuple[str, int], ...], digits: int) -> str:
    """In the largest unit that leaves a whole part, with `digits` significant digits."""
    rounded = abs(float(f"{value:.{digits}g}"))
    unit, size = next((step for step in reversed(steps) if rounded >= step[1]), steps[0])
    decimals = 0 if size == 1 else max(0, digits - len(str(int(rounded / size))))
    return f"{value / size:,.{decimals}f} {unit}"


def format_time(nanoseconds: float) -> str:
    return _scaled(nanoseconds, (("ns", 1), ("µs", 10**3), ("ms", 10**6), ("s", 10**9)), 4)


def format_size(size: float) -> str:
    return _scaled(size, (("B", 1), ("kB", 10**3), ("MB", 10**6), ("GB", 10**9), ("TB", 10**12)), 3)


def format_value(value: float, unit: str) -> str:
    """A figure of a metric with this unit."""
    if unit == "ns":
        return format_time(value)
    if unit == "bytes":
        return format_size(value)
    return f"{value:,.2f}" if isinstance(value, float) and "/" in unit else f"{value:,.0f}"


def counted(count: int, noun: str) -> str:
    """`1 event`, `1,000 events`."""
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{count:,} {noun if count == 1 else plural}"
