"""The ratios of hardware events that people read, such as instructions per cycle and miss rates."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from timeloom.formats.perf.abi import HARDWARE_NAMES, SOFTWARE_NAMES
from timeloom.formats.run import EventCount

IPC = "instructions per cycle"
CPUS, GHZ, RATE = "CPUs utilized", "GHz", "per second"

_USUAL = {name: names[0] for names in HARDWARE_NAMES + SOFTWARE_NAMES for name in names}
_USUAL |= {"cpu_cycles": "cycles", "inst_retired": "instructions"}  # As ARM's units call them.
_NAME = re.compile(r"(?:(\w+)/)?([\w.-]+)(?:[:/]([a-zA-Z]*))?(?:/([a-zA-Z]*))?")
_WHOLES = {
    "instructions": "cycles",
    "branch-misses": "branches",
    "cache-misses": "cache-references",
    "stalled-cycles-frontend": "cycles",
    "stalled-cycles-backend": "cycles",
}
_MOST_ERROR = 0.1  # Of a ratio of two events that were sampled apart, as a relative standard error.
_LEAST_READINGS = 10  # A reading covers all that ran since the sample before, so a few say little.


class _Event(NamedTuple):
    unit: str
    name: str
    levels: frozenset[str]


def _event(text: str) -> _Event | None:
    if not (match := _NAME.fullmatch(text)):
        return None
    levels = frozenset((match[3] or "") + (match[4] or "")) & frozenset("uk")
    return _Event(match[1] or "", _USUAL.get(match[2], match[2]), levels or frozenset("uk"))


def pairs(names: Iterable[str]) -> Iterator[tuple[str, str, str]]:
    """A part, its whole, and what their ratio is. Both are of the same cores and the same privilege."""
    events = {event: name for name in reversed(list(names)) if (event := _event(name))}
    for event, name in reversed(events.items()):
        accesses = event.name.replace("prefetch-misses", "prefetches").replace("-misses", "s")
        whole = event._replace(name=_WHOLES.get(event.name, accesses))
        if whole != event and whole in events:
            yield name, events[whole], IPC if event.name == "instructions" else f"of all {whole.name}"


def samples_carry(part: int, whole: int, apart: bool) -> bool:
    """Whether so many samples of two events are enough for their ratio."""
    if apart:
        return min(part, whole) > 0 and 1 / part + 1 / whole <= _MOST_ERROR**2
    return whole >= _LEAST_READINGS


@dataclass(frozen=True, slots=True)
class Counted:
    """An event's count over a whole run, and the one ratio that goes with it."""

    name: str
    value: int | None  # None if it never had a counter.
    unit: str
    coverage: float
    ratio: float | None
    ratio_name: str | None


def with_ratios(counts: dict[str, EventCount], duration: int | None) -> list[Counted]:
    """A rate is per second of CPU time."""
    known = {name: count.value for name, count in counts.items() if count.coverage}
    clock = known.get("task-clock")
    wholes: dict[str, tuple[float | None, str]] = dict.fromkeys(known, (clock and clock / 1000000000.0, RATE))
    wholes["task-clock"] = duration, CPUS
    for name in known:
        if _event(name) == _event("cycles"):  # Those of user code alone are not of all that time.
            wholes[name] = clock, GHZ
    wholes |= {part: (known[whole], meaning) for part, whole, meaning in pairs(known)}
    found = []
    for name, count in counts.items():
        whole, meaning = wholes[name] if name in known else (None, "")
        ratio = (count.value / whole, meaning) if whole else (None, None)
        unit = "ns" if name == "task-clock" else "count"
        found.append(Counted(name, known.get(name), unit, count.coverage, *ratio))
    return found
