"""The figures of single events, on a timeline."""

import re
from collections import defaultdict, deque
from dataclasses import dataclass, field

import msgspec
import numpy as np

from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.cmssw.lines import EventId, Heading
from timeloom.formats.foreign.cmssw.memory import SIZES, Check
from timeloom.formats.foreign.cmssw.totals import MEGABYTE, NS, Totals
from timeloom.formats.foreign.reading.figures import FIGURE
from timeloom.formats.foreign.reading.notices import SKIPPED_LINES
from timeloom.formats.model import KIND_BITS, LEAVE, NONE, Counter, Lane, LaneKind, Notice

END_TO_END = Notice(
    "cmssw_end_to_end",
    "The log has durations and no starts, so events and modules are laid end to end. "
    "Starts, rates and the timeline's length are not those of the clock.",
)

_IDS = r"\s*([0-9]{1,20})\s+([0-9]{1,20})\s+"
# Event, run, label, class and seconds. A template's name may hold a blank after a comma or before a bracket.
MODULE_LINE = re.compile(rf"{_IDS}(\S+)\s+\S++(?:(?:(?<=,) | (?=>))\S++)*+\s+({FIGURE})(?!\S)")
# Event, run and seconds. Some old releases add the CPU seconds of the event, and of all so far.
EVENT_LINE = re.compile(rf"{_IDS}({FIGURE})(?:\s+({FIGURE})\s+{FIGURE})?(?!\S)")

_MOST_OPEN = 1024  # Events. A job has one for each stream, unless its `TimeEvent>` lines were left out.
_MOST_HELD = 1 << 19  # Lines of those.
_BATCH = 1 << 15
_HOUR = 3600

_Arguments = dict[str, int | float | str]


@dataclass(slots=True)
class _Event:
    """The lines of an event that has not ended."""

    calls: list[int] = field(default_factory=list)  # Region and duration by turns.
    elapsed: int = 0  # The sum of those.
    checks: list[tuple[int, Check, EventId | None]] = field(default_factory=list)  # After what had elapsed.


def _named(event: EventId | None) -> _Arguments:
    return {"run": event[0], "event": event[1]} if event else {}


