"""Finding the services' lines among a job's other output."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from timeloom.formats.foreign.cmssw.memory import is_check
from timeloom.formats.foreign.reading.source import Source

EventId = tuple[int, int]  # Its run and its number.

# Batch systems put a prefix before each line, and other output may leave a line unended.
_MARKER = re.compile(
    r"(Time(?:Module>|Event>|Report>?)|TrigReport|T---Report|Memory(?:Check:|Report>)|ModuleMemoryReport>)\s"
)
_EVENT = re.compile(r"Run: ([0-9]{1,20}) Event: ([0-9]{1,20})")
_STAMP = re.compile(r"([0-9]{2}-\w{3}-[0-9]{4} [0-9]{2}:[0-9]{2}:[0-9]{2})(?:\.[0-9]+)?( [-+\w]{1,8})?")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_HEADING_LINES = 4


class Heading(NamedTuple):
    """What MessageLogger put above a message."""

    event: EventId | None = None
    second: int | None = None  # On the clock of its zone.
    zone: str | None = None


@lru_cache(maxsize=1)
def _second(stamp: str) -> int | None:
    """strptime would want the months of the reader's language."""
    day, month, year, *time = re.split("[- :]", stamp)
    try:
        hour, minute, second = map(int, time)
        moment = datetime(int(year), _MONTHS.index(month) + 1, int(day), hour, minute, second, tzinfo=UTC)
    except ValueError:
        return None
    return int(moment.timestamp())


def heading_of(text: str) -> Heading:
    event, stamp = _EVENT.search(text), _STAMP.search(text)
    name = (int(event[1]), int(event[2])) if event else None
    return Heading(name, _second(stamp[1]), stamp[2]) if stamp else Heading(name)


def marked_lines(source: Source) -> Iterator[tuple[str, str, str]]:
    """Each line's marker, what follows that, and for a `MemoryCheck:` the text of its heading.

    A line with no marker comes whole. MessageLogger may fold a heading, and never folds a message.
    """
    heading: list[str] = []
    for line in source.lines():
        found = _MARKER.search(line) if "Time" in line or "Report" in line or "Memory" in line else None
        if not found:
            if heading:
                heading = [*heading, line] if len(heading) < _HEADING_LINES and "%MSG" not in line else []
            yield "", line, ""
            continue
        marker, rest = found[1], line[found.end() :]
        if marker != "MemoryCheck:":
            yield marker, rest, ""
        elif "%MSG" in line[: found.start()]:
            heading = [rest]
        elif is_check(rest):
            yield marker, rest, "\n".join(heading)
            heading = []
