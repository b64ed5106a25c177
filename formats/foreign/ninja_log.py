"""ninja's .ninja_log: a line for each output that was built. Each build appends to it, and counts from 0."""

import re
from statistics import median_low
from typing import NamedTuple

import msgspec

from timeloom.formats.base.errors import DamagedError, TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.reading.limits import check_count
from timeloom.formats.foreign.reading.notices import HEADING_LINES, SKIPPED_LINES, UNENDED
from timeloom.formats.foreign.reading.packing import Slice, add_packed
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.model import NONE, Notice, Region, RegionKind, logged_time

EARLIER = Notice(
    "earlier_builds", "Only the last build is read. Lines of earlier ones were left out: {count}."
)
RECOMPACTED = Notice(
    "recompacted_log",
    "ninja has rewritten this log out of order, so the last build's steps were told by their files' dates. "
    "Those that left an older date on their output are missing.",
)

_HEADER = re.compile(r"# ninja log v(\d{1,9})\s*")
_LINE = re.compile(r"(\d{1,10})\t(\d{1,10})\t(-?\d{1,19})\t(.+)\t([0-9a-f]{1,16})\s*", re.ASCII)
_OLDEST, _DATES_STARTS = 5, 6  # Versions. From the second on, a line's date is mostly when its step began.
_MS = 10**6
_WINDOWS_EPOCH = 978_296_800 * 10**9  # There ninja counts 100 ns from about the year 2001.
_CLOCK_TICK = 20 * _MS  # Files are dated by a coarse clock.
_MOST_LINES = 2_000_000  # ninja keeps a log within three lines for each output.
_HEADING = 20  # Lines.


class _Line(NamedTuple):
    """Times are ns."""

    start: int
    end: int
    date: int  # Since 1970, or 0.
    slack: int  # By how much that may be too early.
    output: str
    command: str


def recognises(source: Source) -> bool:
    return any(map(_HEADER.fullmatch, source.first_lines[:_HEADING]))


def _date(figure: int) -> tuple[int, int]:
    """Its unit shows in its size: ns, 100 ns on Windows, or seconds before ninja 1.9."""
    if figure > 10**17:
        return figure, _CLOCK_TICK
    if figure > 10**14:
        return 100 * figure + _WINDOWS_EPOCH, _CLOCK_TICK
    return figure * 10**9 * (0 < figure < 10**10), 10**9 + _CLOCK_TICK


def _parse(source: Source, builder: Builder) -> tuple[int, list[_Line]]:
    version, lines = 0, list[_Line]()
    for number, text in enumerate(source.lines(), 1):
        check_count(source, number, _MOST_LINES, "lines")
        if (found := _LINE.fullmatch(text)) and int(found[1]) <= int(found[2]):
            start, end, date = map(int, found.groups()[:3])
            lines.append(_Line(start * _MS, end * _MS, *_date(date), found[4], found[5]))
        elif header := _HEADER.fullmatch(text):
            if (version := int(header[1])) < _OLDEST:
                raise TimeloomError(
                    f"{source.path} is a ninja log of version {version}, and those before {_OLDEST} are not"
                    " read. Build with a newer ninja."
                )
        elif text.strip():
            builder.note(SKIPPED_LINES if version or lines else HEADING_LINES)
    builder.note(UNENDED, source.unended)
    return version, lines


def _beginning(lines: list[_Line]) -> int:
    """The latest of their builds began no earlier, since a step cannot date its output after its own end."""
    return max(line.date - line.end for line in lines)


def _belongs(line: _Line, beginning: int) -> bool:
    return line.date - line.start + line.slack >= beginning


def _in_order(lines: list[_Line]) -> int:
    """Where the last stretch begins in which steps end in order, and no output is built twice."""
    first, outputs = len(lines) - 1, {lines[-1].output}
    while first and lines[first - 1].end <= lines[first].end and lines[first - 1].output not in outputs:
        first -= 1
        outputs.add(lines[first].output)
    return first


def _last_build(version: int, lines: list[_Line], builder: Builder) -> list[_Line]:
    first, beginning = _in_order(lines), _beginning(lines)
    once_each = len({line.output for line in lines}) == len(lines)
    if once_each and beginning > 0 and any(_belongs(line, beginning) for line in lines[:first]):
        builder.note(RECOMPACTED)
        return [line for line in lines if _belongs(line, beginning)]
    # A short build and a longer one after it end in order too, and so may a log that was rewritten.
    lines = lines[first:]
    beginning = _beginning(lines)
    if version >= _DATES_STARTS:
        return [line for line in lines if _belongs(line, beginning) or not line.date]
    # Here an old date may also be that of an output that its step left as it was, while the others waited.
    first = next(place for place, line in enumerate(lines) if _belongs(line, beginning) or not line.date)
    waited = first and min(line.start for line in lines[first:]) >= lines[first - 1].end
    return lines if waited else lines[first:]


def read(source: Source, builder: Builder) -> None:
    version, every = _parse(source, builder)
    if not every:
        raise DamagedError(f"{source.path} lists no steps of a build. Run ninja first.")
    lines = _last_build(version, every, builder)
    builder.note(EARLIER, len(every) - len(lines))
    started = _beginning(lines)
    if version >= _DATES_STARTS and RECOMPACTED not in builder.notices:
        started = max(started, median_low(line.date - line.start for line in lines))
    builder.run.started = started if 10**18 < started < 2**62 else None
    steps: dict[tuple[int, int, str], list[str]] = {}
    for line in lines:
        steps.setdefault((line.start, line.end, line.command), []).append(line.output)
    several = [step for step, outputs in steps.items() if outputs[1:]]
    texts = [msgspec.json.encode({"outputs": steps[step]}).decode() for step in several]
    strings = dict(zip(several, builder.strings(texts), strict=True))
    slices = [
        Slice(*step[:2], builder.region(Region(outputs[0], kind=RegionKind.MANUAL)), strings.get(step, NONE))
        for step, outputs in steps.items()
    ]

    def new_lane(number: int) -> int:
        thread = builder.thread("", 0, number)
        builder.threads[thread].name, builder.threads[thread].process.name = f"job {number}", "ninja"
        return thread

    add_packed(source, builder, slices, builder.metric(logged_time()), new_lane)