class Timeline:
    """`modules` and `events` are the metrics of the `TimeModule>` and `TimeEvent>` lines, or NONE.

    With times from the Timing service, each event follows the one before it, and has its modules from its
    start on. Without them, readings of memory go by the clock of their headings.
    """

    def __init__(self, builder: Builder, totals: Totals, modules: int, events: int) -> None:
        self._builder, self._totals, self._metrics = builder, totals, (modules, events)
        self._timed = self._metrics != (NONE, NONE)
        self._lane = NONE
        self._open: dict[EventId, _Event] = {}
        self._held = self._now = self.events = 0
        self._ended = deque[EventId](maxlen=_MOST_OPEN)
        self._stamp = Heading()
        # What waits for the builder. Calls are their start, end, region and place in `_texts`, by turns.
        self._calls = defaultdict[int, list[int]](list)
        self._checks: list[tuple[int, list[int], int]] = []
        self._texts: list[str] = []
        builder.note(END_TO_END, self._timed)
        if events != NONE:
            self._lane = builder.new_thread(builder.process("", 0), None, Lane(LaneKind.ASYNC))
            builder.threads[self._lane].name = "events"

    def _skip(self, rest: str) -> None:
        self._builder.note(SKIPPED_LINES, not rest.lstrip()[:1].isalpha())  # Words begin a title.

    def take_module(self, rest: str) -> None:
        if not (found := MODULE_LINE.match(rest)):
            self._skip(rest)
            return
        number, run, label, seconds = found.groups()
        event, duration = self._event((int(run), int(number))), round(float(seconds) * NS)
        event.calls += self._totals.region(label), duration
        event.elapsed += duration

    def take_event(self, rest: str) -> None:
        if not (found := EVENT_LINE.match(rest)):
            self._skip(rest)
            return
        self.events += 1
        more: _Arguments = {"cpu_seconds": float(found[4])} if found[4] else {}
        self._lay_out((int(found[2]), int(found[1])), round(float(found[3]) * NS), more)

    def take_check(self, check: Check, heading: Heading) -> None:
        """It comes just before or just after the time of its module or event, as the services are ordered."""
        name = heading.event
        holder = name or next(reversed(self._open), None)  # With no number it stays beside the latest event.
        if not self._timed:
            self._follow_clock(heading)
        elif holder and (holder in self._open or holder not in self._ended):
            event = self._event(holder)
            event.checks.append((event.elapsed, check, name))
            return
        self._add_check(self._now, check, name)
        self._flush(_BATCH)

    def _follow_clock(self, heading: Heading) -> None:
        if heading.second is None:
            return
        if self._stamp.second is not None:
            gap = heading.second - self._stamp.second
            if heading.zone != self._stamp.zone:  # Summer time began or ended.
                gap %= _HOUR
            self._now += max(0, gap) * NS
        self._stamp = heading

    def _event(self, name: EventId) -> _Event:
        """The open event to which one more line is added."""
        while self._held >= _MOST_HELD or len(self._open) > _MOST_OPEN:
            self._lay_out(next(iter(self._open)))
        self._held += 1
        return self._open.get(name) or self._open.setdefault(name, _Event())

    def _text(self, arguments: _Arguments) -> int:
        self._texts.append(msgspec.json.encode(arguments).decode())
        return len(self._texts) - 1

    def _add_check(self, time: int, check: Check, event: EventId | None) -> None:
        rss, vsize = sizes = [round(size * MEGABYTE) for size in check.sizes]
        module = {"module": check.module} if check.module else {}
        self._checks.append(
            (time, sizes, self._text({**_named(event), **module, "rss": rss, "vsize": vsize}))
        )

    def _lay_out(self, name: EventId, duration: int | None = None, more: _Arguments | None = None) -> None:
        """Modules that ran side by side may together take longer than their event."""
        event, start = self._open.pop(name, None) or _Event(), self._now
        self._held -= len(event.calls) // 2 + len(event.checks)
        self._now += max(event.elapsed, duration or 0)
        self._ended.appendleft(name)
        text, time, calls = self._text(_named(name)), start, self._calls[self._totals.thread]
        for region, length in zip(event.calls[::2], event.calls[1::2], strict=True):
            calls += time, (time := time + length), region, text
        if duration is not None:
            text = self._text(_named(name) | more) if more else text
            self._calls[self._lane] += start, start + duration, self._totals.region("whole event"), text
        time = start
        for elapsed, check, named in event.checks:
            time = max(time, start + elapsed) if check.module else self._now
            self._add_check(time, check, named)
        self._flush(_BATCH)

    def _flush(self, least: int) -> None:
        builder, thread = self._builder, self._totals.thread
        if len(self._texts) + len(self._calls[thread]) // 4 < least:
            return
        strings = np.array(builder.strings(self._texts))
        for owner, metric in zip((thread, self._lane), self._metrics, strict=True):
            if rows := self._calls.pop(owner, None):
                calls = np.array(rows, np.int64).reshape(-1, 4)
                codes, arguments = np.full((len(calls), 2), LEAVE), np.full((len(calls), 2), NONE)
                codes[:, 0], arguments[:, 0] = calls[:, 2] << KIND_BITS, strings[calls[:, 3]]
                builder.add_events(owner, calls[:, :2].ravel(), codes.ravel(), metric, arguments.ravel())
        if self._checks:
            times, sizes, texts = zip(*self._checks, strict=True)
            regions = [self._totals.region("memory check")] * len(times)
            builder.add_marks(thread, times, regions, strings[list(texts)])
            for name, values in zip(SIZES, np.array(sizes, np.float64).T, strict=True):
                builder.add_readings(thread, builder.counter(Counter(name, "bytes")), times, values)
        self._checks, self._texts = [], []

    def finish(self) -> None:
        for name in list(self._open):
            self._lay_out(name)
        self._flush(1)
